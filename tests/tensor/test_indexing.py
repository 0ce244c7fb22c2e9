import numpy as np
import pytest

import glasswork as gw
from tests.support.tensors import random_shape, same, sample


def random_key(rng, shape):
    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-6, 7))

    items, picks = [], int(rng.integers(1, 4))
    for n in shape[: rng.integers(len(shape) + 1)]:
        choices = [
            int(rng.integers(-n, n)),
            slice(bound(), bound(), [None, 2, -1, -2, 3][rng.integers(5)]),
            slice(bound(), None),
            rng.integers(-n, n, [(picks,), (2, 1), ()][rng.integers(3)]),
            np.arange(n) == rng.integers(n),
        ]
        items.append(choices[rng.integers(len(choices))])
    for extra in (None, True):
        if rng.random() < 0.2:
            items.insert(rng.integers(len(items) + 1), extra)
    if sum(x is not None and x is not True for x in items) == len(shape) and rng.random() < 0.3:
        items.insert(rng.integers(len(items) + 1), ...)
    return tuple(items)


def check_random_keys(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        array = sample(rng, random_shape(rng, least_rank=1))
        key = random_key(rng, array.shape)
        ours = tuple(gw.asarray(k) if isinstance(k, np.ndarray) and rng.random() < 0.5 else k for k in key)
        x = gw.asarray(array)
        picked, want = x[ours], np.array(array[key])
        new = sample(rng, want.shape[rng.integers(want.ndim + 1) :])
        x[ours] = array[key] = new
        same(gw.realize(picked, x), (want, array))


def test_random_keys_read_and_write_as_in_numpy():
    with gw.options(device="reference"):
        check_random_keys(0, 1500)


@pytest.mark.parametrize("count", [25, pytest.param(400, marks=pytest.mark.slow)])
def test_random_keys_compiled(count):
    check_random_keys(count, count)


def test_masks(device):
    array = sample(np.random.default_rng(0), (3, 4, 2))
    x, mask = gw.asarray(array), array[..., 0] > 0
    same(x[gw.asarray(mask)], array[mask])
    x[x[..., 0] > 0] = array[mask] = [5, 6]
    x[x < 0] = array[array < 0] = np.arange((array < 0).sum())
    same(x, array)


def test_an_assignment_changes_nothing_that_was_read_before(device):
    source = np.arange(4.0)
    for read in (
        lambda x: x.numpy(),
        np.from_dlpack,
        lambda x: x[:],
        lambda x: x[::-1][::-1],
        lambda x: x * 1,
    ):
        x = gw.realize(gw.asarray(source) + 0)
        earlier = read(x)
        x[1] = 9
        assert x.tolist() == [0, 9, 2, 3]
        assert earlier.tolist() == [0, 1, 2, 3]
    shared = gw.asarray(source, copy=False)
    shared[0] = 7
    assert (shared.tolist()[0], source[0]) == (7, 0)


def test_a_loop_over_places_makes_few_plans_and_updates_in_place(plans):
    x, homes = gw.realize(gw.zeros((200, 8))), set()
    for i in range(200):
        x[i] = i
        assert float(x[i, 3]) == i
        homes.add(x.held.array.ctypes.data)
    assert len(plans) == 3  # the zeros, the first pass, and all others
    assert len(homes) == 1
    same(x[:, 0], np.arange(200, dtype=np.float32))


@pytest.mark.parametrize(
    "key", [2, (0, -4), (0, 0, 0), (..., ...), 0.5, "a", np.ones(3, bool), gw.ones(1)], ids=repr
)
def test_a_bad_key_is_an_index_error(key):
    with pytest.raises(IndexError) as caught:
        gw.ones((2, 3))[key]
    assert isinstance(caught.value, gw.Error)


def test_an_index_in_the_data_is_checked_and_its_line_named(device):
    picked = gw.arange(3)[gw.asarray([1, 3])]
    with pytest.raises(IndexError, match=r"test_indexing.py:\d+.*index 3 is out of range"):
        picked.numpy()


def test_a_value_that_does_not_fit():
    with pytest.raises(ValueError, match=r"shape \(2,\) to elements of shape \(3,\)"):
        gw.ones((2, 3))[0] = [1, 2]
