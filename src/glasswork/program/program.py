"""A compiled plan: all that running needs but the weights, in a form that can be stored as JSON."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from glasswork.ir.devices import OWN
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, symbol, total, variables
from glasswork.ir.types import Type
from glasswork.program.slots import Check, Home, Route, Slot, Stored

ENTRY_STEM = "glasswork_"  # The name of each function in a GPU's binary begins with it.
_CUSTOM, _COPY = "custom ", "copy "


@dataclass(frozen=True, kw_only=True)
class _Step:
    slots: tuple[Slot, ...]
    layers: tuple[str, ...]  # the anchor's first
    type: Type  # of what it computes
    device: str = OWN


@dataclass(frozen=True, kw_only=True)
class KernelStep(_Step):
    """A step that runs compiled code."""

    kernel: str  # the key of its code
    tasks: Dim  # on a GPU, the groups of all its launches
    scratch: Dim  # bytes for each thread of the CPU, or for the whole step on a GPU
    symbols: tuple[str, ...]  # whose values follow the slots' addresses among the kernel's arguments
    checks: tuple[Check, ...]
    flops: Dim
    traffic: Dim  # bytes read and written
    stored: Stored | None  # None if it packs a weight
    grids: tuple[tuple[Dim, int], ...]  # on a GPU, each launch's groups, and the threads in each

    @property
    def written(self) -> Slot:
        return self.stored.slot if self.stored else self.slots[0]


@dataclass(frozen=True, kw_only=True)
class CustomStep(_Step):
    """A step that calls a Python function. Its slots are the arguments, and then the result."""

    function: str
    arguments: tuple[Type, ...]
    flops = 0

    @property
    def traffic(self) -> Dim:
        return total(slot.nbytes for slot in self.slots)

    @property
    def written(self) -> Slot:
        return self.slots[-1]


@dataclass(frozen=True, kw_only=True)
class CopyStep(_Step):
    """A step that takes a whole buffer from its first slot, on the `source` device, to its second."""

    route: Route
    source: str
    flops = 0

    @property
    def traffic(self) -> Dim:
        return self.type.nbytes

    @property
    def written(self) -> Slot:
        return self.slots[-1]


Step: TypeAlias = KernelStep | CustomStep | CopyStep


def entry(launch: int | str, key: str = "") -> str:
    """Returns the name of a launch's function in a GPU's binary. In a batch, `key` names its kernel."""
    return f"{ENTRY_STEM}{key}{'_' if key else ''}{launch}"


def kernel_steps(steps: Iterable[Step]) -> list[KernelStep]:
    return [step for step in steps if isinstance(step, KernelStep)]


class Routine(NamedTuple):
    steps: tuple[Step, ...]
    outputs: Mapping[str, Type]
    aliases: Mapping[str, str]  # for each output that is left in a donated input's buffer, that input
    image: tuple[int, int] | None = None  # the width and height, if its one output is kept as an image

    def slots(self, *homes: Home) -> list[Slot]:
        """Those with these homes, in the order of first use."""
        return list({slot: None for step in self.steps for slot in step.slots if slot.home in homes})

    def symbols(self) -> frozenset[Var]:
        return variables(*_dims(self))


class Listing(NamedTuple):
    ir: str
    source: str


@dataclass(frozen=True, eq=False)
class Program:
    main: Routine
    prepared: Mapping[str, Routine | bytes]  # each after those that it needs
    kernels: Mapping[str, bytes]  # Those that were compiled in one batch have one binary.
    driver: bytes  # empty if nothing runs on the CPU
    listings: Mapping[str, Listing] = field(default_factory=dict)  # only if asked for, and never stored

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.main.steps

    @property
    def routines(self) -> list[Routine]:
        """The main routine, and then those that prepare weights."""
        return [self.main, *(x for x in self.prepared.values() if not isinstance(x, bytes))]

    @property
    def names_devices(self) -> bool:
        """Whether its graph had copies, so that its steps say where they run."""
        return any(step.device for step in self.main.steps)

    def renamed(self, keys: Mapping[str, str]) -> Program:
        """With other keys for its kernels, and without its code."""

        def rename(routine: Routine) -> Routine:
            steps = (
                replace(x, kernel=keys[x.kernel]) if isinstance(x, KernelStep) else x for x in routine.steps
            )
            return routine._replace(steps=tuple(steps))

        prepared = {name: x if isinstance(x, bytes) else rename(x) for name, x in self.prepared.items()}
        return Program(rename(self.main), prepared, {}, b"")

    def to_json(self) -> dict[str, Any]:
        prepared = self.prepared.items()
        firsts = {code: key for key, code in reversed(list(self.kernels.items()))}
        return {
            "symbols": sorted([var.name, var.first, var.last] for var in self.main.symbols()),
            "main": _plain(self.main),
            "prepared": {key: _text(x) if isinstance(x, bytes) else _plain(x) for key, x in prepared},
            "kernels": {key: _text(code) for key, code in self.kernels.items() if firsts[code] == key},
            "batched": {key: firsts[code] for key, code in self.kernels.items() if firsts[code] != key},
            "driver": _text(self.driver),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Program:
        read = _Reader({name: symbol(name, first, last) for name, first, last in data["symbols"]}).routine
        kernels = {key: b64decode(code) for key, code in data["kernels"].items()}
        return Program(
            read(data["main"]),
            {key: b64decode(x) if isinstance(x, str) else read(x) for key, x in data["prepared"].items()},
            kernels | {key: kernels[first] for key, first in data.get("batched", {}).items()},
            b64decode(data["driver"]),
        )


def _dims(routine: Routine) -> Iterator[Dim]:
    for type in routine.outputs.values():
        yield from type.shape
    for step in routine.steps:
        yield from (step.flops, step.traffic, *step.type.shape, *(slot.nbytes for slot in step.slots))
        if isinstance(step, CustomStep):
            yield from (dim for type in step.arguments for dim in type.shape)
    for step in kernel_steps(routine.steps):
        yield from (step.tasks, step.scratch, *(groups for groups, _ in step.grids))
        yield from (check.extent for check in step.checks)
        if step.stored:
            yield from (
                *step.stored.type.shape,
                *step.stored.strides,
                step.stored.start,
                step.stored.slot.nbytes,
            )


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _plain(value: object) -> Any:
    """Records become lists, and expressions their text."""
    if isinstance(value, Step):
        return _plain(_row(value))
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, DType):
        return value.name
    return value if isinstance(value, int | None) else str(value)


def _row(step: Step) -> tuple[object, ...]:
    shared = step.layers, step.type, step.flops, step.traffic
    if isinstance(step, KernelStep):
        launch = step.kernel, step.tasks, step.scratch, step.slots, step.symbols, step.checks
        return *launch, *shared, (), step.stored, step.grids, step.device, OWN
    if isinstance(step, CustomStep):
        return (
            _CUSTOM + step.function,
            0,
            0,
            step.slots,
            (),
            (),
            *shared,
            step.arguments,
            None,
            (),
            step.device,
            OWN,
        )
    return _COPY + step.route, 0, 0, step.slots, (), (), *shared, (), None, (), step.device, step.source


class _Reader:
    def __init__(self, symbols: Mapping[str, Dim]) -> None:
        self.symbols = symbols
        self.dim = cache(self._dim)

    def routine(self, data: Any) -> Routine:
        return self._routine(*data)

    # A trace from before there were GPUs lacks the fields that have defaults here.

    def _routine(self, steps: Any, outputs: Any, aliases: Any, image: Any = None) -> Routine:
        types = {name: self._type(*type) for name, type in outputs.items()}
        return Routine(
            tuple(self._step(x[:12], *x[12:]) for x in steps), types, aliases, image and tuple(image)
        )

    def _step(self, data: Any, grids: Any = (), device: str = OWN, source: str = OWN) -> Step:
        kernel, tasks, scratch, slots, symbols, checks, layers, type, flops, traffic, arguments, stored = data
        shared: dict[str, Any] = {"layers": tuple(layers), "type": self._type(*type), "device": device}
        shared["slots"] = tuple(self._slot(*slot) for slot in slots)
        if kernel.startswith(_COPY):
            return CopyStep(**shared, route=Route(kernel.removeprefix(_COPY)), source=source)
        if kernel.startswith(_CUSTOM):
            types = tuple(self._type(*argument) for argument in arguments)
            return CustomStep(**shared, function=kernel.removeprefix(_CUSTOM), arguments=types)
        return KernelStep(
            **shared,
            kernel=kernel,
            tasks=self.dim(tasks),
            scratch=self.dim(scratch),
            symbols=tuple(symbols),
            checks=tuple(Check(layer, self.dim(extent)) for layer, extent in checks),
            flops=self.dim(flops),
            traffic=self.dim(traffic),
            stored=stored and self._stored(*stored),
            grids=tuple([(self.dim(groups), threads) for groups, threads in grids]),
        )

    def _slot(self, home: str, name: str, nbytes: int | str) -> Slot:
        return Slot(Home(home), name, self.dim(nbytes))

    def _stored(self, name: str, slot: Any, type: Any, strides: list[int | str], start: int | str) -> Stored:
        return Stored(
            name, self._slot(*slot), self._type(*type), tuple(map(self.dim, strides)), self.dim(start)
        )

    def _type(self, dtype: str, shape: list[int | str]) -> Type:
        return Type(DType[dtype], tuple(map(self.dim, shape)))

    def _dim(self, data: int | str) -> Dim:
        if isinstance(data, int):
            return data
        from glasswork.ir.parse import parse_dim  # A plan for one shape starts sooner without it.

        return parse_dim(data, self.symbols)
