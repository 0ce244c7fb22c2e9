"""A ceiling is work over time, so the loops must do all the work that is counted."""

import numpy as np
import pytest

from glasswork.devices.cpu.ceilings import dot_loop, dot_types, multiply_add_loop, read_loop
from glasswork.devices.cpu.targets import find_target
from glasswork.ir.dtype import DType
from tests.support.compiled import RUNNABLE

TARGET = find_target("native")
LANES = TARGET.vector_bytes // 4


def test_every_lane_of_every_chain_is_multiplied_on_every_step():
    first = np.arange(12 * LANES, dtype=np.float32).reshape(12, LANES)
    sums = first.copy()
    multiply_add_loop(TARGET, 12)(sums, np.full(LANES, 2, np.float32), 5)
    np.testing.assert_array_equal(sums, first * 3**5)


@pytest.mark.parametrize("target", [*map(find_target, RUNNABLE)], ids=RUNNABLE)
def test_every_word_of_every_chain_is_multiplied_on_every_step(target):
    random, lanes = np.random.default_rng(0), target.vector_bytes // 4
    assert dot_types(target) or target.is_arm
    for dtype in [DType.i16] if target.favours_small_bytes else dot_types(target):
        want = random.integers(-(2**31), 2**31, (12, lanes), np.int32)
        sums, factor = want.copy(), random.integers(-99, 99, (lanes, 32 // dtype.bits), dtype.numpy)
        dot_loop(target, dtype, 12)(sums, factor, 3)
        for _ in range(3):
            words = want.view(np.uint8 if dtype.bits == 8 and not target.is_arm else dtype.numpy)
            want += (words.reshape(12, lanes, -1).astype(np.int32) * factor).sum(-1, np.int32)
        np.testing.assert_array_equal(sums, want)


@pytest.mark.parametrize("name", [x for x in RUNNABLE if find_target(x).favours_small_bytes])
def test_every_pair_of_bytes_is_multiplied_on_every_step(name):
    target, random = find_target(name), np.random.default_rng(0)
    want = random.integers(-(2**15), 2**15, (12, target.vector_bytes // 2), np.int16)
    sums, factor = want.copy(), random.integers(0, 16, (target.vector_bytes // 2, 2), np.int8)
    dot_loop(target, DType.i8, 12)(sums, factor, 3)
    for _ in range(3):
        want += (want.view(np.uint8).reshape(12, -1, 2) * factor).sum(-1, np.int16)
    np.testing.assert_array_equal(sums, want)


def test_every_element_is_read_once():
    data = np.random.default_rng(0).integers(1, 100, (4, 37, LANES)).astype(np.float32)
    sums = np.zeros((4, LANES), np.float32)
    read_loop(TARGET, 4)(sums, data, 37)
    np.testing.assert_array_equal(sums, data.sum(axis=1))
