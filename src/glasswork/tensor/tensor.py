"""The Tensor: a name for a value. Its operators are the functions of `api`."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from glasswork.engine.options import resolve
from glasswork.errors import DeviceError, DTypeError, InputError, ShapeError, SharingError, TraceError
from glasswork.execute.gpu.arrays import GpuArray
from glasswork.ir.dtype import Array
from glasswork.tensor.lazy.compute import compute
from glasswork.tensor.lazy.disputes import Disputed, undisputed
from glasswork.tensor.lazy.dtypes import DTypeLike, NumpyDType, to_numpy
from glasswork.tensor.lazy.host import DLPACK_CPU, lend, snapshot
from glasswork.tensor.lazy.layers import current_layer
from glasswork.tensor.lazy.residence import host_array
from glasswork.tensor.lazy.values import Value, assume, needs_gradient, tracing
from glasswork.tensor.views import View, is_temporary

# The functions behind a tensor's methods are built on this module, so the package fills them in.
functions: dict[str, Callable[..., Tensor]] = {}

TensorLike: TypeAlias = "Tensor | Array | np.generic | float | Sequence[Any]"

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_NUMPY_HAS_DLPACK_1 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

_Operator: TypeAlias = Callable[["Tensor", TensorLike], "Tensor"]


def _is_operand(other: object) -> bool:
    return isinstance(other, Tensor | int | float | list | tuple) or hasattr(other, "__array__")


def _forward(name: str) -> _Operator:
    def forward(self: Tensor, other: TensorLike) -> Any:
        return functions[name](self, other) if _is_operand(other) else NotImplemented

    return forward


def _operators(name: str) -> tuple[_Operator, _Operator, _Operator]:
    """Returns the methods for `a + b`, `b + a` and `a += b`, where `a` is a tensor."""

    def backward(self: Tensor, other: TensorLike) -> Any:
        return functions[name](other, self) if _is_operand(other) else NotImplemented

    def in_place(self: Tensor, other: TensorLike) -> Tensor:
        result: Tensor = functions[name](self, other)
        before, after = read(self).type, read(result).type
        if before.dtype.is_float != after.dtype.is_float or before.dtype.is_integer != after.dtype.is_integer:
            raise DTypeError(
                f"{name} in place gives {after.dtype.value}, but the tensor is {before.dtype.value}"
            )
        if result.shape != self.shape:
            raise ShapeError(
                f"{name} in place gives the shape {result.shape}, but the tensor has {self.shape}"
            )
        if self.view and self.view.is_element:
            self.view = None
        if after == before:
            assign(self, read(result))
        else:
            self[...] = result
        return self

    return _forward(name), backward, in_place


def _reduction(name: str) -> Callable[..., Tensor]:
    """Returns a method such as `sum`, which `np.sum(x)` calls with `dtype` and `out`."""

    def reduce(
        self: Tensor,
        axis: int | Sequence[int] | None = None,
        *,
        keepdims: bool = False,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> Any:
        if out is not None:
            raise InputError(f"{name} returns a new tensor, and cannot write into `out`")
        return functions[name](self if dtype is None else self.astype(dtype), axis=axis, keepdims=keepdims)

    return reduce


class Tensor:
    """An array that is computed when its elements are needed. `gw.asarray` makes one.

    No two tensors share elements: an assignment to one changes no other, nor any value read earlier.
    Only an assignment to an unnamed view, as in `x[0][1] = 5`, goes to the tensor behind the view. After
    an assignment to any other view, that part of the tensor cannot be read until it too is assigned to.
    """

    __slots__ = ("__weakref__", "held", "view")
    __array_priority__ = 100  # so that `array + tensor` is a tensor

    def __init__(self, value: Value) -> None:
        if type(value) is not Value:
            raise DTypeError("tensors are made by gw.asarray and the other creation functions")
        self.held = value  # Use `read` and `assign`, which know about traces.
        self.view: View[Tensor] | None = None
        value.readers += 1

    def __del__(self) -> None:
        try:  # noqa: SIM105
            self.held.readers -= 1
        except AttributeError:  # `__init__` refused
            pass

    # What it is

    @property
    def shape(self) -> tuple[int, ...]:
        shape: Any = peek(self).type.shape
        tracer = tracing.get()
        return tuple(shape if tracer is None else map(tracer.numbers.of_dim, shape))

    @property
    def dtype(self) -> NumpyDType:
        return to_numpy(peek(self).type.dtype)

    @property
    def ndim(self) -> int:
        return len(peek(self).type.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        """The device that it was put on, or else the one on which the current options would compute it."""
        tracer = tracing.get()
        return peek(self).device or (resolve({}) if tracer is None else tracer.options).device

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        tracer = tracing.get()
        value = self.held if tracer is None else tracer.read(self)
        if value.tracer is not None:
            return f"Tensor(<traced {value.type}>)"
        text = np.array2string(computed(self), separator=", ", prefix="Tensor(")
        return f"Tensor({text}, dtype={value.type.dtype.value})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    # Reading its elements

    def numpy(self) -> Array:
        """Returns the elements, as a read-only array that is a copy only if they are on a GPU.

        `np.array(x)` gives a writable one.
        """
        return lend(_computed_value(self))

    def item(self) -> Any:
        array = computed(self)
        if array.size != 1:
            raise ShapeError(f"expected a tensor of one element, but its shape is {array.shape}")
        return array.item()

    def tolist(self) -> Any:
        return computed(self).tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or not read(self).type.dtype.is_integer:
            raise DTypeError(f"only an integer tensor of rank 0 is an integer, and this is {read(self).type}")
        return operator.index(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        _check_needs_no_gradient(self)
        if copy is False:
            _check_on_host(self)
        return np.array(computed(self) if copy else self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports a copy unless `copy` is False, since PyTorch writes even to an export that is read-only."""
        _check_needs_no_gradient(self)
        if copy is False:
            _check_on_host(self)
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise SharingError(f"a tensor is exported to the host only, not to the DLPack device {dl_device}")
        # Before version 1, DLPack could not say that an array is read-only.
        is_versioned = _NUMPY_HAS_DLPACK_1 and max_version is not None and max_version >= (1, 0)
        if copy is False and not is_versioned:
            raise SharingError("copy=False needs a consumer of DLPack 1.0, and NumPy 2.1 or later")
        array: Any = self.numpy() if copy is False else computed(self).copy()
        return array.__dlpack__(stream=stream, **({"max_version": max_version} if is_versioned else {}))

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU, 0

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise InputError(
                f"expected a version of the standard up to {API_VERSIONS[-1]}, not {api_version!r}"
            )
        return sys.modules["glasswork"]

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return functions["asarray"], (computed(self),)

    # Other tensors from it

    def copy(self) -> Tensor:
        """Returns an equal tensor that is no view, so an assignment to it concerns no other."""
        return Tensor(snapshot(read(self)))

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        if stream is not None:
            raise DeviceError(f"Glasswork keeps its streams to itself, but the stream {stream!r} was given")
        return functions["asarray"](self, device=device)

    def astype(self, dtype: DTypeLike, /) -> Tensor:
        return functions["astype"](self, dtype)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        return functions["reshape"](self, _spread(shape))

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        return functions["permute_dims"](self, _spread(axes)) if axes else self.T

    @property
    def T(self) -> Tensor:
        return functions["permute_dims"](self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return functions["matrix_transpose"](self)

    sum, mean, max, min = _reduction("sum"), _reduction("mean"), _reduction("max"), _reduction("min")

    def __getitem__(self, key: Any) -> Tensor:
        return functions["get_item"](self, key)

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        is_unnamed = is_temporary(self)
        functions["set_item"](self, key, value, is_unnamed)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self))[::-1])

    def __contains__(self, value: TensorLike) -> bool:
        return bool(functions["any"](self == value))

    # Operators

    def __neg__(self) -> Tensor:
        return functions["negative"](self)

    def __pos__(self) -> Tensor:
        return functions["positive"](self)

    def __abs__(self) -> Tensor:
        return functions["abs"](self)

    def __invert__(self) -> Tensor:
        return functions["bitwise_invert"](self)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return _forward("equal")(self, other)  # type: ignore[arg-type]

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return _forward("not_equal")(self, other)  # type: ignore[arg-type]

    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")


