"""Stages over the same rows become one step, however the model spells them."""

import pytest

from glasswork.graph.broadcasting import along
from glasswork.graph.norms import layer_norm, rms_norm
from glasswork.graph.pooling import average_pool
from glasswork.graph.products import matmul
from glasswork.graph.reductions import log_softmax, mean, restore, softmax
from glasswork.graph.windows import Sweep
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, symbol
from glasswork.ir.node import elementwise
from glasswork.ir.op import Op
from glasswork.program.slots import Home
from tests.support.compiled import checked, compile_for, given, graph_of, learned

N = symbol("n", 1)
SIZES = {"n": 19}
ASSUME = Assumptions(SIZES)
SCALE, SHIFT = learned("scale", 48), learned("shift", 48)

each_length = pytest.mark.parametrize("length", [40, N], ids=str)


def across(kind, x):
    return restore(ops.reduce(x, kind, [x.rank - 1]), [x.rank - 1], x.shape)


def average(x):
    return restore(mean(x, [2]), [2], x.shape)


def spelled_softmax(x):
    powers = ops.exp(x - across(Op.MAX, x))
    return powers / across(Op.ADD, powers)


def spelled_layer_norm(x):
    centred = x - average(x)
    y = centred / ops.sqrt(average(elementwise(Op.POW, centred, 2)) + 1e-5)
    return y * along(SCALE, 2, x.shape, ASSUME) + along(SHIFT, 2, x.shape, ASSUME)


ROW_WISE = {
    "softmax": lambda x: softmax(x, [2]),
    "softmax over a middle axis": lambda x: softmax(x, [1]),
    "spelled softmax": spelled_softmax,
    "log softmax": lambda x: log_softmax(x, [2]),
    "layer norm": lambda x: layer_norm(x, SCALE, SHIFT, [2], 1e-5, ASSUME),
    "layer norm of a sum": lambda x: layer_norm(x + given("z", *x.shape), SCALE, SHIFT, [2], 1e-5, ASSUME),
    "spelled layer norm": spelled_layer_norm,
    "layer norm by moments": lambda x: (x - average(x)) / ops.sqrt(average(x * x) - average(x) * average(x)),
    "RMS norm": lambda x: rms_norm(x, SCALE, [2], 1e-5, ASSUME),
}


def attention(length, normalise):
    """As exporters write it: the heads are views of the projections, and are merged again afterwards."""
    heads = [ops.reshape(given(name, 2, length, 48), (2, length, 3, 16)) for name in "qkv"]
    q, k, v = map(ops.permute, heads, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    scores = matmul(q, k, ASSUME) * 0.25
    mask = ops.expand(ops.reshape(given("mask", 2, length), (2, 1, 1, length)), scores.shape)
    mixed = matmul(normalise(scores + mask), v, ASSUME)
    return graph_of(y=ops.reshape(ops.permute(mixed, [0, 2, 1, 3]), (2, length, 48)))


@each_length
@pytest.mark.parametrize("name", ROW_WISE)
def test_a_layer_that_works_row_by_row_is_one_step(name, length):
    assert len(checked(graph_of(y=ROW_WISE[name](given("x", 2, length, 48))), sizes=SIZES).steps) == 1


@each_length
@pytest.mark.parametrize("normalise", [lambda x: softmax(x, [3]), spelled_softmax], ids=["whole", "spelled"])
def test_attention_is_one_step(length, normalise):
    assert len(checked(attention(length, normalise), sizes=SIZES).steps) == 1


def test_the_memory_of_attention_does_not_grow_with_the_square_of_the_length():
    program = compile_for(attention(N, spelled_softmax))
    dims = [*(step.scratch for step in program.steps), *(x.nbytes for x in program.main.slots(Home.ARENA))]
    short, long = (sum(evaluate(dim, {"n": n}) for dim in dims) for n in (1024, 8192))
    assert long <= 8 * short


def test_with_grouping_off_a_softmax_is_several_steps():
    graph = graph_of(y=softmax(given("x", 9, 48), [1]))
    assert len(checked(graph, choices=Choices(disabled=["group"])).steps) > 2


def test_a_value_that_is_wanted_elsewhere_is_still_stored_whole():
    powers = ops.exp(given("x", 9, 48))
    program = checked(graph_of(y=powers / across(Op.ADD, powers), other=ops.flip(powers, [0])))
    assert [slot.nbytes >= 9 * 48 * 4 for slot in program.main.slots(Home.ARENA)] == [True]


def test_a_reduction_is_not_repeated_for_readers_in_other_rows():
    x = given("x", 300, 300)
    program = checked(graph_of(y=x - ops.permute(across(Op.ADD, x), [1, 0]) + across(Op.MAX, x)))
    assert sum(step.flops for step in program.steps) < 10 * x.size


def test_the_padding_under_a_pool_far_wider_than_its_image_is_not_stored():
    pooled = average_pool(given("x", 1, 64, 7, 7), [Sweep(1280, 1280)] * 2, ASSUME, ceil=True)
    assert checked(graph_of(y=pooled)).main.slots(Home.ARENA) == []
