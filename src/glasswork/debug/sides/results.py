"""Holds the results of running the two sides of a pair."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glasswork.support.timing import Speed

SIDES = "AB"


@dataclass(frozen=True)
class Values:
    """Describes how two runs' values compare. A problem is a sentence; A's values count as right."""

    compared: int  # values that both sides store, the outputs among them
    not_finite: Sequence[str]  # the outputs that hold an infinity or a NaN on both sides
    first_inexact: str | None  # the first layer whose bits differ
    largest_error: float  # over the outputs, as a relative L2 norm
    wrong_outputs: Mapping[str, str]  # each with its problem
    layer: str | None  # where the values first part: on the way to a wrong output, if there is one
    problem: str | None
    between: Sequence[str] = ()  # the layers that B computes from the last values that agree to that place
    is_rounding: bool = False  # narrow weights or integer arithmetic account for all the wrong outputs
    trip: int = 1  # which of its segment's runs this is about


@dataclass(frozen=True)
class Rerun:
    """Describes the errors, times and values of the two sides."""

    errors: Sequence[str | None] = (None, None)  # why a side did not run
    notes: Sequence[str] = ()  # on what ran, and on what data
    warnings: Sequence[str] = ()  # on why the results may not say what was asked
    speed: Speed | None = None
    values: Values | None = None
    steps_ms: Sequence[Sequence[float]] = ()  # the time of each of A's steps and of B's, if they are known

    @property
    def differs(self) -> bool:
        return self.errors[0] != self.errors[1] or bool(self.values and self.values.wrong_outputs)
