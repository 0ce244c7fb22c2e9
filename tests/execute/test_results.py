"""A large result's memory is used again, but never while anything can still see it."""

import gc
import weakref

import numpy as np
import pytest

import glasswork as gw
from glasswork.execute import results
from glasswork.execute.results import fresh_array
from glasswork.support.memory import address

F32 = np.dtype(np.float32)
SHAPE = (9 << 10, 1 << 10)  # 36 MiB


@pytest.fixture(autouse=True)
def no_spare_blocks():
    gc.collect()
    results._spare.clear()


def block_of(result):
    return weakref.ref(result.base.base.block)


def test_a_block_is_used_again_only_when_its_last_view_has_gone():
    first = fresh_array(SHAPE, F32)
    first[:] = 1
    block, view = block_of(first), memoryview(first[5:7].T)
    del first
    second = fresh_array(SHAPE, F32)
    second[:] = 2
    assert address(second) != address(block())
    assert np.all(np.asarray(view) == 1)
    del view
    assert address(fresh_array(SHAPE, F32)) == address(block())


def test_the_two_results_of_a_call_each_find_their_own_block():
    shapes = SHAPE, (2, *SHAPE)
    blocks = [block_of(x) for x in [fresh_array(shape, F32) for shape in shapes]]
    again = [fresh_array(shape, F32) for shape in shapes]
    assert list(map(address, again)) == [address(block()) for block in blocks]


def test_blocks_that_do_not_fit_are_freed():
    block = block_of(fresh_array((3, *SHAPE), F32))
    assert block() is not None
    fresh_array((5, *SHAPE), F32)
    assert block() is None


def test_a_loop_that_keeps_some_results_finds_them_unchanged():
    x, step = gw.asarray(np.zeros(SHAPE, F32)), gw.jit(lambda x: x + 1)
    kept = {}
    for count in range(1, 8):
        x = step(x)
        if count % 3 == 0:
            kept[count] = np.asarray(x)
    assert all(np.all(result == count) for count, result in kept.items())
    assert np.all(np.asarray(x) == 7)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
def test_a_view_that_dlpack_gave_out_outlives_its_tensor():
    step = gw.jit(lambda x, k: x + k)
    x = gw.asarray(np.zeros(SHAPE, F32))
    shared = np.from_dlpack(step(x, gw.asarray(1.0)), copy=False)
    for _ in range(2):
        gw.realize(step(x, gw.asarray(2.0)))
    assert np.all(shared == 1)
