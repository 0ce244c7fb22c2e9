"""Defines a compiled plan, which has all that running needs but the weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from glasswork.ir.devices import OWN
from glasswork.ir.index import Dim, Var, total, variables
from glasswork.ir.types import Type
from glasswork.program.slots import Check, Home, Route, Slot, Stored

ENTRY_STEM = "glasswork_"  # The name of each function in a GPU's binary begins with it.


@dataclass(frozen=True, kw_only=True)
class _Step:
    slots: tuple[Slot, ...]
    layers: tuple[str, ...]  # the anchor's first
    type: Type  # of what it computes
    device: str = OWN


@dataclass(frozen=True, kw_only=True)
class KernelStep(_Step):
    """Runs compiled code."""

    kernel: str  # the key of its code
    tasks: Dim  # on a GPU, the groups of all its launches
    scratch: Dim  # bytes for each thread of the CPU, or for the whole step on a GPU
    symbols: tuple[str, ...]  # whose values follow the slots' addresses among the kernel's arguments
    checks: tuple[Check, ...]
    flops: Dim
    traffic: Dim  # bytes read and written
    # Its results, in the order in which it writes them. Packed weights and chunks' partial sums are left out.
    stored: tuple[Stored, ...]
    grids: tuple[tuple[Dim, int], ...]  # on a GPU, each launch's groups, and the threads in each

    @property
    def written(self) -> tuple[Slot, ...]:
        return tuple(x.slot for x in self.stored) or self.slots[:1]


@dataclass(frozen=True, kw_only=True)
class CustomStep(_Step):
    """Calls a Python function. Its slots are the arguments, and then the result."""

    function: str
    arguments: tuple[Type, ...]
    flops = 0

    @property
    def traffic(self) -> Dim:
        return total(slot.nbytes for slot in self.slots)

    @property
    def written(self) -> tuple[Slot, ...]:
        return self.slots[-1:]


@dataclass(frozen=True, kw_only=True)
class CopyStep(_Step):
    """Copies a whole buffer from its first slot, on the `source` device, to its second."""

    route: Route
    source: str
    flops = 0

    @property
    def traffic(self) -> Dim:
        return self.type.nbytes

    @property
    def written(self) -> tuple[Slot, ...]:
        return self.slots[-1:]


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
        """Returns the slots with these homes, in the order of first use."""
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
        """Returns the main routine, and then those that prepare weights."""
        return [self.main, *(x for x in self.prepared.values() if not isinstance(x, bytes))]

    @property
    def names_devices(self) -> bool:
        """Returns whether its graph had copies, so that its steps say where they run."""
        return any(step.device for step in self.main.steps)

    def renamed(self, keys: Mapping[str, str]) -> Program:
        """Returns it with other keys for its kernels, and without its code."""

        def rename(routine: Routine) -> Routine:
            steps = (
                replace(x, kernel=keys[x.kernel]) if isinstance(x, KernelStep) else x for x in routine.steps
            )
            return routine._replace(steps=tuple(steps))

        prepared = {name: x if isinstance(x, bytes) else rename(x) for name, x in self.prepared.items()}
        return Program(rename(self.main), prepared, {}, b"")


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
        for x in step.stored:
            yield from (*x.type.shape, *x.strides, x.start, x.slot.nbytes)
