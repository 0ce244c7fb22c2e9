"""Runs two programs on the same data, and finds the first place where their values part.

Only values that both store can be compared, and they are known by names that do not depend on fusion. A rule
can move a factor from one layer to the next, so a difference that later heals is no fault: the search goes
back from the outputs that differ, and stops at every value on which the two agree.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from glasswork.debug.sides.rebuilding import Side
from glasswork.debug.traces.difference import Values
from glasswork.debug.values import Written
from glasswork.ir.dtype import Array
from glasswork.runtime.comparison import Tolerance, compare
from glasswork.runtime.program import Program
from glasswork.schedule.slots import Home, Slot


class Kept(NamedTuple):
    """What a run of A stored, and gave."""

    stored: dict[str, Array]
    outputs: Mapping[str, Array]


class _Finding(NamedTuple):
    layer: str
    is_exact: bool
    problem: str | None


def keep_values(side: Side) -> Kept:
    stored: dict[str, Array] = {}
    return Kept(stored, side.watch(lambda x: stored.update({x.name: x.array.copy()})))


def compare_values(kept: Kept, side: Side) -> Values:
    findings: dict[int, _Finding] = {}  # by step

    def see(written: Written) -> None:
        want, got = kept.stored.pop(written.name, None), written.array
        if want is not None and (want.shape, want.dtype) == (got.shape, got.dtype):
            is_exact = got.tobytes() == want.tobytes()
            problem = None if is_exact else compare(got, want, Tolerance()).problem
            findings[written.step] = _Finding(written.name, is_exact, problem)

    outputs = side.watch(see)
    pairs = {name: (outputs[name], want) for name, want in kept.outputs.items() if name in outputs}
    results = {name: compare(got, want, Tolerance()) for name, (got, want) in pairs.items()}
    wrong = {name: result.problem for name, result in results.items() if result.problem}
    wrong |= {name: "only A has it" for name in kept.outputs if name not in outputs}
    wrong |= {name: "only B has it" for name in outputs if name not in kept.outputs}
    inexact = [x.layer for x in findings.values() if not x.is_exact]
    inexact += [name for name, (got, want) in pairs.items() if got.tobytes() != want.tobytes()]
    healed = next((x for x in findings.values() if x.problem), None)
    first = _first_cause(side.program, wrong, findings) if wrong else healed
    return Values(
        compared=len(findings),
        not_finite=[name for name, both in pairs.items() if not any(np.isfinite(x).all() for x in both)],
        first_inexact=next(iter(inexact), None),
        largest_error=max((result.relative_l2 or 0.0 for result in results.values()), default=0.0),
        wrong_outputs=wrong,
        layer=first.layer if first else None,
        problem=first.problem if first else None,
    )


def _first_cause(
    program: Program, wrong: Collection[str], findings: Mapping[int, _Finding]
) -> _Finding | None:
    writers: defaultdict[Slot, list[int]] = defaultdict(list)
    for number, step in enumerate(program.steps):
        writers[step.stored.slot if step.stored else step.slots[-1 if step.is_custom else 0]].append(number)
    # An output that is left in a donated input's buffer goes by that input's name.
    ends = {(Home.INPUT, program.main.aliases.get(x)) for x in wrong} | {(Home.OUTPUT, x) for x in wrong}
    suspects = {steps[-1] for slot, steps in writers.items() if (slot.home, slot.name) in ends}
    first = None
    for number in reversed(range(len(program.steps))):
        finding = findings.get(number)
        if number in suspects and (finding is None or finding.problem):
            first = finding or first
            suspects.update(k for slot in program.steps[number].slots for k in writers[slot] if k < number)
    return first
