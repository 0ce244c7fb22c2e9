"""Matrix products and their kin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from string import ascii_letters

from glasswork.errors import ShapeError
from glasswork.graph import products
from glasswork.graph.broadcasting import coerce, describe, same_shape
from glasswork.graph.movement import move_axis
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node
from glasswork.tensor.lazy.numbers import as_int
from glasswork.tensor.lazy.values import assume
from glasswork.tensor.ops.building import apply_promoted, as_axes, as_axis
from glasswork.tensor.tensor import Tensor, TensorLike


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return _product(lambda a, b: products.matmul(a, b, assume()), x1, x2)


def einsum(equation: str, /, *operands: TensorLike) -> Tensor:
    """Computes NumPy's `einsum`. The operands are contracted from left to right."""
    if not operands or not isinstance(equation, str):
        raise ShapeError("einsum takes an equation, and then at least one tensor")
    return _product(lambda *nodes: products.einsum(equation, nodes, assume()), *operands)


def tensordot(x1: TensorLike, x2: TensorLike, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Tensor:
    def build(a: Node, b: Node) -> Node:
        pairs = axes if isinstance(axes, Sequence) else (range(-as_int(axes, "axes"), 0), range(axes))
        if len(pairs) != 2 or (not isinstance(axes, Sequence) and axes < 0):
            raise ShapeError(f"axes must be a count, or a list for each tensor, but is {axes}")
        left, right = as_axes(pairs[0], a.rank), as_axes(pairs[1], b.rank)
        if not same_shape([a.shape[k] for k in left], [b.shape[k] for k in right], assume()):
            raise ShapeError(f"cannot contract {_shapes(a, b)} over the axes {left} and {right}")
        shared = dict(zip(right, left, strict=True))
        b = coerce(b, [a.shape[shared[k]] if k in shared else n for k, n in enumerate(b.shape)])
        first = ascii_letters[: a.rank]
        second = "".join(ascii_letters[shared.get(k, a.rank + k)] for k in range(b.rank))
        result = "".join(c for c in first + second if (c in first) != (c in second))
        return ops.contract(a, b, f"{first},{second}->{result}")

    return _product(build, x1, x2)


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    def build(a: Node, b: Node) -> Node:
        rows = [move_axis(x, as_axis(axis, x.rank), x.rank - 1) for x in (a, b)]
        if not assume().equal(rows[0].shape[-1], rows[1].shape[-1]):
            raise ShapeError(f"cannot contract {_shapes(a, b)} over axis {axis}")
        return products.einsum("...k,...k->...", rows, assume())

    return _product(build, x1, x2)


def _product(build: Callable[..., Node], *operands: TensorLike) -> Tensor:
    def counting_truths(*nodes: Node) -> Node:
        if nodes[0].dtype is DType.bool:
            return ops.cast(build(*(ops.cast(x, DType.i64) for x in nodes)), DType.bool)
        return build(*nodes)

    return apply_promoted(counting_truths, *operands)


def _shapes(a: Node, b: Node) -> str:
    return f"{describe(a.shape, assume())} and {describe(b.shape, assume())}"
