"""Which values are stored, which are computed where they are used, and which are made at load."""

import numpy as np
import pytest

from glasswork.graph.activations import gelu, relu, sigmoid
from glasswork.graph.broadcasting import positions
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import evaluate, symbol
from glasswork.ir.op import Op
from glasswork.program.slots import Home
from tests.support.compiled import checked, given, graph_of, learned, run_graph, schedule_for

X = given("x", 24, 32)


def rows_of(vector, shape):
    return ops.expand(ops.reshape(vector, (1,) * (len(shape) - 1) + vector.shape), shape)


def product(x, weights):
    return ops.contract(x, weights, "mk,kn->mn")


def dense(activation):
    layers = {"matmul": product(X, learned("w", 32, 32))}
    layers["bias"] = layers["matmul"] + rows_of(learned("b", 32), X.shape)
    layers["activation"] = activation(layers["bias"])
    return graph_of(layers, residual=layers["activation"] + X)


def count(op, graph):
    """How many times the kernels of a run spell out the primitive."""
    stages = [stage for step in schedule_for(graph).plan.steps for stage in step.kernel.stages]
    return sum(node.op is op for stage in stages for node in stage.nodes)


@pytest.mark.parametrize("activation", [relu, gelu, sigmoid])
def test_a_matmul_with_bias_activation_and_residual_is_one_step(activation):
    (step,) = checked(dense(activation)).steps
    assert step.layers[0] == "matmul"
    assert set(step.layers) == {"matmul", "bias", "activation", "residual"}
    assert Home.ARENA not in {slot.home for slot in step.slots}


def test_with_fusion_off_each_layer_is_a_step():
    program = checked(dense(relu), choices=Choices(disabled=["inline", "recompute", "group"]))
    assert [step.layers for step in program.steps] == [("matmul",), ("bias",), ("activation",), ("residual",)]


def test_views_are_never_stored():
    view = ops.flip(ops.slice_(ops.permute(ops.reshape(X, (4, 6, 32)), [2, 0, 1]), [1, 0, 2], [9, 4, 3]), [1])
    assert len(checked(graph_of(y=ops.reduce(ops.exp(view), Op.ADD, [0]))).steps) == 1


def test_a_costly_value_is_computed_once_however_it_is_read():
    powers, small = ops.exp(X), ops.exp(given("v", 32))
    assert count(Op.EXP, graph_of(a=powers + 1, b=powers * 3)) == 1
    program = checked(graph_of(y=X * rows_of(small, X.shape)), choices=Choices(disabled=["group"]))
    assert [step.type.shape for step in program.steps] == [(32,), X.shape]


@pytest.mark.parametrize("kind", ["padding", "causal"])
def test_a_broadcast_mask_is_recomputed_by_each_reader_and_never_stored(kind):
    n = symbol("n", 1)
    shape = (3, n, n)
    if kind == "padding":
        keep = ops.not_equal(rows_of(given("mask", n, dtype=DType.i64), shape), 0)
    else:
        keep = positions(shape, 2) <= positions(shape, 1)
    mask = (1 - ops.cast(keep, DType.f32)) * -8
    program = checked(graph_of(a=given("p", *shape) + mask, b=given("q", *shape) + mask), sizes={"n": 21})
    assert [step.layers[0] for step in program.steps if step.type.shape == shape] == ["a", "b"]
    # What depends on the row of keys alone may be stored, before it is repeated.
    assert all(evaluate(x.nbytes, {"n": 99}) <= 8 * 99 for x in program.main.slots(Home.ARENA, Home.PREPARED))


def test_work_on_weights_alone_happens_at_load():
    scale = rows_of(1 / ops.sqrt(ops.exp(learned("variance", 40))), (32, 40))
    merged = product(learned("down", 32, 4), learned("up", 4, 40)) + ops.permute(learned("w", 40, 32), [1, 0])
    graph = graph_of(y=product(X, merged * scale))
    program = checked(graph)
    assert len(program.steps) == 1
    assert program.main.slots(Home.WEIGHT) == []
    assert count(Op.EXP, graph) == count(Op.SQRT, graph) == 0


def test_a_rounding_cast_survives_fusion():
    x = np.linspace(1, 2, 24 * 32, dtype=np.float32).reshape(X.shape)
    graph = graph_of(y=ops.cast(ops.cast(X * 3, DType.f16), DType.f32) - X)
    np.testing.assert_array_equal(run_graph(graph, {"x": x})["y"], (x * 3).astype(np.float16) - x)


@pytest.mark.parametrize(
    "diamond",
    [
        lambda x: ops.maximum(x, 0) * 0.5 + x * 0.5,
        lambda x: (x + ops.flip(x, [0])) * 0.5,
        lambda x: (ops.permute(x, [1, 0]) + x) * 0.5,
    ],
    ids=["elementwise", "flipped", "transposed"],
)
def test_sixty_stacked_diamonds_stay_small(diamond):
    """Written out as a tree, the result would have 2**60 leaves."""
    x = given("x", 12, 12)
    for _ in range(60):
        x = diamond(x)
    program = checked(graph_of(y=x))
    assert sum(listing.source.count("\n") for listing in program.listings.values()) < 60 * 500


@pytest.mark.parametrize("length", [3_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_chain_far_deeper_than_the_stack_compiles(length):
    x = given("x", 20, dtype=DType.u32)
    want = start = np.arange(20, dtype=np.uint32)
    for k in range(length // 2):
        x, want = x * 3 + k % 4, want * 3 + k % 4
    np.testing.assert_array_equal(run_graph(graph_of(y=x), {"x": start})["y"], want)
