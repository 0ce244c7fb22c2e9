import random

import numpy as np
import pytest

from glasswork.debug.sides.speed import race


class Machine:
    """A clock that only calls move. The machine gets ever slower, and some calls are held up."""

    def __init__(self, seed):
        self.now, self._draw = 0.0, random.Random(seed)

    def call(self, seconds):
        def run():
            held_up = 5 if self._draw.random() < 0.1 else 1
            self.now += seconds * (1 + self.now / 4) * self._draw.uniform(0.95, 1.05) * held_up
            return np.array([seconds * 1e9])

        return run


@pytest.mark.parametrize(("factor", "verdict"), [(1, "within noise"), (1.2, "slower"), (0.8, "faster")])
def test_the_verdict_survives_drift_and_outliers(factor, verdict):
    for seed in range(20):
        machine = Machine(seed)
        speed = race(machine.call(0.004), machine.call(0.004 * factor), lambda m=machine: m.now)
        assert speed.verdict == verdict
        assert speed.ratio == pytest.approx(factor, rel=0.05)
        assert speed.b_steps_ms == pytest.approx([4 * factor])
