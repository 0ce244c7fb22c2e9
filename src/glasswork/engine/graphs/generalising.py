"""Decides which of a segment's sizes become symbols in its next plan.

The first plan is for the sizes at hand. The second is for all that can vary, so that no order of shapes leads
to a third. In the first segment those are the axes that the file leaves open. A later segment gets arrays of
which some axes are the model's own, like a count of channels. It learns which are not from the segment before
it: they are those that hold symbols there, or come from data.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Protocol

from glasswork.engine.graphs.importers import SegmentImporter
from glasswork.errors import ShapeError
from glasswork.ir.guards import Assumptions
from glasswork.program.domain import UNBOUNDED, Box, Domain, Range, Sizes, dims, is_point
from glasswork.program.segments import Handover, open_sizes


class KnownPlan(Protocol):
    importer: SegmentImporter
    sizes: Sizes
    domain: Domain
    handover: Handover | None


def choose_box(importer: SegmentImporter, sizes: Sizes, known: Sequence[KnownPlan]) -> Box:
    """Returns the sizes for a new plan to serve. `known` has the model's plans, by segment as first run."""
    own = [plan for plan in known if plan.importer.key == importer.key]
    if not own and all(is_point(plan.domain.box) for plan in _predecessors(importer, known)):
        return _freed(sizes, ())
    varied = {name for plan in own for name, n in sizes.items() if plan.domain.box.get(name) != (n, n)}
    return _freed(sizes, varied | _open_symbols(importer, sizes, _symbolic_handovers(importer, known)))


def _freed(sizes: Sizes, names: Collection[str]) -> Box:
    """Returns a box with these sizes as symbols, except any that is 0."""
    return {name: Range(1, UNBOUNDED) if n and name in names else Range(n, n) for name, n in sizes.items()}


def _predecessors(importer: SegmentImporter, known: Sequence[KnownPlan]) -> list[KnownPlan]:
    entry = importer.entry
    return [plan for plan in known if entry and plan.handover and plan.handover.place == entry.place]


def _open_symbols(importer: SegmentImporter, sizes: Sizes, handovers: Sequence[Handover]) -> set[str]:
    if (entry := importer.entry) is None:
        return set(sizes)
    found = (size for each in handovers if each.place == entry.place for size in open_sizes(each, entry))
    return {str(importer.inputs.axes(name)[axis]) for name, axis in found}


def _symbolic_handovers(importer: SegmentImporter, known: Sequence[KnownPlan]) -> list[Handover]:
    """Returns how symbolic plans hand over to a segment.

    If only data has varied, there are none yet. The segments before it are then imported with symbols, from
    the last one that has such a plan, and are not compiled.
    """
    chain: list[KnownPlan] = []
    while True:
        before = _predecessors(importer, known)
        handovers = [plan.handover for plan in before if plan.handover and not is_point(plan.domain.box)]
        if handovers or not before or before[0] in chain:
            break
        chain.append(before[0])
        importer = before[0].importer
    for plan in reversed(chain):
        box, handover = _freed(plan.sizes, _open_symbols(plan.importer, plan.sizes, handovers)), plan.handover
        if not is_point(box):
            with suppress(ShapeError):
                handover = plan.importer.segment(dims(box), Assumptions(plan.sizes)).handover
        handovers = [handover] if handover else []
    return handovers
