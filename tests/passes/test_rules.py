import random

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import symbol
from glasswork.ir.node import constant, make, walk
from glasswork.ir.op import Op
from glasswork.ir.verify import verify
from glasswork.passes.rules import FOLD_LIMIT, RULES, simplify
from glasswork.reference import interpret
from tests.support.random_graphs import assert_matches, random_case

N = symbol("n", 2)
X = ops.input_("x", DType.f32, (4, 6))
LONG = ops.input_("long", DType.f32, (3 * N,))
ROW = ops.input_("row", DType.f32, (1, 6, 1))
COLUMN = ops.input_("column", DType.f32, (4, 1, 1))
INTS = ops.input_("ints", DType.i32, (4, 6))
MASK = ops.input_("mask", DType.bool, (4, 6))
BATCH = ops.input_("batch", DType.f32, (N, 5, 4))
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.1, -3.0, 1e-40, 1e-20, 1e20, 3e38]


def f32(value):
    return constant(value, DType.f32)


def power(x, exponent):
    return make(Op.POW, x, constant(exponent, x.dtype))


def big(x):
    return ops.expand(x, (4, 6, N))


def batched(x):
    return ops.expand(ops.reshape(x, (1, *x.shape)), (N, *x.shape))


def below_top(x, shape):
    return x - ops.expand(ops.reshape(ops.reduce(x, Op.MAX, [1]), shape), x.shape)


def graph_of(node):
    return Graph(tuple(x for x in walk([node]) if x.op is Op.INPUT), {"y": node})


def simplified(node, *disabled):
    return simplify(graph_of(node), Choices(disabled=disabled)).outputs["y"]


def value(node, **parameters):
    return interpret(graph_of(node), parameters)["y"]


