"""Defines `custom`, which runs a Python function as a step of a plan."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, overload

import numpy as np

from glasswork.errors import DeviceError, DTypeError, ShapeError
from glasswork.ir import ops
from glasswork.ir.dtype import Array, DType
from glasswork.ir.node import Node
from glasswork.ir.types import Type
from glasswork.tensor.lazy.compute import record
from glasswork.tensor.lazy.dtypes import DTypeLike, as_dtype
from glasswork.tensor.lazy.host import DLPACK_CPU
from glasswork.tensor.lazy.layers import current_layer
from glasswork.tensor.lazy.tape import Tape, instantiate, parameter_for
from glasswork.tensor.lazy.values import Callback, Parameter, Value, next_serial, shared_recipe, tracing
from glasswork.tensor.ops.building import as_tensor, checked_shape
from glasswork.tensor.tensor import Tensor, TensorLike, computed, read

_Shape = Sequence[int] | Callable[..., Sequence[int]] | None
_Gradient = Callable[..., Any] | None

_serials = itertools.count(1)
# The parameters that gradient rules add to a recipe are numbered from here, clear of its own.
_FIRST_CAPTURED = 1 << 30


@overload
def custom(
    function: Callable[..., Any],
    /,
    *,
    shape: _Shape = None,
    dtype: DTypeLike | None = None,
    gradient: _Gradient = None,
) -> Custom: ...
@overload
def custom(
    *, shape: _Shape = None, dtype: DTypeLike | None = None, gradient: _Gradient = None
) -> Callable[[Callable[..., Any]], Custom]: ...
def custom(
    function: Callable[..., Any] | None = None,
    /,
    *,
    shape: _Shape = None,
    dtype: DTypeLike | None = None,
    gradient: _Gradient = None,
) -> Any:
    """Makes a function of NumPy arrays into one of tensors. It is called when its result is needed.

    The result has the shape and type of the first argument, unless `shape` (sizes, or a function from the
    arguments to sizes) and `dtype` say otherwise. `gradient(cotangent, result, *arguments)` works on tensors,
    and returns a cotangent, or None, for each argument.
    """
    if function is None:
        return partial(custom, shape=shape, dtype=dtype, gradient=gradient)
    if not callable(function):
        raise DTypeError(f"custom takes a function, but was given a {type(function).__name__}")
    if not (gradient is None or callable(gradient)):
        raise DTypeError(f"a gradient is a function, but this one is a {type(gradient).__name__}")
    return Custom(function, shape, None if dtype is None else as_dtype(dtype), gradient)


class Custom:
    def __init__(
        self, function: Callable[..., Any], shape: _Shape, dtype: DType | None, gradient: _Gradient
    ) -> None:
        self._title = getattr(function, "__name__", type(function).__name__)
        self.name = f"{self._title}#{next(_serials)}"
        self.gradient, self.__doc__ = gradient, function.__doc__
        self._function, self.shape, self._dtype = function, shape, dtype

    def __call__(self, *args: TensorLike) -> Tensor:
        tensors = list(map(as_tensor, args))
        inputs = list(map(read, tensors))
        if not inputs and (self.shape is None or self._dtype is None):
            raise ShapeError(
                f"custom function {self.name!r} has no argument, so it needs a shape and a dtype"
            )
        given = self.shape(*tensors) if callable(self.shape) else self.shape
        shape = inputs[0].type.shape if given is None else checked_shape(given)
        parameters: Any = tuple(parameter_for(number, x) for number, x in enumerate(inputs))
        result = ops.custom(self.name, parameters, Type(self._dtype or inputs[0].type.dtype, shape))
        layer = f"{current_layer()}/custom {self._title}"
        return Tensor(record(shared_recipe(parameters, (result,), (self,)), inputs, layer)[0])

    def run(self, *arrays: Array) -> Array:
        """Calls the function on arrays. The plan checks the shape and the type of the result."""
        token = tracing.set(None)
        try:
            return self._on_host(self._function(*arrays))
        finally:
            tracing.reset(token)

    def _on_host(self, result: Any) -> Array:
        if isinstance(result, Tensor):
            return computed(result)
        if hasattr(result, "__dlpack_device__") and result.__dlpack_device__()[0] != DLPACK_CPU:
            raise DeviceError(
                f"custom function {self.name!r} must give an array on the host, not on another device"
            )
        if hasattr(result, "__array__") or isinstance(result, int | float):
            return np.asarray(result)
        if hasattr(result, "__dlpack__"):
            return np.from_dlpack(result)
        raise DTypeError(
            f"custom function {self.name!r} must give an array, but gave {type(result).__name__}"
        )


class GradientRules:
    """The gradients of a tape's custom functions, as rules on nodes."""

    def __init__(self, tape: Tape) -> None:
        found = {each: None for operation in tape.operations for each in operation.recipe.customs}
        self.by_name = {each.name: partial(self._rule, each.gradient) for each in found if each.gradient}
        self.captured: dict[Value, Parameter] = {}  # what the rules read besides their arguments
        self.customs: list[Callback] = []  # what they call

    def _rule(
        self, gradient: Callable[..., Any], inputs: Sequence[Node], result: Node, cotangent: Node
    ) -> list[Node | None]:
        start = next_serial()
        nodes = {Value(node.type): node for node in (cotangent, result, *inputs)}
        for stand_in in nodes:
            stand_in.tracer = tracing.get()
        given = gradient(*map(Tensor, nodes))
        terms = [
            None if x is None else read(as_tensor(x))
            for x in (given if isinstance(given, tuple | list) else [given])
        ]
        roots = [x for x in terms if x is not None]
        tape = Tape(roots, lambda x: x.operation is None or x.operation.serial < start)
        recipe, free = tape.join(roots, fixed := tape.literals()), tape.free_leaves(fixed)
        made = instantiate(recipe, [nodes[x] if x in nodes else self._capture(x) for x in free])
        self.customs += recipe.customs
        outputs = iter(recipe.outputs)
        return [None if x is None else made[next(outputs)] for x in terms]

    def _capture(self, value: Value) -> Parameter:
        return self.captured.setdefault(value, parameter_for(_FIRST_CAPTURED + len(self.captured), value))
