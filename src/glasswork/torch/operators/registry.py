"""The table of operators, and what each is given.

A function takes a `AtenCall` and then all the arguments of its ATen schema, with the defaults filled in. A
tensor is a `Node`, a symbolic integer a `Dim`, and a symbolic float a `Node` of rank 0. Its results are cast
to the types that PyTorch expects. If it raises an `Error`, that use of the operator is left to PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from glasswork.errors import UnsupportedError
from glasswork.graph.broadcasting import broadcast, broadcast_to, coerce
from glasswork.graph.gradients import gradients
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Expr, Shape
from glasswork.ir.node import Node, constant
from glasswork.torch.sizes import Sizes
from glasswork.torch.tensors import dtype_of

Value: TypeAlias = "Node | Dim | float"  # a tensor or a number
F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[Any, Callable[..., Any]] = {}


def operator(names: str) -> Callable[[F], F]:
    """Registers a function for ATen's overloads, such as `add.Tensor`, or `neg` for `neg.default`."""

    def register(function: F) -> F:
        for name in names.split():
            namespace, _, name = name.rpartition("::")
            path = name.split(".") if "." in name else [name, "default"]
            OPERATORS[reduce(getattr, [namespace or "aten", *path], torch.ops)] = function
        return function

    return register


class AtenCall:
    def __init__(self, arguments: Sequence[Any], results: Sequence[Any], sizes: Sizes) -> None:
        self.arguments, self.results = arguments, results  # as fake tensors
        self.sizes, self.assume = sizes, sizes.assume

    @property
    def dtype(self) -> DType:
        """The element type of the first result."""
        return dtype_of(self.results[0].dtype)

    @property
    def shape(self) -> Shape:
        return self.shape_of(0)

    def shape_of(self, result: int) -> Shape:
        return tuple(map(self.sizes.dim, self.results[result].shape))

    def promoted(self) -> DType:
        """Returns the type in which PyTorch compares the first two arguments."""
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return dtype_of(elementwise_dtypes(*self.arguments[:2], type_promotion_kind=kind)[1])

    def operands(self, *values: Value, dtype: DType | None = None) -> list[Node]:
        """Broadcasts the values and casts them, by default to the result's type, or float32 for a half."""
        return broadcast([tensor(x, dtype or self.dtype.accumulator) for x in values], self.assume)

    def filled(self, value: Value, result: int = 0) -> Node:
        """Returns a value, broadcast to the type and shape of a result."""
        dtype = dtype_of(self.results[result].dtype)
        return broadcast_to(tensor(value, dtype), self.shape_of(result), self.assume)

    def fixed(self, values: Sequence[Dim], count: int = 1) -> list[int]:
        """Specialises for these sizes and returns them. In PyTorch a lone one stands for `count` of them."""
        return [self.assume.fix(value) for value in values] * (count if len(values) == 1 else 1)

    def gradients(self, g: Node, function: Callable[..., Node], *inputs: Node) -> list[Node]:
        """Returns the gradients of `function` for its inputs, given the cotangent `g` of its result."""
        marked = [ops.mark(x, str(k)) for k, x in enumerate(inputs)]
        y = function(*marked)
        return gradients([y], [coerce(ops.cast(g, y.dtype), y.shape)], marked)


def tensor(value: Value, dtype: DType) -> Node:
    if isinstance(value, Node | Expr):
        return ops.cast(value if isinstance(value, Node) else ops.index(value), dtype)
    if not isinstance(value, int | float):
        raise UnsupportedError(f"there is no type for {value!r}")
    with np.errstate(all="ignore"):
        return constant(np.asarray(value).astype(dtype.numpy))  # An integer wraps, as in PyTorch.


def number(value: Value) -> float:
    """Returns an argument that has to be known when the graph is built."""
    if not isinstance(value, int | float):
        raise UnsupportedError("one of its numbers varies")
    return value
