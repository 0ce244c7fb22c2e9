"""Finds the plans that a library holds for one target. They are the ones that Python would run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from glasswork.engine.graphs.importers import SPARE, StateImporter
from glasswork.engine.pairing import KeptAxes, Pairs, Shapes, StateForm, first_shapes, open_widths
from glasswork.engine.planner import Planner, SegmentPlan
from glasswork.engine.shapes import Inputs
from glasswork.errors import ShapeError, UnsupportedError
from glasswork.ir.guards import Assumptions
from glasswork.onnx.source import OnnxSource
from glasswork.program.domain import Box, Domain, Range, Sizes, dims, largest, split_zeros, uncovered
from glasswork.program.program import CustomStep
from glasswork.program.segments import Handover
from glasswork.program.source import Port, Signature, Source

# Plans are looked for up to a past of this length, or of the longest input. They serve longer ones too.
_PAST_SEARCHED = 4096
# A library has no loops. Each trip that is unrolled adds to the time of exporting, and to the tables.
_MOST_TRIPS = 1024


class Interface(NamedTuple):
    """Describes what the library's caller gives and gets."""

    inputs: Inputs  # without those that a state keeps
    outputs: Sequence[Port]
    pairs: Pairs
    box: Box
    draws: bool  # whether the model has random operators

    @property
    def ranges(self) -> dict[str, tuple[Range, ...]]:
        shapes = self.inputs.shapes(self.box)
        return {x: tuple(Range(n, n) if isinstance(n, int) else n for n in shapes[x]) for x in shapes}

    @property
    def smallest(self) -> Sizes:
        """Returns the least sizes that are not empty. A decoder's mask is as long as its first input."""
        shapes = list(self.inputs.shapes({name: name for name in self.box}).values()) if self.pairs else []
        lengths = [shape[-1] for shape in shapes if shape[1:] and isinstance(shape[-1], str)]
        least = dict.fromkeys(lengths, self.box[str(lengths[0])].low) if lengths else {}
        return {x: min(max(low, least.get(x, 0), 1), high) for x, (low, high) in self.box.items()}


class ExportedPlan(NamedTuple):
    plan: SegmentPlan
    axes: Mapping[str, tuple[int | str, ...]]  # the size or symbol of each axis, of a state's tensors too
    sizes: Sizes  # some that it serves


class ExportedPlans(NamedTuple):
    plans: Sequence[ExportedPlan]  # A call takes the first that serves it.
    first_shapes: Shapes  # of a new state. -1 - k stands for axis k among all those of the caller's inputs.


def callers_ports(model: str, signature: Signature, pairs: Pairs) -> tuple[Inputs, list[Port]]:
    """Returns the inputs and outputs that no state keeps."""
    for port in (*signature.inputs, *signature.outputs):
        if port.is_sequence or port.is_optional:
            kind = "a sequence" if port.is_sequence else "optional"
            raise UnsupportedError(f"{model}: {port.name!r} is {kind}, and a library has only tensors.")
    feeding = dict(pairs)
    inputs = Inputs(model, [port for port in signature.inputs if port.name not in feeding.values()])
    return inputs, [port for port in signature.outputs if port.name not in feeding]


def with_loops_unrolled(source: Source) -> Source:
    """Returns the model with its loops written out, where Python would run each trip as a segment."""
    return source.unrolled(_MOST_TRIPS) if isinstance(source, OnnxSource) else source


def find_plans(planner: Planner, interface: Interface) -> ExportedPlans:
    if interface.pairs:
        found = _plans_with_state(planner, interface)
    else:
        covering = planner.cover(interface.box).items()
        found = ExportedPlans([ExportedPlan(x, _axes(planner.inputs, x), sizes) for x, sizes in covering], {})
    for plan, *_ in found.plans:
        _refuse_segments(planner, plan.handover)
        for step in (step for routine in plan.program.routines for step in routine.steps):
            if isinstance(step, CustomStep) or step.device:
                work = (
                    f"calls {step.function!r} in Python" if isinstance(step, CustomStep) else "names a device"
                )
                raise UnsupportedError(
                    f"{planner.source.name}: layer {step.layers[0]!r} {work}, so it cannot be exported."
                )
    return found


def _axes(inputs: Inputs, plan: SegmentPlan) -> dict[str, tuple[int | str, ...]]:
    return inputs.shapes({name: name for name in plan.domain.box})


def _refuse_segments(planner: Planner, handover: Handover | None) -> None:
    """Raises with the name of the layer at which the model's first segment ends, if more follow."""
    if handover:
        raise UnsupportedError(
            f"{planner.source.name}: {handover.title} needs a value that only a run gives. "
            "A model whose shapes or control flow depend on data cannot be exported, "
            f"and a loop or a recurrent layer needs one fixed number of trips, up to {_MOST_TRIPS}."
        )


