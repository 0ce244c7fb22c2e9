"""Puts a routine into a trace's plain numbers, with its buffers' lives and its steps' dependencies."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from glasswork.engine.recording.lines import StageLines
from glasswork.execute.arena import plan_arena, rounded_up
from glasswork.ir.choices import Json
from glasswork.ir.devices import HOST
from glasswork.ir.index import Dim, evaluate
from glasswork.kernel.estimates import typical
from glasswork.program.program import CopyStep, CustomStep, KernelStep, Program, Routine
from glasswork.program.program import Step as RoutineStep
from glasswork.program.slots import Home, Slot
from glasswork.schedule import plan as planned
from glasswork.trace.deltas import MOST_ELEMENTS
from glasswork.trace.model import Buffer, Plan, Step
from glasswork.trace.programs import program_to_json

_KINDS = {KernelStep: "kernel", CustomStep: "custom", CopyStep: "copy"}


class PlanSketch:
    """Keeps what is the same at all sizes, and nothing of the compiler's."""

    def __init__(
        self, routine: Routine, plan: planned.Plan, key_of: Callable[[planned.Step], str], own: str
    ) -> None:
        """`own` is the name of the plan's own device."""
        self._routine = routine
        self.devices = [_device(step) or own for step in routine.steps]
        self._kernels = [key_of(x) if isinstance(x, planned.Step) else _title(x) for x in plan.steps]
        self._stage_layers = [
            tuple(x.layers for x in step.credits) if isinstance(step, planned.Step) else ()
            for step in plan.steps
        ]
        lines = cache(StageLines)
        self._line_layers = [
            lines(x.kernel).layers(x) if isinstance(x, planned.Step) and len(x.layers) > 1 else ()
            for x in plan.steps
        ]
        self._sites = [
            x.origin.question.layer if isinstance(x, planned.Step) and x.origin else None for x in plan.steps
        ]

    @property
    def count_steps(self) -> int:
        return len(self._routine.steps)

    def plan(self, sizes: Mapping[str, int]) -> Plan:
        """Returns the plan at these sizes. A symbol that is given no size gets a typical one."""
        symbols = sorted(self._routine.symbols(), key=lambda symbol: symbol.name)
        sizes = {x.name: int(sizes.get(x.name, typical(x.expr))) for x in symbols}
        number: Callable[[Dim], int] = cache(lambda dim: evaluate(dim, sizes))
        uses: dict[Slot, list[int]] = {}
        for place, step in enumerate(self._routine.steps):
            for slot in step.slots:
                uses.setdefault(slot, []).append(place)
        room = {x: x.nbytes if isinstance(x.nbytes, int) else rounded_up(number(x.nbytes)) for x in uses}
        offsets, arena_bytes = self._arena(room)
        buffers = tuple(
            Buffer(slot.name, str(slot.home), number(slot.nbytes), offsets.get(slot), steps[0], steps[-1])
            for slot, steps in uses.items()
        )
        steps = self._steps({slot: k for k, slot in enumerate(uses)}, number)
        return Plan(sizes, tuple(steps), buffers, arena_bytes)

    def _arena(self, room: Mapping[Slot, int]) -> tuple[dict[Slot, int], int]:
        """Returns the offsets and the total size, with the devices' arenas shown one above the other."""
        offsets: dict[Slot, int] = {}
        total = 0
        for device in dict.fromkeys(self.devices):
            steps = (x for x, at in zip(self._routine.steps, self.devices, strict=True) if at == device)
            own, size = plan_arena(
                [[slot for slot in x.slots if slot.home is Home.ARENA] for x in steps], room
            )
            offsets |= {slot: total + offset for slot, offset in own.items()}
            total += size
        return offsets, total

    def _steps(self, places: Mapping[Slot, int], number: Callable[[Dim], int]) -> list[Step]:
        steps: list[Step] = []
        writers: dict[Slot, list[int]] = {}  # A padded or joined buffer has several.
        for step, kernel, stage_layers in zip(
            self._routine.steps, self._kernels, self._stage_layers, strict=True
        ):
            writes = step.written
            reads = dict.fromkeys(slot for slot in step.slots if slot not in writes)
            after = {k for slot in reads for k in writers.get(slot, ())}
            after |= {writers[slot][-1] for slot in writes if slot in writers}
            for slot in writes:
                writers.setdefault(slot, []).append(len(steps))
            steps.append(
                Step(
                    _KINDS[type(step)],
                    kernel,
                    step.layers,
                    stage_layers,
                    str(step.type._replace(shape=tuple(map(number, step.type.shape)))),
                    tuple(places[slot] for slot in reads),
                    tuple(places[slot] for slot in writes),
                    tuple(sorted(after)),
                    number(step.tasks) if isinstance(step, KernelStep) else 0,
                    number(step.flops),
                    number(step.traffic),
                    self.devices[len(steps)],
                    self._line_layers[len(steps)],
                    self._sites[len(steps)],
                )
            )
        return steps


def _device(step: RoutineStep) -> str:
    """Returns the step's device, which for a copy is the GPU whose queue it is on."""
    return step.source if isinstance(step, CopyStep) and step.device == HOST else step.device


def _title(step: CustomStep | CopyStep) -> str:
    return (
        step.function if isinstance(step, CustomStep) else f"{step.route} from {step.source} to {step.device}"
    )


def portable_program(program: Program, keys: Mapping[str, str]) -> Json:
    """Returns the program as JSON, without large literals. `keys` renames the kernels."""
    data, prepared = program_to_json(program.renamed(keys)), program.prepared
    # Bytes do not tell how wide their elements are, so this errs on the side of leaving out.
    large = [name for name, x in prepared.items() if isinstance(x, bytes) and len(x) > 4 * MOST_ELEMENTS]
    data["prepared"] |= dict.fromkeys(large)
    return data
