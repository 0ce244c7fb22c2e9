import itertools
import random

import pytest

from glasswork.execute.arena import plan_arena
from glasswork.support.memory import ALIGNMENT


@pytest.mark.parametrize("seed", range(50))
def test_buffers_that_are_alive_together_never_overlap(seed):
    rng = random.Random(seed)
    sizes = {k: rng.choice([0, 1, 63, 64, 65, rng.randrange(5000)]) for k in range(40)}
    uses = [[*rng.choices(range(max(0, k - 8), k + 1), k=rng.randint(0, 3)), k] for k in sizes]
    offsets, total = plan_arena(uses, sizes)
    assert all(offsets[k] % ALIGNMENT == 0 and 0 <= offsets[k] <= total - sizes[k] for k in sizes)
    for step in range(len(uses)):
        alive = set().union(*uses[: step + 1]) & set().union(*uses[step:])
        spans = sorted((offsets[k], offsets[k] + sizes[k]) for k in alive if sizes[k])
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))


def test_a_chain_of_any_length_needs_two_buffers():
    assert plan_arena([[k, k + 1] for k in range(100)], dict.fromkeys(range(101), 1024))[1] == 2048


def test_neighbouring_gaps_are_reused_as_one():
    sizes = {"a": 128, "b": 128, "kept": 64, "large": 256}
    assert plan_arena([["a", "b", "kept"], ["kept", "large"]], sizes)[1] == 320


def test_no_buffers_need_no_memory():
    assert plan_arena([[], []], {}) == ({}, 0)
