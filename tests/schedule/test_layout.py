"""Convolutions keep their channels last from layer to layer, and any other layout is as right."""

import itertools

import pytest

from glasswork.errors import TacticsError
from glasswork.graph.activations import relu
from glasswork.graph.convolution import convolve
from glasswork.graph.pooling import global_pool, max_pool
from glasswork.graph.windows import Sweep
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import stride
from glasswork.ir.op import Op
from tests.support.compiled import checked, compile_for, given, graph_of, learned, schedule_for

CHANNELS = 48  # no other axis has this extent
ASSUME = Assumptions()


def convolution(name, x, taps, groups=1):
    weights = learned(name, CHANNELS, x.shape[1] // groups, taps, taps)
    sweeps = [Sweep(taps, before=taps // 2, after=taps // 2)] * 2
    return convolve(x, weights, learned(f"{name}.bias", CHANNELS), sweeps, groups, ASSUME)


def network():
    layers = {"first": relu(convolution("first", given("x", 1, 3, 14, 14), 1))}
    layers["second"] = relu(convolution("second", layers["first"], 3))
    layers["depthwise"] = relu(convolution("depthwise", layers["second"], 3, CHANNELS))
    layers["third"] = relu(convolution("third", layers["depthwise"], 1))
    layers["pool"] = max_pool(layers["third"], [Sweep(2, 2)] * 2, ASSUME)
    layers["fourth"] = convolution("fourth", layers["pool"], 1) + layers["pool"]
    return graph_of(layers, y=global_pool(layers["fourth"], average=True))


def test_a_chain_of_convolutions_has_no_step_that_only_copies():
    graph = network()
    checked(graph)
    for step in schedule_for(graph, choices=Choices(disabled=["winograd"])).plan.steps:
        assert any(stage.reduction for stage in step.kernel.stages), step.layers


def test_every_layer_of_the_chain_stores_its_channels_side_by_side():
    steps = schedule_for(network(), choices=Choices(disabled=["group", "winograd"])).plan.steps
    found = [(step, stage) for step in steps for stage in step.kernel.stages if stage.reduction]
    assert len(found) >= 6
    for step, stage in found:
        (innermost,) = (x for x in (*step.kernel.shared, *stage.axes) if stride(stage.index, x) == 1)
        assert innermost.extent % CHANNELS == 0, step.layers


def stored_between_two_steps():
    middle = ops.exp(given("x", 3, 4, 512))  # Rows of this length get padding.
    return graph_of({"middle": middle}, a=middle + 1, b=ops.reduce(middle, Op.ADD, [1]))


def test_every_order_of_axes_is_followed_and_gives_the_same_result():
    codes = set()
    for order in itertools.permutations(range(3)):
        choices = Choices({"middle": {"layout": list(order)}})
        codes.add(tuple(checked(stored_between_two_steps(), choices=choices).kernels))
        assert choices.stale() == []
    assert len(codes) == 6


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 1], [1, 2, 3]], ids=str)
def test_an_order_of_other_axes_is_stale(order):
    choices = Choices({"middle": {"layout": order}})
    checked(stored_between_two_steps(), choices=choices)
    assert choices.stale() == [f"middle: layout: {order} is not an order of the value's 3 axes"]


@pytest.mark.parametrize("order", ["nhwc", [0, 1, "2"], [False, True, 2], None], ids=str)
def test_a_malformed_order_is_an_error(order):
    with pytest.raises(TacticsError, match="layer 'middle', choice 'layout': expected a list of axis"):
        compile_for(stored_between_two_steps(), choices=Choices({"middle": {"layout": order}}))
