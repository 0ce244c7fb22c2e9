import math
import random

import pytest

from glasswork.support import timing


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


class Machine(Clocks):
    """The machine gets ever slower, and some calls are held up."""

    def __init__(self, seed):
        super().__init__(busy=0)
        self._draw = random.Random(seed)

    def call(self, seconds):
        def run():
            held_up = 5 if self._draw.random() < 0.1 else 1
            self.now += seconds * (1 + self.now / 4) * self._draw.uniform(0.95, 1.05) * held_up

        return run


@pytest.mark.parametrize(("factor", "verdict"), [(1, "within noise"), (1.2, "slower"), (0.8, "faster")])
def test_the_verdict_survives_drift_and_outliers(monkeypatch, factor, verdict):
    for seed in range(20):
        monkeypatch.setattr(timing, "time", machine := Machine(seed))
        speed = timing.race(machine.call(0.004), machine.call(0.004 * factor))
        assert speed.verdict == verdict
        assert speed.ratio == pytest.approx(factor, rel=0.05)
        assert speed.low <= speed.ratio <= speed.high


@pytest.mark.parametrize(("rounds", "interval"), [(1, (1, 1)), (7, (1, 7)), (15, (3, 13)), (41, (12, 30))])
def test_the_interval_is_that_of_the_sign_test(rounds, interval):
    assert timing.Ratio(range(rounds, 0, -1)).interval == interval


@pytest.mark.parametrize(("rotate", "order"), [(False, "abcabc"), (True, "abcbca")])
def test_results_keep_their_places_in_any_order_of_turns(rotate, order):
    called = []
    rounds = timing.take_turns([lambda x=x: called.append(x) or x for x in "abc"], rotate=rotate)
    assert next(rounds) == next(rounds) == ["a", "b", "c"]
    assert "".join(called) == order
