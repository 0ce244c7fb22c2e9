"""Decides what `bisect` and `reduce` count as a failure. It runs in a child, which may die."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from glasswork.debug.oracles import OnnxRuntime
from glasswork.debug.search.running import Attempt
from glasswork.debug.search.trials import Kind, TrialResult
from glasswork.debug.subject import Subject
from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.interpreted import ReferencePlanner
from glasswork.engine.model import Model
from glasswork.errors import OptionError
from glasswork.ir.dtype import Array
from glasswork.program.source import Source
from glasswork.support.comparison import Tolerance, compare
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
    peer: str | None = None  # the runtime whose outputs count as right

    def __post_init__(self) -> None:
        tests = {"--test": self.command, "--slower-than": self.slower_than, "--expect": self.expected}
        tests["--compare"] = self.peer
        if self.peer not in (None, "onnxruntime"):
            raise OptionError(f"--compare takes onnxruntime, but found {self.peer!r}.")
        if len(given := [flag for flag, value in tests.items() if value is not None]) > 1:
            raise OptionError(f"{listing(given)} are different tests. Choose one.")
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

    def oracle(self, source: Source, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Returns a model's outputs by the peer, or else by the reference device."""
        if self.peer:
            return OnnxRuntime(source, threads=1).run(feeds)  # It starts no thread, so forks stay safe.
        return Model(ReferencePlanner(source)).run(feeds, seed=FIXED_SEED)

    def judge(self, subject: Subject, attempt: Attempt, want: Mapping[str, Array]) -> TrialResult:
        """Compiles, runs and judges the subject under the attempt's choices."""
        got, seconds, choices = attempt.run(is_timed=self.slower_than is not None)
        if self.slower_than is not None:
            return TrialResult(
                Kind.WRONG if seconds * 1e3 > self.slower_than else Kind.GOOD, duration(seconds)
            )
        tolerance = self.tolerance.under(choices)
        for name, array in want.items():
            is_off = compare(got[name], array, tolerance).problem
            if is_off and (
                problem := subject.reference.noise.compare(name, got[name], array, tolerance).problem
            ):
                return TrialResult(Kind.WRONG, f"output {name!r}: {problem}")
        return TrialResult(Kind.GOOD)
