"""Decides what `bisect` and `reduce` count as a failure. It runs in a child, which may die."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from glasswork.debug.search.running import run_schedule
from glasswork.debug.search.trials import Kind, TrialResult
from glasswork.debug.subject import Subject
from glasswork.errors import OptionError
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array
from glasswork.reference.rounding import RoundingNoise
from glasswork.schedule.plan import Schedule
from glasswork.support.comparison import Tolerance
from glasswork.support.wording import duration, listing
from glasswork.support.workers import DEFAULT_TIMEOUT, check_timeout


@dataclass(frozen=True)
class Criterion:
    """Describes the test. By default, the outputs are compared with the reference device's."""

    command: str | None = None
    slower_than: float | None = None  # milliseconds
    expected: Mapping[str, Array] | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        tests = {"--test": self.command, "--slower-than": self.slower_than, "--expect": self.expected}
        if len(given := [flag for flag, value in tests.items() if value is not None]) > 1:
            raise OptionError(f"{listing(given)} are different tests. Choose one.")
        for flag, value in (("--rtol", self.tolerance.rtol), ("--atol", self.tolerance.atol)):
            if value is not None and not 0 <= value < math.inf:
                raise OptionError(f"{flag} should be a finite number that is not negative, but is {value}.")
        if self.tolerance != Tolerance() and not self.compares:
            raise OptionError(f"--rtol and --atol have no effect with {given[0]}.")
        if self.command is not None and not self.command.strip():
            raise OptionError("--test should be a command, but is empty.")
        if self.slower_than is not None and not 0 < self.slower_than < math.inf:
            raise OptionError(f"--slower-than should be milliseconds above 0, but is {self.slower_than}.")
        check_timeout(self.timeout)

    @property
    def compares(self) -> bool:
        return self.command is None and self.slower_than is None

    def judge(
        self,
        subject: Subject,
        scheduled: Schedule,
        made: Layers,
        want: Mapping[str, Array],
        noise: RoundingNoise | None = None,
    ) -> TrialResult:
        """Compiles, runs and judges a schedule. `made` holds its choices; `noise` is the subject's."""
        got, seconds = run_schedule(subject, scheduled, is_timed=self.slower_than is not None)
        if self.slower_than is not None:
            return TrialResult(
                Kind.WRONG if seconds * 1e3 > self.slower_than else Kind.GOOD, duration(seconds)
            )
        noise = noise or RoundingNoise.of(subject.graph, subject.outputs_of)
        for name, array in want.items():
            if problem := noise.compare(name, got[name], array, self.tolerance.under(made)).problem:
                return TrialResult(Kind.WRONG, f"output {name!r}: {problem}")
        return TrialResult(Kind.GOOD)