def _plans_with_state(planner: Planner, interface: Interface) -> ExportedPlans:
    first = _first_state(planner, interface)
    groups: dict[tuple[KeptAxes, tuple[int, ...]], tuple[str, ...]] = {}
    for name, key in first.items():
        groups[key] = (*groups.get(key, ()), name)
    form = StateForm(interface.pairs, tuple((axes, names) for (axes, _), names in groups.items()), ())
    importer = StateImporter(planner.engine.cache, planner.source, planner.signature, form)

    plans, refusals = [], list[ShapeError]()
    for part in _parts(interface, grows=bool(importer.lengths)):
        ranges = interface._replace(box=part).ranges
        given = [extent for shape in ranges.values() for extent in shape]
        past = Range(0, max([_PAST_SEARCHED, *largest(part).values()]))
        for (axes, shape), (name, *_) in groups.items():
            extents = (given[-1 - n] if n < 0 else Range(n, n) for n in shape)
            ranges[name] = tuple(past if axis in axes.lengths else x for axis, x in enumerate(extents))
        region = box = importer.inputs.bind(ranges)
        if importer.lengths:
            box = importer.box(largest(region := {**region, SPARE: Range(1, 1)}))
        for sizes in _sizes_to_plan(importer, region, box, refusals):
            plan = planner.find_with_state(importer, sizes, box)
            _check_groups(plan, form)
            plans.append(ExportedPlan(plan, form.spread(_axes(importer.inputs, plan)), sizes))
    if not plans:
        raise refusals[0]
    # The narrower plans were compiled later, as they are when a prompt comes before single tokens.
    return ExportedPlans(plans[::-1], {name: shape for name, (_, shape) in first.items()})


def _check_groups(plan: SegmentPlan, form: StateForm) -> None:
    """Refuses a plan after which a group's tensors have several shapes, since no plan would take those."""
    types = {name: plan.program.main.outputs.get(output) for output, name in form.pairs}
    shapes = {name: type.shape if type else None for name, type in types.items()}
    for _, (first, *others) in () if plan.handover else form.groups:
        for other in (x for x in others if shapes[x] != shapes[first]):
            raise UnsupportedError(
                f"{plan.origin.name}: inputs {first!r} and {other!r} are declared alike but change "
                "differently, so a library's state cannot keep them. Export the model with --no-state."
            )


def _first_state(planner: Planner, interface: Interface) -> dict[str, tuple[KeptAxes, tuple[int, ...]]]:
    """Settles now what `StateRunner` does in a state's first call."""
    signature, pairs, given = planner.signature, interface.pairs, interface.inputs.shapes(interface.smallest)
    sizes = [n for shape in given.values() for n in shape]
    marks = iter(range(-1, -1 - len(sizes), -1))
    marked = {name: tuple(next(marks) for _ in shape) for name, shape in given.items()}
    batch = -1 if sizes else 0

    def at_first(widths: Mapping[str, int]) -> Shapes:
        kept = first_shapes(signature, pairs, marked, widths, batch)
        return given | {x: tuple(sizes[-1 - n] if n < 0 else n for n in kept[x][1]) for x in kept}

    widths = planner.widths(wide, at_first({})) if (wide := open_widths(signature, pairs)) else {}
    guess, empty = (first_shapes(signature, pairs, marked, widths, each) for each in (batch, 0))
    if guess == empty:
        return guess
    try:
        segment = planner.source.segment(None, at_first(widths), assume := Assumptions())
    except ShapeError:
        return empty
    _refuse_segments(planner, segment.handover)
    after = {name: [assume.hint(n) for n in segment.graph.outputs[output].shape] for output, name in pairs}
    tried = [(x, axis) for x, (axes, _) in empty.items() for axis in axes.lengths if guess[x][1][axis]]
    return guess if all(after[name][axis : axis + 1] == sizes[:1] for name, axis in tried) else empty


def _parts(interface: Interface, *, grows: bool) -> list[Box]:
    """Splits the box so that one token, and one sample, get plans of their own. The widest part is first."""
    first_input = next(iter(interface.inputs.shapes({name: name for name in interface.box}).values()), ())

    def ranges(name: str, extent: Range) -> list[Range]:
        is_split = grows and name in first_input and extent.low == 1 < extent.high
        return [Range(2, extent.high), Range(1, 1)] if is_split else [extent]

    return [
        dict(zip(box, part, strict=True))
        for box in split_zeros(interface.box)
        for part in product(*map(ranges, box, box.values()))
    ]


def _sizes_to_plan(importer: StateImporter, region: Box, box: Box, refusals: list[ShapeError]) -> list[Sizes]:
    """Returns sizes for each plan over `box` that the region needs, and adds to the refusals.

    Where a cache can grow in place, only those plans count. GroupQueryAttention has others for a mask that
    is shorter than the past, which would double the library.
    """
    settled: list[Domain] = []
    grows: list[tuple[Sizes, bool]] = []
    for sizes in uncovered(region, settled):
        assume = Assumptions(sizes)
        try:
            grows.append((sizes, importer.segment(dims(box), assume).growth is not None))
        except ShapeError as error:
            refusals.append(error)
        settled.append(Domain(region, tuple(assume.guards)))
    return [sizes for sizes, in_place in grows if in_place] or [sizes for sizes, _ in grows]
