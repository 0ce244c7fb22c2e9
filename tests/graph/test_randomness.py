"""The generator against its published answers, and the distributions against their formulas."""

import math

import numpy as np
import pytest

from glasswork.errors import DTypeError, InputError
from glasswork.graph import randomness
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import symbol
from glasswork.ir.node import constant
from glasswork.reference import interpret
from tests.support.compiled import run_graph

KEY = ops.input_("key", DType.u32, (2,))
COUNT = 100_000


def run(node, key=(1, 2)):
    return interpret(Graph((KEY,), {"y": node}), {"key": np.uint32(key)})["y"]


def assert_uniform(shares):
    """Kolmogorov's test, which a true sample fails about once in a thousand."""
    assert abs(np.sort(shares) - np.linspace(0, 1, shares.size)).max() < 1.95 / math.sqrt(shares.size)


@pytest.mark.parametrize(
    ("counter", "key", "want"),
    [  # Random123's known answers for threefry2x32 in 13 rounds
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
def test_known_answers(counter, key, want):
    words = randomness.threefry(KEY, *(constant(word, DType.u32) for word in counter))
    assert tuple(run(word, key) for word in words) == want


@pytest.mark.parametrize("dtype", [DType.bf16, DType.f16, DType.f32, DType.f64])
def test_uniform(dtype):
    values = run(randomness.uniform(KEY, (COUNT,), dtype))
    assert values.dtype == dtype.numpy
    assert 0 <= values.min() < values.max() < 1
    assert_uniform(values.astype(np.float64)[: 2000 if dtype.is_half else None])


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64])
def test_normal(dtype):
    values = run(randomness.normal(KEY, (COUNT,), dtype))
    assert_uniform(np.array([(1 + math.erf(x / math.sqrt(2))) / 2 for x in values.tolist()]))


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(-3, 4, DType.i64), (-128, 128, DType.i8), (2**64 - 5, 2**64, DType.u64)]
)
def test_integers(low, high, dtype):
    values, counts = np.unique(run(randomness.integers(KEY, (COUNT,), low, high, dtype)), return_counts=True)
    assert values.tolist() == list(range(low, high))
    assert abs(counts - counts.mean()).max() < 5 * math.sqrt(counts.mean())


def test_integers_of_a_whole_type():
    assert_uniform(run(randomness.integers(KEY, (COUNT,), -(2**63), 2**63, DType.i64)) / 2.0**64 + 0.5)


def test_bad_requests():
    with pytest.raises(InputError, match="got 0 up to 257"):
        randomness.integers(KEY, (), 0, 257, DType.u8)
    with pytest.raises(DTypeError, match="but got int32"):
        randomness.uniform(KEY, (), DType.i32)


def test_folded_keys_give_unrelated_draws():
    keys = [KEY, *(randomness.fold_in(KEY, constant(n)) for n in (0, 1, -1, 2**32))]
    draws = [run(randomness.uniform(key, (COUNT,), DType.f32)) for key in keys]
    assert abs(np.corrcoef(draws) - np.eye(len(keys))).max() < 5 / math.sqrt(COUNT)


def test_compiled_draws_are_the_same_at_any_shape():
    key = randomness.fold_in(KEY, ops.index(symbol("step", 0)))
    graph = Graph((KEY,), {"y": randomness.uniform(key, (symbol("n"), 37), DType.f32)})
    got = run_graph(graph, {"key": np.uint32([1, 2])}, sizes={"n": 5, "step": 3})["y"]
    want = run(randomness.uniform(randomness.fold_in(KEY, constant(3)), (5 * 37,), DType.f32))
    np.testing.assert_array_equal(got.ravel(), want)
