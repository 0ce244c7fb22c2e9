"""Converts a program to and from a trace's JSON, in which every step is a row of columns.

Released versions have written this format, so columns are only ever added when the types in `program` change.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import cache
from typing import Any

from glasswork.ir.devices import OWN
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, symbol
from glasswork.ir.parse import parse_dim
from glasswork.ir.types import Type
from glasswork.program.program import CopyStep, CustomStep, KernelStep, Program, Routine, Step
from glasswork.program.slots import Check, Home, Route, Slot, Stored

_CUSTOM, _COPY = "custom ", "copy "  # begin the first column of a step that runs no kernel


def program_to_json(program: Program) -> dict[str, Any]:
    """Returns the steps and the recipes for weights. Kernels go by their keys, and their code is left out."""
    prepared = program.prepared.items()
    return {
        "symbols": sorted([var.name, var.first, var.last] for var in program.main.symbols()),
        "main": _plain(program.main),
        "prepared": {
            key: b64encode(x).decode() if isinstance(x, bytes) else _plain(x) for key, x in prepared
        },
        "kernels": {},
        "driver": "",
    }


def program_from_json(data: Mapping[str, Any]) -> Program:
    read = _Reader({name: symbol(name, first, last) for name, first, last in data["symbols"]}).routine
    prepared = {key: b64decode(x) if isinstance(x, str) else read(*x) for key, x in data["prepared"].items()}
    return Program(read(*data["main"]), prepared, {}, b"")


def _plain(value: object) -> Any:
    """Turns records into lists, and expressions into their text."""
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
        last, earlier = next(reversed(step.stored), None), step.stored[:-1]
        return *launch, *shared, (), last, step.grids, step.device, OWN, *earlier
    if isinstance(step, CustomStep):
        call = _CUSTOM + step.function, 0, 0, step.slots, (), ()
        return *call, *shared, step.arguments, None, (), step.device, OWN
    return _COPY + step.route, 0, 0, step.slots, (), (), *shared, (), None, (), step.device, step.source


class _Reader:
    def __init__(self, symbols: Mapping[str, Dim]) -> None:
        self.dim = cache(lambda data: data if isinstance(data, int) else parse_dim(data, symbols))

    # A trace from before there were GPUs lacks the fields that have defaults here.

    def routine(self, steps: Any, outputs: Any, aliases: Any, image: Any = None) -> Routine:
        types = {name: self._type(*type) for name, type in outputs.items()}
        return Routine(
            tuple(self._step(x[:12], *x[12:]) for x in steps), types, aliases, image and tuple(image)
        )

    def _step(self, data: Any, grids: Any = (), device: str = OWN, source: str = OWN, *earlier: Any) -> Step:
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
            stored=tuple(self._stored(*x) for x in (*earlier, stored) if x),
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
