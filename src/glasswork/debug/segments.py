"""Runs a model as a call does, but hands each run of a segment to a tool, which does the running."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.model import Model
from glasswork.engine.planner import Planner, SegmentPlan
from glasswork.engine.relay import Bound
from glasswork.ir.dtype import Array
from glasswork.program.domain import Sizes
from glasswork.program.segments import Entry

# It takes a segment's plan, sizes and inputs, and returns the segment's outputs.
PlanRunner: TypeAlias = Callable[[SegmentPlan, Sizes, Mapping[str, Any]], dict[str, Any]]


def run_segments(planner: Planner, feeds: Mapping[str, Array], run: PlanRunner) -> dict[str, Array]:
    """Returns the model's outputs. The planner finds or compiles each plan, and links none."""

    def bind(entry: Entry | None, sizes: Sizes) -> Bound:
        plan = planner.find(sizes, entry)
        return Bound(partial(run, plan, sizes), plan.handover)

    return Model(planner, bind).run(feeds, seed=FIXED_SEED)
