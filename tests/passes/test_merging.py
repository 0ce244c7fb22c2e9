"""Products of one input become one, with the same bits."""

import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.passes.merging import merge_products
from tests.support.compiled import (
    assert_close,
    assert_same_bits,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_program,
    schedule_for,
)

HEADS = 2


def dense(name, x, width, *, bias=True):
    y = ops.contract(x, learned(name, HEADS * width, x.shape[1]), "mk,nk->mn")
    y = y + ops.expand(learned(f"{name}.bias", 1, HEADS * width), y.shape) if bias else y
    return ops.permute(ops.reshape(y, (x.shape[0], HEADS, width)), (1, 0, 2))


def attention(x, name="", value=lambda v: v):
    layers = {f"{name}q": dense(f"{name}q", x, 16) * 0.25, f"{name}k": dense(f"{name}k", x, 16, bias=False)}
    layers[f"{name}v"] = value(dense(f"{name}v", x, 24))
    q, k, v = layers.values()
    y = ops.contract(softmax(ops.contract(q, k, "hqd,hkd->hqk"), [2]), v, "hqk,hkd->qhd")
    return layers | {f"{name}y": ops.reshape(y, (x.shape[0], HEADS * 24))}


def products(layers, choices=None):
    steps = schedule_for(graph_of(layers, out=layers["y"]), choices=choices).plan.steps
    return sorted(sorted(found) for step in steps if "y" not in (found := step.layers))


@pytest.mark.parametrize("length", [9, symbol("n")])
def test_two_layers_give_what_they_gave_apart(length):
    layers = attention(given("x", length, 20), "a.")
    layers |= attention(layers["a.y"], "b.")
    graph, sizes = graph_of(layers, out=layers["b.y"]), {"n": 21}
    parameters = parameters_for(graph, sizes)
    merged, apart = (compile_for(graph, choices=Choices(disabled=off)) for off in ([], ["merge"]))
    got = run_program(merged, graph, parameters, sizes)
    assert len(merged.steps) == len(apart.steps) - 4
    assert_close(got, graph, parameters, sizes)
    assert_same_bits(got, run_program(apart, graph, parameters, sizes))


def test_the_one_step_names_all_three_layers():
    assert products(attention(given("x", 9, 20))) == [["k", "q", "v"]]


def test_a_product_stays_apart_for_its_choice_its_epilogue_or_its_weights():
    x = given("x", 9, 20)
    assert products(attention(x), Choices({"k": {"merge": False}})) == [["k"], ["q", "v"]]
    assert products(attention(x, value=ops.exp)) == [["k", "q"], ["v"]]
    narrow = Choices({"q": {"weights": "float32"}}, defaults={"weights": "float16"})
    assert products(attention(x), narrow) == [["k", "v"], ["q"]]


def widths_after_merging(graph):
    """Of the products that read the input."""
    nodes = merge_products(graph, find_target("native"), Choices()).nodes
    return sorted(x.shape[-1] for x in nodes if x.op is Op.CONTRACT and x.inputs[0].op is Op.INPUT)


def test_no_product_is_done_again_for_an_output():
    layers = attention(given("x", 9, 20))
    assert widths_after_merging(graph_of(layers, y=layers["y"], k=layers["k"])) == [112]
    assert widths_after_merging(graph_of(layers, y=layers["y"], k=layers["k"].inputs[0])) == [32, 80]


def test_the_products_of_many_layers_are_not_all_held_at_once():
    x, y = given("x", 4, 4), ops.exp(given("y", 4, 4))
    for k in range(40):
        y = ops.contract(y, ops.contract(x, learned(f"w{k}", 4, 4), "mk,kn->mn"), "mk,kn->mn")
    widths = widths_after_merging(graph_of(out=y))
    assert sum(widths) == 40 * 4
    assert 4 < max(widths) < 10 * 4


def test_the_joined_weights_and_the_epilogue_belong_to_the_first_product():
    layers = attention(given("x", 9, 20))
    graph = merge_products(graph_of(layers, y=layers["y"]), find_target("native"), Choices())
    assert [graph.layer(x) for x in graph.nodes if x.op is Op.CONCAT] == ["q"] * 3


def test_no_product_of_codes_is_done_again_for_the_way_that_its_epilogue_ends():
    x = given("x", 8, 20)
    weights = (ops.cast(learned(name, 20, 8, dtype=DType.i8), DType.f32) for name in "qk")
    q, k = (ops.maximum(ops.contract(x, w, "mk,kn->mn"), 0) for w in weights)
    assert widths_after_merging(graph_of(y=ops.contract(q, ops.permute(k, (1, 0)), "mk,kn->mn"))) == [16]
