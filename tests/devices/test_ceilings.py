"""A ceiling is work over time, so the loops must do all the work that is counted."""

import numpy as np

from glasswork.devices.cpu.ceilings import multiply_add_loop, read_loop
from glasswork.devices.cpu.targets import find_target

TARGET = find_target("native")
LANES = TARGET.vector_bytes // 4


def test_every_lane_of_every_chain_is_multiplied_on_every_step():
    first = np.arange(12 * LANES, dtype=np.float32).reshape(12, LANES)
    sums = first.copy()
    multiply_add_loop(TARGET, 12)(sums, np.full(LANES, 2, np.float32), 5)
    np.testing.assert_array_equal(sums, first * 3**5)


def test_every_element_is_read_once():
    data = np.random.default_rng(0).integers(1, 100, (4, 37, LANES)).astype(np.float32)
    sums = np.zeros((4, LANES), np.float32)
    read_loop(TARGET, 4)(sums, data, 37)
    np.testing.assert_array_equal(sums, data.sum(axis=1))
