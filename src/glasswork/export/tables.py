"""Describes a model's ports and plans in the records that the runtime reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate

from glasswork.engine.graphs.importers import SPARE
from glasswork.engine.state import GROWTH_DIVISOR, LEAST_GROWTH
from glasswork.errors import UnsupportedError
from glasswork.export.formulas import Formulas
from glasswork.export.native.language import Symbol
from glasswork.export.native.records import (
    ARENA,
    ASKED_ROWS,
    DRAWS,
    FIRST_PORT,
    FREE_ROWS,
    WEIGHTS,
    CheckTable,
    LibraryTable,
    Opcode,
    PlanTable,
    PortTable,
    StepTable,
    TargetTable,
    Value,
)
from glasswork.export.plans import ExportedPlan, ExportedPlans, Interface
from glasswork.ir.dtype import DType
from glasswork.program.domain import UNBOUNDED
from glasswork.program.program import KernelStep, kernel_steps
from glasswork.program.slots import Home, Slot
from glasswork.program.source import FIRST_FREE, ROWS, SEED, Signature
from glasswork.support.memory import ALIGNMENT
from glasswork.support.wording import shape_text

_OWN_PORTS = {SEED.name: DRAWS, FIRST_FREE: FREE_ROWS, ROWS: ASKED_ROWS}  # which the runtime provides


class PortLayout:
    """Gives every tensor's address and sizes their places among a call's values."""

    def __init__(self, interface: Interface, signature: Signature, found: ExportedPlans) -> None:
        self.interface, self._first_shapes = interface, found.first_shapes
        self._next_address = FIRST_PORT
        ranges, types = interface.ranges, found.plans[0].plan.program.main.outputs
        dtypes = {port.name: port.dtype for port in signature.inputs}
        self.inputs = self._ports({x: (dtypes[x], len(shape)) for x, shape in ranges.items()})
        self.outputs = self._ports({x.name: (x.dtype, len(types[x.name].shape)) for x in interface.outputs})
        self.kept = self._ports({x: (dtypes[x], len(s)) for x, s in found.first_shapes.items()}, addresses=2)
        for name, shape in ranges.items():
            self.inputs[name].accepted = shape_text(shape)
        self.input_sizes = self._next_address
        self.state_sizes = self.input_sizes + sum(port.rank for port in self.inputs.values())
        self.state_rooms = self.state_sizes + (axes := sum(port.rank for port in self.kept.values()))
        self.given = self.state_rooms + axes

    def library(self, targets: list[TargetTable], header: list[int], file_bytes: int) -> LibraryTable:
        ranges = [extent for shape in self.interface.ranges.values() for extent in shape]
        plans = [plan for target in targets for plan in target.plans]
        return LibraryTable(
            targets=targets,
            header=header,
            file_bytes=file_bytes,
            inputs=list(self.inputs.values()),
            outputs=list(self.outputs.values()),
            kept=list(self.kept.values()),
            lows=[extent.low for extent in ranges],
            highs=[extent.high for extent in ranges],
            first_sizes=[size for shape in self._first_shapes.values() for size in shape],
            input_sizes=self.input_sizes,
            value_count=self.given + max(len(plan.operations) // 3 for plan in plans),
            argument_count=max((len(x.arguments) // 2 for plan in plans for x in plan.steps), default=0),
            step_count=max(len(plan.steps) for plan in plans),
            draws=self.interface.draws,
        )

    def _ports(self, types: Mapping[str, tuple[DType, int]], addresses: int = 1) -> dict[str, PortTable]:
        ports = {}
        starts = accumulate((rank for _, rank in types.values()), initial=0)
        for (name, (dtype, rank)), start in zip(types.items(), starts, strict=False):
            ports[name] = PortTable(repr(name), rank, dtype.itemsize, self._next_address, start, "")
            self._next_address += addresses
        return ports


def kernel_prefix(key: str) -> str:
    """Returns what tells a kernel's symbol from the others' in one library."""
    return f"{key[:16]}."


class PlanDescriber:
    def __init__(self, exported: ExportedPlan, layout: PortLayout, weights: Mapping[Slot, int]) -> None:
        """`weights` gives the offset of each in the target's block."""
        self._exported, self._layout, self._weights = exported, layout, weights
        self._plan, self._routine = exported.plan, exported.plan.program.main
        self._formulas = Formulas(layout.given)
        self._feeders = {name: output for output, name in layout.interface.pairs}

    def table(self) -> PlanTable:
        formulas, routine = self._formulas, self._routine
        conditions = [word for condition in self._bind_symbols() for word in condition]
        steps = kernel_steps(routine.steps)
        offsets, arena_bytes = formulas.arena(
            [[slot for slot in step.slots if slot.home is Home.ARENA] for step in steps],
            {slot: slot.nbytes for slot in routine.slots(Home.ARENA)},
            self._exported.sizes,
        )
        for type in routine.outputs.values():
            formulas.of(type.nbytes)  # A call then finds out if it is too large.
        wanted_rooms, next_sizes, next_rooms = self._state_shapes()
        samples, asked_rows = routine.outputs[ROWS].shape if ROWS in routine.outputs else (0, 0)
        described = PlanTable(
            operations=[],
            conditions=conditions,
            steps=[self._step(step, offsets) for step in steps],
            most_tasks=formulas.largest(step.tasks for step in steps),
            arena_bytes=arena_bytes,
            scratch_bytes=formulas.aligned(formulas.largest([ALIGNMENT, *(x.scratch for x in steps)])),
            output_sizes=[x for name, port in self._layout.outputs.items() for x in self._shape(name, port)],
            wanted_rooms=wanted_rooms,
            next_sizes=next_sizes,
            next_rooms=next_rooms,
            is_replaced=[self._is_replaced(self._feeders[name]) for name in self._layout.kept],
            samples=formulas.of(samples),
            asked_rows=formulas.of(asked_rows),
            filled_rows=self._layout.state_sizes + self._growing_axis(),
        )
        described.operations = formulas.operations
        return described

    def _bind_symbols(self) -> Iterator[tuple[Value, int, int]]:
        """Gives each symbol its value, and yields the conditions under which the plan serves a call."""
        formulas, layout, domain = self._formulas, self._layout, self._plan.domain
        for first, ports in ((layout.input_sizes, layout.inputs), (layout.state_sizes, layout.kept)):
            for name, port in ports.items():
                for value, axis in enumerate(self._exported.axes[name], first + port.start):
                    if isinstance(axis, int):
                        yield value, axis, axis
                    elif formulas.symbols.setdefault(axis, value) == value:
                        yield value, *domain.box[axis]
                    else:
                        yield formulas.difference(value, formulas.symbols[axis]), 0, 0
        formulas.symbols[SPARE] = self._spare_rows()
        for guard in domain.guards:
            value = formulas.of(guard.dim)
            if guard.relation == "!=":
                yield formulas.apply(Opcode.MAXIMUM, value, formulas.of(-guard.dim)), 1, UNBOUNDED
            else:
                yield value, 0, UNBOUNDED if guard.relation == ">=" else 0

    def _spare_rows(self) -> Value:
        """Returns the rows that the call leaves in the buffers that there are, or else in longer ones."""
        formulas = self._formulas
        if self._plan.growth is None:
            return formulas.of(1)
        length = self._plan.growth.length
        left = formulas.difference(self._layout.state_rooms + self._growing_axis(), formulas.of(length))
        return formulas.apply(
            Opcode.OR_ELSE, left, formulas.largest([LEAST_GROWTH, length // GROWTH_DIVISOR])
        )

    def _growing_axis(self) -> int:
        """Returns the first of all the state's axes that grows in place, or else 0."""
        axes = self._plan.growth.axes if self._plan.growth else {}
        return next((self._layout.kept[name].start + axis for name, axis in axes.items()), 0)

    def _state_shapes(self) -> tuple[list[Value], list[Value], list[Value]]:
        """Returns the rooms that the state needs for the call, and its sizes and rooms afterwards."""
        length, growing = self._plan.growth or (0, {})
        wanted_rooms, next_sizes, next_rooms = list[Value](), list[Value](), list[Value]()
        for name, port in self._layout.kept.items():
            start, output = self._layout.state_sizes + port.start, self._feeders[name]
            before = list(range(start, start + port.rank))
            after = self._shape(output, port) if output in self._routine.outputs else before
            wanted_rooms += after if name in growing else before
            next_sizes += (
                self._formulas.of(length) if k == growing.get(name) else x for k, x in enumerate(after)
            )
            next_rooms += after
        return wanted_rooms, next_sizes, next_rooms

    def _shape(self, output: str, port: PortTable) -> list[Value]:
        if len(shape := self._routine.outputs[output].shape) != port.rank:
            model = self._plan.origin.name
            raise UnsupportedError(
                f"{model}: the rank of output {output!r} varies, so it cannot be exported."
            )
        return list(map(self._formulas.of, shape))

    def _is_replaced(self, output: str) -> bool:
        return output in self._routine.outputs and output not in self._routine.aliases

    def _step(self, step: KernelStep, offsets: Mapping[Slot, Value]) -> StepTable:
        formulas = self._formulas
        places = [self._place(slot, offsets) for slot in step.slots]
        places += [(formulas.symbols[name], 0) for name in step.symbols]
        return StepTable(
            Symbol(f"{kernel_prefix(step.kernel)}kernel", is_own=True),
            formulas.of(step.tasks),
            [word for place in places for word in place],
            [CheckTable(repr(layer), formulas.of(extent)) for layer, extent in step.checks],
        )

    def _place(self, slot: Slot, offsets: Mapping[Slot, Value]) -> tuple[Value, int]:
        """Returns the value that a buffer's address is counted from, and the offset."""
        layout, name = self._layout, slot.name
        if slot.home is Home.ARENA:
            return self._formulas.apply(Opcode.ADD, ARENA, offsets[slot]), 0
        if slot.home in (Home.WEIGHT, Home.PREPARED):
            return WEIGHTS, self._weights[slot]
        if name in _OWN_PORTS:
            return _OWN_PORTS[name], 0
        if slot.home is Home.INPUT:
            return (layout.inputs.get(name) or layout.kept[name]).address, 0
        if name in layout.outputs:
            return layout.outputs[name].address, 0
        if name in self._routine.aliases:
            return layout.kept[self._routine.aliases[name]].address, 0
        return layout.kept[dict(layout.interface.pairs)[name]].address + 1, 0
