"""The reference's other primitives against plain NumPy and plain loops."""

import numpy as np
import pytest

from glasswork.errors import BoundsError, DTypeError, ShapeError, UnsupportedError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import symbol
from glasswork.ir.node import constant
from glasswork.ir.op import Op
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import format_graph
from glasswork.ir.types import Type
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


def test_sorting_is_stable_both_ways():
    x = constant([0.0, np.nan, 2, -0.0, -np.inf, 2, np.nan, np.inf], DType.bf16)
    assert run(ops.argsort(x, 0)).tolist() == [4, 0, 3, 2, 5, 7, 1, 6]
    assert run(ops.argsort(x, 0, descending=True)).tolist() == [1, 6, 7, 2, 5, 0, 3, 4]


@pytest.mark.parametrize(
    ("kind", "combine"),
    [(Op.ADD, np.add), (Op.MUL, np.multiply), (Op.MAX, np.maximum), (Op.UPDATE, lambda old, new: new)],
)
def test_a_scatter_applies_its_updates_in_order(kind, combine):
    rows, columns = np.array([[6, -1], [0, 6]]), np.array([[2, -3], [4, 2]])
    updates = np.arange(-3, 5, dtype=np.int32).reshape(2, 2, 2)
    want = DATA.copy()
    for i in np.ndindex(2, 2):
        want[:, rows[i], columns[i]] = combine(want[:, rows[i], columns[i]], updates[:, *i])
    got = run(ops.scatter(X, constant(updates), [constant(rows), constant(columns)], 1, kind))
    np.testing.assert_array_equal(got, want, strict=True)


def test_a_scatter_rounds_at_each_step_and_checks_its_indices():
    table, ones = constant([2048], DType.f16), constant([1, 1], DType.f16)
    assert run(ops.scatter(table, ones, [constant([0, -1])], 0, Op.ADD)) == 2048
    with pytest.raises(BoundsError, match="index 1 is out of range for a table of 1"):
        run(ops.scatter(table, ones, [constant([0, 1])], 0, Op.ADD))


def test_an_update_at_a_symbolic_position():
    part, want = constant(np.ones((1, 2, 5), np.int32)), DATA.copy()
    want[1, 3:5] = 1
    np.testing.assert_array_equal(run(ops.update(X, part, (1, N // 2, 0))), want)
    with pytest.raises(BoundsError, match="does not fit"):
        run(ops.update(X, part, (1, 6, 0)))


def test_a_custom_function_is_found_by_name_and_checked():
    graph = Graph((X,), {"y": ops.custom("f", [X, -X], Type(DType.i32, (N, 5)))})

    def call(**functions):
        return interpret(graph, {"x": DATA}, {"n": 7}, functions)["y"]

    np.testing.assert_array_equal(call(f=lambda a, b: a[0] + b[1]), DATA[0] - DATA[1])
    with pytest.raises(ShapeError, match=r"'f' must give the shape \(7, 5\), but gave \(2, 7, 5\)"):
        call(f=np.add)
    with pytest.raises(DTypeError, match="'f' must give int32, but gave bool"):
        call(f=np.less)
    with pytest.raises(UnsupportedError, match="'f', but none has that name"):
        call(g=np.add)


def test_custom_steps_and_marks_read_back_from_text():
    order = ops.argsort(ops.stop_gradient(ops.mark(X, "m")), 1, descending=True)
    y = ops.custom("f", [order], Type(DType.f32, (N,)))
    assert parse_graph(format_graph(Graph((X,), {"y": y})), "text").outputs["y"] is y