def read(tensor: Tensor) -> Value:
    """Returns the tensor's value. In a trace, that is a stand-in for its value at any call."""
    return undisputed(peek(tensor))


def peek(tensor: Tensor) -> Value:
    """Works like `read`, but the value may be `Disputed`. Its type and device are right all the same."""
    tracer = tracing.get()
    if tracer is not None:
        return tracer.read(tensor)
    if tensor.held.tracer is not None:
        raise escaped()
    return tensor.held


def assign(tensor: Tensor, value: Value) -> None:
    """Gives the tensor a new value. If it is a view, that disputes its part of each tensor behind it."""
    # In a trace, a tensor from outside is not changed yet.
    if _rebind(tensor, value) and tensor.view and 0 not in value.type.shape:
        for base, region in tensor.view.behind():
            if isinstance(held := peek(base), Disputed):
                held.add(region, current_layer(), assume())
            else:
                _rebind(base, Disputed(held, region, current_layer()))


def _rebind(tensor: Tensor, value: Value) -> bool:
    """Returns False if a trace has taken the assignment over."""
    tracer = tracing.get()
    if tracer is not None and tracer.intercept(tensor, value):
        return False
    hold(tensor, value)
    return True


def hold(tensor: Tensor, value: Value) -> None:
    """Changes the tensor itself, traced or not."""
    value.readers += 1
    tensor.held.readers -= 1
    tensor.held = value


def computed(tensor: Tensor) -> Array:
    """Returns the tensor's elements on the host, which must be neither written to nor kept."""
    return host_array(_computed_value(tensor))


def _check_needs_no_gradient(tensor: Tensor) -> None:
    if needs_gradient(read(tensor)):
        raise TraceError(
            "gw.grad needs the gradient of this tensor, and none passes through NumPy or another library. "
            "Use Glasswork's functions, such as gw.exp for np.exp, or gw.custom with a gradient. "
            "To read the elements with no gradient, write `x.numpy()` or `gw.stop_gradient(x)`"
        )


def _check_on_host(tensor: Tensor) -> None:
    if isinstance(array := _computed_value(tensor).array, GpuArray):
        raise SharingError(f"copy=False cannot give the host elements that lie on {array.gpu.name}")


def _computed_value(tensor: Tensor) -> Value:
    value = read(tensor)
    if value.tracer is not None:
        raise TraceError(
            f"the elements of this {value.type} are needed in gw.jit, where they are not known yet. "
            "Choose with gw.where, or return the tensor and read it outside"
        )
    compute([value])
    return value


def escaped() -> TraceError:
    return TraceError(
        "this tensor was made inside gw.jit and not returned, so it has no elements. "
        "Return it, or assign it to another with `x[...] = value`"
    )


def _spread(items: tuple[Any, ...]) -> Any:
    return items[0] if len(items) == 1 and isinstance(items[0], Sequence) else items
