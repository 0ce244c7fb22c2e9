"""The default tactics for a large GPU use it as its makers advise. Accesses are counted warp by warp."""

from math import prod

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.op import Op
from glasswork.kernel.backends import lower
from glasswork.kernel.loops import Barrier, Exchange, MemorySpace, each_statement
from glasswork.kernel.tactic import encode
from tests.support.compiled import given
from tests.support.gpu_graphs import attention, convolution, forced, matmul, simulated, softmax, steps_of
from tests.support.simulated import H100

WARP, SECTOR, BANKS = 32, 32, 32


class Traffic:
    """Of the first warp: the bytes that it uses and those that it moves, and its worst conflict of banks."""

    def __init__(self):
        self.used = self.moved = 0
        self.conflict = 1

    def __call__(self, temporary, starts, on):
        starts, on = starts[:WARP], on[:WARP]
        if not (temporary and temporary.memory is MemorySpace.SHARED):
            self.used += 4 * len(np.unique(starts[on]))
            self.moved += SECTOR * len(np.unique(starts[on] // SECTOR))
            return
        lanes = starts.shape[1]
        is_dense = (np.diff(starts) == 4).all()
        # A warp's vectors are served 128 bytes at a time. Strided lanes are an access each.
        turns = zip(np.split(starts, lanes, 1 - is_dense), np.split(on, lanes, 1 - is_dense), strict=True)
        for places, active in turns:
            self.conflict = max(
                self.conflict, np.bincount(np.unique(places[active]) // 4 % BANKS).max(initial=0)
            )


def loops_of(step):
    return lower(step.kernel, step.tactic, H100.gpu)


@pytest.mark.parametrize(
    "node",
    [
        given("x", 64, 256) + 1,
        ops.permute(given("x", 128, 128), (1, 0)) + 1,
        softmax(given("x", 16, 512)),
        ops.reduce(given("x", 64, 256), Op.ADD, [0]),
        matmul(1, 256, 256),
    ],
    ids=["elementwise", "transpose", "softmax", "column sums", "matrix by vector"],
)
def test_streams_are_coalesced_and_free_of_conflicts(node):
    simulated(node, H100, watch=(traffic := Traffic()))
    assert traffic.used >= 0.9 * traffic.moved
    assert traffic.conflict == 1


def test_a_large_product_has_large_tiles_that_are_staged_well():
    (step,) = steps_of(matmul(4096, 4096, 4096, given), H100)
    (how,) = step.tactic.stages
    assert (how.share, how.prefetch, how.lanes * prod(how.tile.values())) == ((0, 1), True, 64)
    assert min(how.width("i0"), how.width("i1")) >= 64 and step.tactic.threads >= 128
    choices = forced(encode(step.tactic))
    simulated(matmul(128, 32, 128, given), H100, choices, watch=(traffic := Traffic()))
    assert not choices.stale()
    assert traffic.used >= 0.9 * traffic.moved
    assert traffic.conflict == 1


@pytest.mark.parametrize(
    "node",
    [
        matmul(128, 3072, 768),
        matmul(64, 65536, 64, given),
        matmul(1, 4096, 4096),
        convolution(7, 512, 512),
        ops.reduce(given("x", 1 << 24), Op.ADD, [0]),
        ops.reduce(given("x", 1 << 18, 64), Op.ADD, [0]),
    ],
    ids=["narrow matmul", "deep matmul", "matrix by vector", "small image", "sum of all", "column sums"],
)
def test_few_results_still_occupy_most_units(node):
    assert loops_of(steps_of(node, H100)[-1]).task.extent >= 0.7 * H100.cores


def test_a_short_row_is_reduced_within_a_warp():
    (step,) = steps_of(softmax(given("x", 8192, 512)), H100)
    kinds = [type(x) for x in each_statement(loops_of(step).body)]
    assert (kinds.count(Exchange), kinds.count(Barrier)) == (2 * 5, len(step.kernel.stages) - 1)


def test_attention_is_one_kernel_whose_scores_stay_on_the_chip():
    (step,) = steps_of(attention(12, 128, 64), H100)
    assert loops_of(step).scratch_bytes == 0
    assert [how.share for how in step.tactic.stages if how.share] == [(0, 1), (0, 1)]


def test_a_large_product_keeps_its_own_kernel_before_a_softmax():
    assert len(steps_of(softmax(matmul(2048, 2048, 2048, given)), H100)) == 2
