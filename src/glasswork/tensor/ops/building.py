"""How a function on nodes becomes one on tensors: its operands are converted, and its graph is recorded.

The graph is built at once, on placeholders, so whatever is wrong with shapes or types is found at the user's
line.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from glasswork.errors import BoundsError, DTypeError, ShapeError
from glasswork.graph.movement import axes_of, axis_of
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Shape
from glasswork.ir.node import Node
from glasswork.ir.types import MOST_AXES, Type
from glasswork.tensor.lazy.compute import record
from glasswork.tensor.lazy.dtypes import default_for, from_numpy, promote, promote_number, scalar_array
from glasswork.tensor.lazy.host import from_host, snapshot
from glasswork.tensor.lazy.layers import current_layer
from glasswork.tensor.lazy.numbers import as_dim, as_int, is_varying, plain
from glasswork.tensor.lazy.tape import parameter_for
from glasswork.tensor.lazy.values import Value, assume, shared_recipe, tracing
from glasswork.tensor.tensor import Tensor, functions, peek, read

Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = int | Sequence[int]

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def is_number(x: object) -> bool:
    return isinstance(x, _NUMBERS)


def apply(build: Callable[..., Node], *operands: Any, device: str | None = None, role: str = "") -> Tensor:
    """Returns the tensor that `build` makes from the operands' nodes. `role` is added to the layer's name."""
    inputs = [x if type(x) is Value else as_value(x) for x in operands]
    parameters = tuple([parameter_for(number, x) for number, x in enumerate(inputs)])
    layer = current_layer()
    try:
        result = build(*parameters)
    except (ShapeError, DTypeError, BoundsError) as error:
        raise type(error)(f"{layer}: {error}") from None
    if result in parameters and device is None:
        same = inputs[parameters.index(result)]
        if not same.is_literal and same.tracer is tracing.get():
            return Tensor(snapshot(same))
    recipe = shared_recipe(parameters, (result,))
    return Tensor(record(recipe, inputs, f"{layer}/{role}" if role else layer, device)[0])


def apply_promoted(
    build: Callable[..., Node], *operands: Any, widen: Callable[[DType], DType] | None = None
) -> Tensor:
    """Works like `apply`, with all operands in their common type, or in what `widen` makes of that."""
    dtype, inputs = promoted(operands, widen)
    return apply(lambda *nodes: build(*[ops.cast(x, dtype) for x in nodes]), *inputs)


def promoted(
    operands: Sequence[Any], widen: Callable[[DType], DType] | None = None
) -> tuple[DType, list[Value]]:
    """Returns the common type, and the operands' values. Numbers have that type already."""
    items = [x if is_number(x) else as_value(x) for x in operands]
    dtype = widen(common_dtype(items)) if widen else common_dtype(items)
    return dtype, [x if type(x) is Value else literal(x, dtype) for x in items]


def common_dtype(items: Sequence[Any]) -> DType:
    """Returns the type to which these values and numbers are promoted."""
    dtypes = [x.type.dtype for x in items if type(x) is Value] or [own_dtype(items[0])]
    return reduce(promote_number, [x for x in items if type(x) is not Value], reduce(promote, dtypes))


def as_value(x: Any) -> Value:
    if isinstance(x, Tensor):
        return read(x)
    if is_number(x):
        return literal(x, own_dtype(x))
    if isinstance(x, list | tuple) and holds_tensors(x):
        return read(functions["asarray"](x))
    return from_host(x, None, None, None)


def as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else adopt(as_value(x))


def adopt(value: Value) -> Tensor:
    """Returns a tensor for a value that came from outside. In a trace it is the function's own."""
    return Tensor(value) if value.may_change and tracing.get() is None else apply(lambda x: x, value)


def holds_tensors(items: Sequence[Any]) -> bool:
    """Says whether nested lists hold anything that NumPy would have to read."""
    kinds = set(map(type, items))
    if kinds <= {int, float, bool}:
        return False
    return any(
        holds_tensors(x) if isinstance(x, list | tuple) else isinstance(x, Tensor) or is_varying(x)
        for x in items
    )


def own_dtype(number: Any) -> DType:
    """Returns the type of a number that has no tensor beside it."""
    return from_numpy(plain(number).dtype) if isinstance(number, np.generic) else default_for(number)


def literal(number: Any, dtype: DType) -> Value:
    """Returns a Python number as an operand. One that varies between calls is an input of the trace."""
    tracer = tracing.get()
    if tracer is not None and is_varying(number):
        return tracer.scalar(number, dtype)
    value = Value(Type(dtype), scalar_array(plain(number), dtype))
    value.is_literal = True
    return value


def as_number(x: Any, role: str) -> Any:
    """Returns a number, which may vary from call to call. An array or a tensor of rank 0 is read."""
    number = x.item() if isinstance(x, Tensor | np.ndarray) and not x.ndim else x
    if not is_number(number):
        raise DTypeError(f"{role} must be a number, but is a {type(x).__name__}")
    return number


def as_whole(x: Any, role: str) -> Any:
    """Checks that `x` is an integer. Unlike `as_int`, it lets one vary from call to call."""
    return x if isinstance(x, int) else as_int(x, role)


def as_shape(shape: Any) -> Shape:
    """Returns the shape that a user gave as one size or as several."""
    return tuple(map(as_dim, shape if isinstance(shape, Sequence | np.ndarray) else [shape]))


def checked_shape(shape: Any) -> Shape:
    sizes = as_shape(shape)
    if len(sizes) > MOST_AXES:
        raise ShapeError(f"a tensor has at most {MOST_AXES} axes, but this shape has {len(sizes)}")
    if not all(assume().at_most(0, n) for n in sizes):
        raise ShapeError(f"sizes cannot be negative, but the shape is {tuple(map(assume().hint, sizes))}")
    return sizes


def as_axis(axis: Any, rank: int) -> int:
    return axis_of(as_int(axis, "an axis"), rank)


def as_axes(axis: Axes, rank: int) -> list[int]:
    """Returns the axes counted from the front. None stands for all."""
    if axis is None:
        return list(range(rank))
    return axes_of([as_int(a, "an axis") for a in (axis if isinstance(axis, Sequence) else [axis])], rank)


def dims_of(x: Tensor) -> tuple[Dim, ...]:
    return peek(x).type.shape


def dtype_of(x: Tensor) -> DType:
    return peek(x).type.dtype
