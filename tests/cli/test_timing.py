import math

import pytest

from glasswork.cli import timing


class Clocks:
    """Of a process in which another thread spins for the first `busy` seconds."""

    def __init__(self, busy):
        self.busy, self.now = busy, 0.0

    def sleep(self, seconds):
        self.now += seconds

    def perf_counter(self):
        return self.now

    def process_time(self):
        return min(self.now, self.busy)


@pytest.mark.parametrize(
    ("busy", "earliest", "latest"), [(0, 0, 0.03), (0.13, 0.13, 0.17), (math.inf, 0.3, 1)]
)
def test_timing_waits_for_spinning_threads_but_not_for_ever(monkeypatch, busy, earliest, latest):
    clocks, starts = Clocks(busy), []
    monkeypatch.setattr(timing, "time", clocks)
    timing.repeat(lambda: starts.append(clocks.now), 0)
    assert earliest <= starts[0] <= latest
