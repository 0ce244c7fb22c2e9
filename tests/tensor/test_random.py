import numpy as np
import pytest

import glasswork as gw
from glasswork import random

COUNT = 40_000


def draws():
    return (
        random.uniform(3000),
        random.integers(-5, 5, (2, 9)),
        random.permutation(20),
        random.bernoulli(0.3, 9),
    )


def test_a_seed_fixes_the_numbers_on_every_device_and_in_jit():
    runs = []
    for options, function in [
        ({"device": "reference"}, draws),
        ({"threads": 1}, draws),
        ({"threads": 3}, gw.jit(draws)),
    ]:
        with gw.options(**options):
            random.seed(7)
            runs.append([[x.tolist() for x in gw.realize(function())] for _ in range(2)])
    assert runs[0] == runs[1] == runs[2]
    first, second = runs[0]
    assert all(a != b for a, b in zip(first, second, strict=True))
    random.seed(8)
    assert random.uniform(3000).tolist() not in (first[0], second[0])


def test_seeding_reaches_a_function_that_is_already_compiled(plans):
    jitted = gw.jit(lambda: random.normal(4))
    found = []
    for number in (1, 2, 1):
        random.seed(number)
        found.append(jitted().tolist())
    assert found[0] == found[2] != found[1]
    assert len(plans) == 1


def test_distributions(sweep):
    random.seed(0)
    error = 5 / COUNT**0.5
    x = random.uniform(COUNT, low=-1, high=3).numpy()
    assert np.abs(np.sort(x + 1) / 4 - np.linspace(0, 1, COUNT)).max() < error / 2
    y = random.normal(COUNT, mean=2, std=3, dtype=gw.float64).numpy()
    assert (y.mean(), y.std(), np.mean(y > 5)) == pytest.approx((2, 3, 0.1587), abs=3 * error)
    assert abs(np.corrcoef(x, y)[0, 1]) < error
    assert float(gw.mean(random.bernoulli(0.2, COUNT))) == pytest.approx(0.2, abs=error / 2)
    counts = np.bincount(random.integers(-2, 3, COUNT, dtype=gw.int8).numpy() + 2)
    assert counts / COUNT == pytest.approx([0.2] * 5, abs=error / 2)
    counts = np.bincount(random.categorical(gw.log([0.1, 0.0, 0.6, 0.3]), shape=COUNT))
    assert counts / COUNT == pytest.approx([0.1, 0, 0.6, 0.3], abs=error / 2)
    assert sorted(random.permutation(gw.arange(50) * 2).tolist()) == list(range(0, 100, 2))
    assert float(gw.max(random.uniform(COUNT, low=100, high=101, dtype=gw.float16))) < 101


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: random.seed(-1),
        lambda: random.seed(0.5),
        lambda: random.integers(3, 3),
        lambda: random.integers(0, 300, dtype=gw.uint8),
        lambda: random.normal(2, dtype=gw.int32),
        lambda: random.normal(2, mean=gw.ones(3)),
        lambda: random.bernoulli(1.5),
    ],
)
def test_mistakes(mistake):
    with pytest.raises(gw.Error):
        mistake()
