"""Runs two programs on the same data, and finds the first place where their values diverge.

Only values that both store can be compared, and they are known by names that do not depend on fusion. A rule
can move a factor from one layer to the next, so a difference that later heals is no fault: the search goes
back from the outputs that differ, and stops at every value on which the two agree.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from glasswork.debug.sides.rebuilding import Side
from glasswork.debug.sides.results import Values
from glasswork.debug.values import Written, output_steps
from glasswork.ir.dtype import Array
from glasswork.ir.graph import owner_of
from glasswork.program.program import Program
from glasswork.program.slots import Slot
from glasswork.support.comparison import Tolerance, compare


class Kept(NamedTuple):
    """Holds the stored values and the outputs of a run of A."""

    stored: dict[str, Array]
    outputs: Mapping[str, Array]


class Gap(IntEnum):
    """Says how far apart two runs' outputs are."""

    NONE = 0
    ROUNDING = 1  # as narrow weights or integer arithmetic make it
    WRONG = 2


class _Finding(NamedTuple):
    layer: str
    is_exact: bool
    problem: str | None
    is_rounding: bool  # 16-bit weights account for the problem


def measure_gap(a: Mapping[str, Array], b: Mapping[str, Array], rounding: Tolerance) -> Gap:
    findings = (_find(name, b[name], want, rounding) for name, want in a.items())
    return max(
        (Gap.ROUNDING if x.is_rounding else Gap.WRONG for x in findings if x.problem), default=Gap.NONE
    )


def keep_values(side: Side) -> Kept:
    stored: dict[str, Array] = {}
    return Kept(stored, side.watch(lambda x: stored.update({x.name: x.array.copy()})))


def compare_values(kept: Kept, side: Side, rounding: Tolerance) -> Values:
    """Runs B and compares its values with A's. `rounding` allows for the weights' storage types."""
    findings: dict[int, _Finding] = {}  # by step

    def see(written: Written) -> None:
        want, got = kept.stored.pop(written.name, None), written.array
        if want is not None and (want.shape, want.dtype) == (got.shape, got.dtype):
            finding = _find(owner_of(written.name, written.layers), got, want, rounding)
            # A step may store several values. The first of the worst stands for it.
            findings[written.step] = max(findings.get(written.step, finding), finding, key=_gravity)

    outputs = side.watch(see)
    pairs = {name: (outputs[name], want) for name, want in kept.outputs.items() if name in outputs}
    results = {name: _find(name, *pair, rounding) for name, pair in pairs.items()}
    wrong = {name: x.problem for name, x in results.items() if x.problem}
    wrong |= {name: "only A has it" for name in kept.outputs if name not in outputs}
    wrong |= {name: "only B has it" for name in outputs if name not in kept.outputs}
    first, between = _first_parting(side.plan.program, findings, results)
    return Values(
        compared=len(findings),
        not_finite=[name for name, both in pairs.items() if not any(np.isfinite(x).all() for x in both)],
        first_inexact=next(
            (x.layer for x in (*findings.values(), *results.values()) if not x.is_exact), None
        ),
        largest_error=max((compare(*x, rounding).relative_l2 or 0.0 for x in pairs.values()), default=0.0),
        wrong_outputs=wrong,
        layer=first.layer if first else None,
        problem=first.problem if first else None,
        between=list(dict.fromkeys(layer for k in between for layer in side.plan.program.steps[k].layers)),
        is_rounding=all(name in results and results[name].is_rounding for name in wrong),
    )


def _find(layer: str, got: Array, want: Array, rounding: Tolerance) -> _Finding:
    is_exact = got.shape == want.shape and got.tobytes() == want.tobytes()
    problem = None if is_exact else compare(got, want, Tolerance()).problem
    return _Finding(layer, is_exact, problem, bool(problem) and not compare(got, want, rounding).problem)


def _gravity(finding: _Finding) -> tuple[bool, ...]:
    return bool(finding.problem) and not finding.is_rounding, bool(finding.problem), not finding.is_exact


def _first_parting(
    program: Program, findings: Mapping[int, _Finding], outputs: Mapping[str, _Finding]
) -> tuple[_Finding | None, list[int]]:
    """Returns the first divergence and the steps to it. Rounding counts only if nothing is worse."""
    is_worse = any(x.problem and not x.is_rounding for x in outputs.values())

    def parts(finding: _Finding) -> bool:
        return bool(finding.problem) and not (is_worse and finding.is_rounding)

    flow, ends = _Flow(program), output_steps(program)
    ending = {ends[name]: x for name, x in outputs.items() if name in ends and parts(x)}
    findings = {k: x._replace(layer=program.steps[k].layers[0]) for k, x in ending.items()} | dict(findings)
    agreeing = {step for step, x in findings.items() if not parts(x)}
    for step in flow.back_from(ending, agreeing) if ending else findings:
        if step in findings and step not in agreeing:
            return findings[step], flow.back_from([step], agreeing)
    return None, []


class _Flow:
    """Tracks which steps of a program depend on which."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._writers: defaultdict[Slot, list[int]] = defaultdict(list)
        for number, step in enumerate(program.steps):
            for slot in step.written:
                self._writers[slot].append(number)

    def back_from(self, ends: Collection[int], stops: Container[int]) -> list[int]:
        """Returns in order the steps that lead to the `ends` without passing through the `stops`."""
        reached, found = set(ends), []
        for number, step in reversed(list(enumerate(self._program.steps))):
            if number in reached and number not in stops:
                found.append(number)
                reached.update(k for slot in step.slots for k in self._writers[slot] if k < number)
        return found[::-1]
