"""The reference's other primitives against plain NumPy and plain loops."""

import numpy as np
import pytest

from glasswork.errors import BoundsError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import symbol
from glasswork.ir.node import constant
from glasswork.ir.op import Op
from glasswork.reference import interpret

N = symbol("n")
X = ops.input_("x", DType.i32, (2, N, 5))
DATA = np.random.default_rng(0).integers(-9, 9, (2, 7, 5), np.int32)


def run(node, data=DATA):
    return interpret(Graph((), {"y": node}, {node: ("last",)}), {"x": data}, {"n": 7})["y"]


@pytest.mark.parametrize(
    ("node", "want"),
    [
        (ops.iota(N + 1) * ops.index(2 * N), np.arange(8) * 14),
        (ops.reshape(X, (5 * N, 2)), DATA.reshape(35, 2)),
        (ops.permute(X, (2, 0, 1)), np.moveaxis(DATA, 2, 0)),
        (ops.expand(ops.slice_(X, (1, 0, 0), (1, N, 5)), (N, N, 5)), np.repeat(DATA[1:], 7, 0)),
        (ops.slice_(X, (0, 1, 1), (2, N // 2, 2), (1, 2, 3)), DATA[:, 1::2, 1::3]),
        (ops.slice_(X, (0, N, 0), (2, 0, 5)), DATA[:, 7:]),
        (ops.flip(X, (0, 2)), DATA[::-1, :, ::-1]),
        (ops.pad(X, [(0, 0), (N, 1), (0, 2)], 3), np.pad(DATA, [(0, 0), (7, 1), (0, 2)], constant_values=3)),
        (ops.concat([X, -X], 1), np.hstack([DATA, -DATA])),
        (ops.gather(X, [constant([[6, -7]])], 1), DATA[:, None, [6, 0]]),
        (
            ops.gather(X, [constant([1, 2]), constant([-1, 0])], 1),
            np.stack([DATA[:, 1, 4], DATA[:, 2, 0]], 1),
        ),
        (ops.reduce(X, Op.ADD, (0, 2)), DATA.sum((0, 2), np.int32)),
        (ops.reduce(X, Op.MUL, (2,)), DATA.prod(2, np.int32)),
        (ops.reduce(X < 8, Op.MIN, (1,)), (DATA < 8).all(1)),
        (ops.scan(X, Op.ADD, 1), DATA.cumsum(1, np.int32)),
        (ops.scan(X, Op.MAX, 0), np.stack([DATA[0], DATA.max(0)])),
        (ops.contract(X, X, "bmk,bnk->bnm"), DATA @ DATA.swapaxes(1, 2)),
        (ops.contract(X, constant(2, DType.i32), "abc,->b"), 2 * DATA.sum((0, 2), np.int32)),
        (ops.select(X < 0, 0, X), DATA.clip(0)),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_a_primitive(node, want):
    np.testing.assert_array_equal(run(node), want, strict=True)


def test_windows():
    got = run(ops.window(X, axes=(2, 1), sizes=(2, 3), strides=(3, 2), dilations=(1, 2)))
    assert got.shape == (2, 2, 2, 2, 3)
    for b, row, column, i, j in np.ndindex(got.shape):
        assert got[b, row, column, i, j] == DATA[b, 2 * row + 2 * j, 3 * column + i]


@pytest.mark.parametrize(
    ("kind", "dtype", "want"),
    [(Op.ADD, DType.f32, 0), (Op.MUL, DType.u8, 1), (Op.MAX, DType.bf16, -np.inf), (Op.MIN, DType.i8, 127)],
)
def test_reducing_nothing(kind, dtype, want):
    assert run(ops.reduce(constant([], dtype), kind, (0,))) == want


def test_sums_of_halves_are_rounded_once():
    ones = constant(np.ones(3000), DType.f16)
    assert run(ops.reduce(ones, Op.ADD, (0,))) == run(ops.contract(ones, ones, "k,k->")) == 3000
    assert run(ops.scan(ones, Op.ADD, 0))[-1] == 3000


@pytest.mark.parametrize("index", [7, -8])
def test_an_index_out_of_range_names_its_layer(index):
    with pytest.raises(BoundsError, match=f"layer 'last': index {index} is out of range for a table of 7"):
        run(ops.gather(X, [constant([0, index])], 1))


def test_results_belong_to_the_caller():
    results = interpret(Graph((X,), {"a": X, "b": X}), {"x": DATA}, {"n": 7})
    assert not np.shares_memory(results["a"], DATA)
    assert not np.shares_memory(results["a"], results["b"])
