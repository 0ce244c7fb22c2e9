"""Keeps a tuning run's clock and counts, and shows them in a line on standard error."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from glasswork.support.console import log
from glasswork.support.wording import count, duration, printable

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10.0  # between lines, where there is no terminal to redraw


class Progress:
    """Shows progress on a terminal. Elsewhere it is silent, unless it `logs`."""

    def __init__(self, *, logs: bool = False, silent: bool = False) -> None:
        self.trials = self.rejected = 0
        self.limits = math.inf, math.inf  # of the seconds and the trials
        self.spent: defaultdict[str, float] = defaultdict(float)
        self._start = self._shown_at = time.monotonic()
        self._draws = not silent and sys.stderr is not None and sys.stderr.isatty()
        self._logs = logs
        self.begin("starting")

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @contextmanager
    def spending(self, activity: str) -> Iterator[None]:
        """Adds the block's time to the activity's. A block inside another of the same one counts once."""
        start = time.monotonic() - self.spent[activity]
        try:
            yield
        finally:
            self.spent[activity] = time.monotonic() - start

    def begin(self, subject: str) -> None:
        self._subject, self._current, self._best, self._best_at = subject, math.inf, math.inf, 0.0
        self.show()

    def measured(self, seconds: float) -> None:
        self._current = seconds
        if seconds < self._best:
            self._best, self._best_at = seconds, self.elapsed
        self.show()

    def text(self) -> str:
        elapsed = max(self.elapsed, 1e-9)
        shares = " ".join(f"{name} {self.spent[name] / elapsed:.0%}" for name in ("compiling", "timing"))
        seconds, trials = self.limits
        parts = [
            f"{elapsed:.0f} s{_left(seconds - elapsed, ' s')}",
            shares,
            f"{count(self.trials, 'trial')} ({self.trials / elapsed:.1f}/s){_left(trials - self.trials)}",
        ]
        parts += [f"{self.rejected} rejected"] * bool(self.rejected)
        if math.isfinite(self._best):
            current = duration(self._current) if math.isfinite(self._current) else "failed"
            parts.append(f"now {current}, best {duration(self._best)} at {self._best_at:.0f} s")
        return " | ".join([*parts, printable(self._subject).replace("\n", " ")])

    def show(self) -> None:
        interval = _REDRAW_SECONDS if self._draws else _LOG_SECONDS if self._logs else math.inf
        if time.monotonic() - self._shown_at >= interval:
            self._shown_at = time.monotonic()
            width = shutil.get_terminal_size().columns - 1
            _write(f"\r{self.text()[:width]}\x1b[K" if self._draws else f"{self.text()}\n")

    def clear(self) -> None:
        """Erases the line. It must come before anything else is written to the terminal."""
        if self._draws:
            _write("\r\x1b[K")


class Allowance:
    """Counts seconds and trials down from now. It is used up when either is."""

    def __init__(self, progress: Progress, seconds: float, trials: float) -> None:
        self._progress, self.seconds, self.trials = progress, seconds, trials
        self._from = progress.elapsed, progress.trials

    def left(self) -> tuple[float, float]:
        seconds, trials = self._progress.elapsed - self._from[0], self._progress.trials - self._from[1]
        return max(0, self.seconds - seconds), max(0, self.trials - trials)

    def spent(self) -> float:
        """Returns the fraction that is used up."""
        pairs = zip(self.left(), (self.seconds, self.trials), strict=True)
        return max(1 if left <= 0 else 0 if math.isinf(whole) else 1 - left / whole for left, whole in pairs)

    def share(self, fraction: float) -> tuple[float, float]:
        """Returns this fraction of the seconds and trials that are left."""
        seconds, trials = self.left()
        return seconds * fraction, trials if math.isinf(trials) else math.ceil(trials * fraction)


def _left(amount: float, unit: str = "") -> str:
    return f", {max(0, amount):.0f}{unit} left" if math.isfinite(amount) else ""


def _write(text: str) -> None:
    with suppress(OSError):  # Nobody is watching, which is no reason to lose the search.
        log(text)
