"""A compiled plan: all that running needs but the weights, in a form that can be stored as JSON."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from glasswork.ir.devices import OWN
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, symbol, variables
from glasswork.ir.types import Type
from glasswork.program.slots import Check, Home, Route, Slot, Stored

CUSTOM, COPY = "custom ", "copy "


class Step(NamedTuple):
    kernel: str  # the key of its code, CUSTOM and the name of a Python function, or COPY and a route
    tasks: Dim  # on a GPU, the groups of all its launches
    scratch: Dim  # bytes for each thread of the CPU, or for the whole step on a GPU
    slots: tuple[Slot, ...]
    symbols: tuple[str, ...]  # whose values follow the slots' addresses among the kernel's arguments
    checks: tuple[Check, ...]
    layers: tuple[str, ...]  # the anchor's first
    type: Type
    flops: Dim
    traffic: Dim  # bytes read and written
    arguments: tuple[Type, ...] = ()  # of a Python function, whose result goes to the last slot
    stored: Stored | None = None
    grids: tuple[tuple[Dim, int], ...] = ()  # on a GPU, each launch's groups, and the threads in each
    device: str = OWN
    source: str = OWN  # the device that a copy reads

    @property
    def is_custom(self) -> bool:
        return self.kernel.startswith(CUSTOM)

    @property
    def is_copy(self) -> bool:
        return self.kernel.startswith(COPY)

    @property
    def route(self) -> Route:
        return Route(self.kernel.removeprefix(COPY))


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
    def names_devices(self) -> bool:
        """Whether its graph had copies, so that its steps say where they run."""
        return any(step.device for step in self.main.steps)

    def renamed(self, keys: Mapping[str, str]) -> Program:
        """With other keys for its kernels, and without its code."""

        def rename(routine: Routine) -> Routine:
            steps = (x._replace(kernel=keys.get(x.kernel, x.kernel)) for x in routine.steps)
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
        yield from (step.tasks, step.scratch, step.flops, step.traffic)
        yield from (dim for type in (step.type, *step.arguments) for dim in type.shape)
        yield from (groups for groups, _ in step.grids)
        yield from (slot.nbytes for slot in step.slots)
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
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, DType):
        return value.name
    return value if isinstance(value, int | None) else str(value)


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
        return Step(
            kernel,
            self.dim(tasks),
            self.dim(scratch),
            tuple(self._slot(*slot) for slot in slots),
            tuple(symbols),
            tuple(Check(layer, self.dim(extent)) for layer, extent in checks),
            tuple(layers),
            self._type(*type),
            self.dim(flops),
            self.dim(traffic),
            tuple(self._type(*argument) for argument in arguments),
            stored and self._stored(*stored),
            tuple([(self.dim(groups), threads) for groups, threads in grids]),
            device,
            source,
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
