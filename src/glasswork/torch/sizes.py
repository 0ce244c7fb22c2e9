"""PyTorch's symbolic sizes, which are SymPy's expressions, as `Dim`s.

FloorDiv(s0 - 1, 2) + 1   ->   (s0 + 1) // 2
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves

from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, product, symbol, total

_TYPICAL = 8  # Any size will do that is neither 0 nor 1, which PyTorch treats apart.


class Sizes:
    """The symbols of one lowering, with their values in the call at hand."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self.assume = Assumptions(values)

    def dim(self, size: int | torch.SymInt) -> Dim:
        return size if isinstance(size, int) else self._convert(size.node.expr)

    def _convert(self, expr: sympy.Expr) -> Dim:
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol:
            value = self.assume.hints[expr.name]
            return symbol(expr.name) if value > 0 else value  # Glasswork's symbols are positive.
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return product([self._convert(expr.base)] * int(expr.exp))
        if all(part.is_integer for part in expr.args):
            result = self._combine(type(expr).__name__, expr.args)
            if result is not None:
                return result
        # Arithmetic that a Dim cannot follow, such as any in floats, holds for the present sizes only.
        return int(
            expr.xreplace({x: sympy.Integer(self.assume.fix(self._convert(x))) for x in expr.free_symbols})
        )

    def _combine(self, kind: str, arguments: tuple[sympy.Expr, ...]) -> Dim | None:
        parts = list(map(self._convert, arguments))
        match kind:
            case "Add":
                return total(parts)
            case "Mul":
                return product(parts)
            case "Min" | "Max":
                return reduce(self.assume.minimum if kind == "Min" else self.assume.maximum, parts)
            case "FloorDiv" | "CleanDiv" if self.assume.at_most(1, parts[1]):
                return parts[0] // parts[1]
            case "Mod" | "PythonMod" if self.assume.at_most(1, parts[1]):
                return parts[0] % parts[1]
        return None


def symbols_in(value: Any) -> set[str]:
    """Returns the names of the symbols in some symbolic integers, or in the shapes of some tensors."""
    return {x.name for size in _symbolic_sizes(value) for x in size.node.expr.free_symbols}


def lone_symbol(size: Any) -> str | None:
    """Returns the symbol's name if `size` is just one symbol, and otherwise None."""
    return size.node.expr.name if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol else None


def example(size: torch.SymInt) -> int:
    """Returns the size in the traced call. One that depends on data has none, and gets a typical value."""
    return _TYPICAL if size.node.hint is None else int(size.node.hint)


def typical(size: int | torch.SymInt) -> int:
    """Returns a value that serves to compare strides, and adds none of PyTorch's guards."""
    if isinstance(size, int):
        return size
    expr = size.node.expr
    return int(expr.xreplace({x: sympy.Integer(_example_of(x, size)) for x in expr.free_symbols}))


def evaluator(size: torch.SymInt) -> Callable[..., int]:
    """Returns a function that computes the size from its symbols' values, in the order of their names."""
    expr = size.node.expr
    symbols = sorted(expr.free_symbols, key=str)

    @lru_cache(1024)
    def size_from_symbols(*values: int) -> int:
        return int(expr.xreplace(dict(zip(symbols, map(sympy.Integer, values), strict=True))))

    return size_from_symbols


def _example_of(name: sympy.Symbol, size: torch.SymInt) -> int:
    return int(size.node.shape_env.backed_var_to_val.get(name, _TYPICAL))


def _symbolic_sizes(value: Any) -> Iterator[torch.SymInt]:
    for leaf in tree_leaves(value):
        for size in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
            if isinstance(size, torch.SymInt):
                yield size
