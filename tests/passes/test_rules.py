"""What the rules keep over many values and graphs. Each rule's own examples are in tests/filetests/rules."""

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

SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.1, -3.0, 1e-40, 1e-20, 1e20, 3e38]


def f32(value):
    return constant(value, DType.f32)


def power(x, exponent):
    return make(Op.POW, x, constant(exponent, x.dtype))


def graph_of(node):
    return Graph(tuple(x for x in walk([node]) if x.op is Op.INPUT), {"y": node})


def simplified(node):
    return simplify(graph_of(node), Choices()).outputs["y"]


def value(node, **parameters):
    return interpret(graph_of(node), parameters)["y"]


@pytest.mark.parametrize(
    "node",
    [
        ops.gather(f32([1, 2]), [ops.index(2)], 0),
        ops.pad(f32([1, 2]), [(0, FOLD_LIMIT)]),
        ops.slice_(f32([1, 2]), [symbol("n", 2) % 2], [1]),
    ],
    ids=["out of bounds", "too large", "symbolic"],
)
def test_constants_that_cannot_be_folded_stay(node):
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