REWRITES = [
    ("drop_same_type", make(Op.RESHAPE, X, shape=(4, 6)), X),
    ("drop_same_type", ops.concat([X, ops.input_("empty", DType.f32, (0, 6))], 0), X),
    ("drop_same_order", make(Op.PERMUTE, X, order=(0, 1)), X),
    ("drop_whole_slice", make(Op.SLICE, X, starts=(0, 0), sizes=(4, 6), steps=(1, 1)), X),
    ("merge_reshapes", ops.reshape(ops.reshape(X, (24,)), (2, 12)), ops.reshape(X, (2, 12))),
    ("merge_permutes", ops.permute(ops.permute(BATCH, (1, 0, 2)), (0, 2, 1)), ops.permute(BATCH, (1, 2, 0))),
    ("merge_expands", big(ops.expand(ROW, (4, 6, 1))), big(ROW)),
    (
        "merge_slices",
        ops.slice_(ops.slice_(LONG, [2], [N], [3]), [1], [N // 2], [2]),
        ops.slice_(LONG, [5], [N // 2], [6]),
    ),
    ("fold_constants", X * ops.reduce(ops.sqrt(f32([4, 9])), Op.ADD, [0]), X * 5),
    ("view_of_uniform", ops.permute(big(f32([[[7]]])), (2, 0, 1)), ops.expand(f32([[[7]]]), (N, 4, 6))),
    ("uniform_to_scalar", X + ops.full((4, 6), f32(7)), X + 7),
    ("uniform_to_scalar", X + f32(np.full((4, 6), 7)), X + 7),
    ("sink_expand", ops.exp(big(ROW) * 2), big(ops.exp(ROW * 2))),
    (
        "sink_expand",
        big(ROW) - big(COLUMN),
        big(ops.expand(ROW, (4, 6, 1)) - ops.expand(COLUMN, (4, 6, 1))),
    ),
    (
        "unexpand_contraction",
        ops.contract(BATCH, batched(X), "bmk,bkn->bmn"),
        ops.contract(BATCH, X, "bmk,kn->bmn"),
    ),
    (
        "unexpand_contraction",
        ops.contract(batched(X), batched(X), "bmk,bnk->mn"),
        ops.contract(batched(X), X, "bmk,nk->mn"),
    ),
    ("multiply_out_power", power(X, 1), X),
    ("multiply_out_power", power(X, 2), X * X),
    ("multiply_out_power", power(X, 3), X * X * X),
    ("multiply_out_power", power(X, -1), 1 / X),
    ("multiply_by_one", make(Op.MUL, f32(1), X), X),
    ("divide_by_one", X / 1, X),
    ("add_zero", X + -0.0, X),
    ("add_zero", INTS + 0, INTS),
    ("subtract_zero", X - 0, X),
    ("double_negative", make(Op.NEG, -X), X),
    ("bound_exponent", ops.exp(below_top(X, (4, 1))), ops.exp(ops.minimum(below_top(X, (4, 1)), 0))),
    ("and_true", MASK & True, MASK),
    ("and_false", MASK & False, ops.expand(constant([[False]]), MASK.shape)),
    ("or_false", MASK | False, MASK),
    ("double_not", ~~MASK, MASK),
    ("select_on_constant", ops.select(constant(True), X, 3), X),
    ("select_on_constant", ops.select(constant(False), X, 3), ops.expand(f32([[3]]), (4, 6))),
    ("cast_round_trip", ops.cast(ops.cast(X, DType.f64), DType.f32), X),
    ("merge_bitcasts", ops.bitcast(ops.bitcast(X, DType.i32), DType.f32), X),
]


@pytest.mark.parametrize(("name", "before", "after"), REWRITES, ids=[each[0] for each in REWRITES])
def test_a_rule_fires_unless_it_is_disabled(name, before, after):
    assert simplified(before) is after
    assert simplified(before, name) is not after


def test_each_rule_has_its_own_name_and_an_example():
    assert sorted(rule.name for rule in RULES) == sorted({each[0] for each in REWRITES})


@pytest.mark.parametrize(
    "node",
    [
        X + 0,
        X - -0.0,
        X * 0,
        X / 3,
        X - X,
        1 / X,
        power(X, 0.5),
        power(X, -2),
        ops.exp(below_top(ops.input_("square", DType.f32, (4, 4)), (1, 4))),
        INTS & 1,
        ops.select(MASK, X, 0),
        X + ops.expand(f32([[0.0], [-0.0], [0.0], [0.0]]), (4, 6)),
        ops.cast(ops.cast(X, DType.f16), DType.f32),
        ops.contract(batched(X), X, "bmk,nk->bmn"),
        ops.gather(f32([1, 2]), [ops.index(2)], 0),
        ops.pad(f32([1, 2]), [(0, FOLD_LIMIT)]),
        ops.slice_(f32([1, 2]), [N % 2], [1]),
    ],
    ids=str,
)
def test_what_must_stay(node):
    assert simplified(node) is node


@pytest.mark.parametrize("dtype", list(DType))
def test_a_cast_there_and_back_goes_only_if_it_changes_nothing(dtype):
    ends = [0, 1, dtype.lowest, dtype.highest]
    extra = [*SPECIALS, 1 + 2**-7, 1 + 2**-10, 1 + 2**-23, 1 + 2**-52] if dtype.is_float else [ends[3] // 3]
    data = constant(ends + extra, dtype).array
    x = ops.input_("x", dtype, data.shape)
    for via in set(DType) - {dtype}:
        trip = ops.cast(ops.cast(x, via), dtype)
        assert (simplified(trip) is x) == (value(trip, x=data).tobytes() == data.tobytes()), via


@pytest.mark.parametrize("exponent", [-1, 1, 2, 3])
def test_powers_stay_within_an_ulp_and_keep_their_special_values(exponent):
    data = np.array([*SPECIALS, *np.random.default_rng(0).standard_normal(1000)], np.float32)
    node = power(ops.input_("x", DType.f32, data.shape), exponent)
    got, want = value(simplified(node), x=data), value(node, x=data)
    np.testing.assert_allclose(got, want, rtol=2**-23)
    np.testing.assert_array_equal(np.signbit(got[1:]), np.signbit(want[1:]))
    whole = np.arange(-128, 128, dtype=np.int8)
    node = power(ops.input_("x", DType.i8, whole.shape), exponent)
    np.testing.assert_array_equal(value(simplified(node), x=whole), value(node, x=whole))


@pytest.mark.parametrize(
    "seeds", [range(250), pytest.param(range(250, 3000), marks=pytest.mark.slow)], ids=str
)
def test_random_graphs_keep_their_values_and_layers(seeds):
    for seed in seeds:
        case = random_case(seed)
        disabled = random.Random(seed).sample([rule.name for rule in RULES], seed % 2 * 8)
        graph = simplify(case.graph, Choices(disabled=disabled))
        verify(graph)
        assert_matches(case, interpret(graph, case.parameters, case.sizes))
        assert set().union(*graph.layers.values()) >= set().union(*case.graph.layers.values())
        assert simplify(graph, Choices(disabled=disabled)).outputs == graph.outputs
