"""What a Tensor stands for: an array, or the operation that will make one.

An operation's recipe is a small graph over placeholders, so it holds no data, and equal operations share one.
A value that has been computed drops its operation, and with that everything that only it needed.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from glasswork.errors import DeviceError
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Expr, symbol
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.ir.types import Type

if TYPE_CHECKING:
    from glasswork.engine.options import Options
    from glasswork.execute.gpu.arrays import AnyArray
    from glasswork.ir.dtype import Array, DType
    from glasswork.tensor.lazy.numbers import Numbers
    from glasswork.tensor.lazy.stored import FileArray

Parameter: TypeAlias = Node | Expr  # a placeholder for a tensor, or a symbol for a place in one

REFERENCE = "reference"
_RECIPES_KEPT = 4096  # A recipe is a few nodes and holds no data, so many can be kept.


class Callback(Protocol):
    """Holds what a plan and a gradient need of a `custom` function."""

    name: str
    gradient: Callable[..., Any] | None

    def run(self, *arrays: Array) -> Array: ...


class ActiveTrace(Protocol):
    """Holds what tensors need of the `Tracer` of a jitted function."""

    options: Options
    numbers: Numbers

    def read(self, tensor: Any) -> Value: ...

    def intercept(self, tensor: Any, value: Value) -> bool: ...

    def scalar(self, number: Any, dtype: DType) -> Value: ...


@dataclass(frozen=True, eq=False)
class Recipe:
    """A function from parameters to outputs, as a graph."""

    parameters: tuple[Parameter, ...]
    outputs: tuple[Node, ...]
    customs: tuple[Callback, ...] = ()
    layers: Mapping[Node, str] = field(default_factory=dict)  # the other nodes are of the operation's layer

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(self.outputs)

    @cached_property
    def has_copies(self) -> bool:
        return any(node.op is Op.COPY for node in self.nodes)


# Equal recipes are one object, so that tapes can be compared without looking into them.
shared_recipe = lru_cache(_RECIPES_KEPT)(Recipe)


@lru_cache(_RECIPES_KEPT)
def placeholder(number: int, type: Type) -> Node:
    return ops.input_(f"x{number}", *type)


def place_symbol(number: int, places: int) -> Expr:
    """Returns a symbol for a slice's start plus one, as symbols are never 0. It has `places` values."""
    return symbol(f"place{number}", 1, places)


class ArrayOrigin(NamedTuple):
    """How an array came to be, if no plan made it."""

    step: str  # as the log calls it
    detail: str


class Value:
    """An array or an operation's result. Only `array` and `operation` change, as it is computed or moved."""

    operation: Operation | None = None
    output = 0  # which of the operation's
    depth = 0  # of the longest chain of operations behind it
    readers = 0  # tensors and operations
    tracer: ActiveTrace | None = None  # of the jitted function inside which it stands for any array
    origin: ArrayOrigin | None = None
    may_change = False  # its array is the user's, who may write to it between computations
    is_literal = False  # a Python number, which a plan may hold as a constant
    places = 0  # of a literal that says where a slice starts: see `place_symbol`

    def __init__(
        self,
        type: Type,
        array: AnyArray | FileArray | None = None,
        device: str | None = None,
        is_owned: bool = False,
    ) -> None:
        """Makes a value. With no `device`, the options choose. An owned array is writable and unshared."""
        self.type, self.array, self.device, self.is_owned = type, array, device, is_owned

    def settle(self, array: AnyArray | FileArray, is_owned: bool) -> None:
        self.array, self.is_owned, self.depth = array, is_owned, 0
        if self.operation is not None and self.operation.is_pinned:
            assert self.operation.pins is not None
            self.operation.pins.settled.append(self)
        else:
            self.operation = None


class Pins:
    """Makes values keep their operations while the function that reads them is being differentiated."""

    def __init__(self) -> None:
        self.is_open = True
        self.settled: list[Value] = []
        self.marks: set[Value] = set()  # the arguments whose gradients are still wanted

    def close(self) -> None:
        self.is_open = False
        while self.settled:
            self.settled.pop().operation = None


tracing: ContextVar[ActiveTrace | None] = ContextVar("glasswork.tracing", default=None)
pinning: ContextVar[Pins | None] = ContextVar("glasswork.pinning", default=None)
# While this is set, a jitted function runs its plan, but assigns nothing.
dry_run: ContextVar[bool] = ContextVar("glasswork.dry_run", default=False)
next_serial = itertools.count().__next__
_NO_SYMBOLS = Assumptions()


def assume() -> Assumptions:
    tracer = tracing.get()
    return _NO_SYMBOLS if tracer is None else tracer.numbers.assume


class Operation:
    __slots__ = ("inputs", "layer", "pins", "recipe", "results", "serial")

    def __init__(self, recipe: Recipe, inputs: Sequence[Value], layer: str) -> None:
        self.recipe, self.inputs, self.layer = recipe, inputs, layer
        self.serial, self.pins = next_serial(), pinning.get()
        self.results: list[weakref.ref[Value]] = []
        for x in inputs:
            x.readers += 1

    def __del__(self) -> None:
        for x in self.inputs:
            x.readers -= 1

    @property
    def is_pinned(self) -> bool:
        return self.pins is not None and self.pins.is_open

    def make_results(self, device: str | None, depth: int) -> list[Value]:
        values = [Value(node.type, None, device) for node in self.recipe.outputs]
        tracer = tracing.get()
        for output, value in enumerate(values):
            value.operation, value.output, value.depth, value.tracer = self, output, depth, tracer
        self.results = list(map(weakref.ref, values))
        return values


def needs_gradient(value: Value) -> bool:
    """Says whether a gradient may pass through the value to an argument that is being differentiated."""
    pending, seen = [value], set()
    while pending:
        x = pending.pop()
        operation = x.operation
        if x in seen or not (operation and operation.pins and x.type.dtype.is_float):
            continue
        if x in operation.pins.marks:
            return True
        seen.add(x)
        if operation.is_pinned and operation.recipe.outputs[x.output].op is not Op.STOP_GRADIENT:
            pending += operation.inputs
    return False


def common_device(values: Sequence[Value]) -> str | None:
    device = None
    for x in values:
        if x.device is not None and x.device != device:
            if device is not None:
                raise DeviceError(
                    f"expected tensors on one device, but found {device} and {x.device}. "
                    "Move one of them with to_device"
                )
            device = x.device
    return device
