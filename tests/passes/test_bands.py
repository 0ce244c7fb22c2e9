"""An inverted bottleneck in bands is one kernel, with the result and the layers that it had before."""

from dataclasses import replace

import numpy as np
import pytest

from glasswork.compiler.pipeline import schedule_graph
from glasswork.devices.cpu.targets import find_target
from glasswork.graph.convolution import Sweep, convolve
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.passes.bands import cut_into_bands
from glasswork.reference import interpret
from tests.support.compiled import (
    RUNNABLE,
    assert_close,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
)
from tests.support.guarded import run_guarded

SAME = Sweep(3, before=1, after=1)
TWO_CORES = replace(find_target("x86-64-v4"), cores=2)


def convolution(name, x, outputs, sweep=None, groups=1):
    sweeps = [sweep or Sweep(1)] * (x.rank - 2)
    weights = learned(name, outputs, x.shape[1] // groups, *(each.size for each in sweeps))
    return convolve(x, weights, learned(f"{name}.bias", outputs), sweeps, groups, Assumptions())


def swish(x):
    return x / (1 + ops.exp(-x))


def bottleneck(x, sweep=SAME, name="", times=3):
    narrow = x.shape[1]
    wide = swish(convolution(f"{name}expand", x, times * narrow))
    middle = ops.maximum(convolution(f"{name}depthwise", wide, times * narrow, sweep, times * narrow), 0)
    y = convolution(f"{name}project", middle, narrow)
    return {
        f"{name}expand": wide,
        f"{name}depthwise": middle,
        f"{name}project": y + x if y.type == x.type else y,
    }


def banded(*names, seed=None):
    return Choices({f"{name}expand": {"band": True} for name in names or [""]}, seed=seed)


def assert_right(graph, choices, target="native", sizes=None):
    program, parameters = compile_for(graph, target, choices), parameters_for(graph, sizes)
    assert_close(run_guarded(program, parameters, sizes or {}), graph, parameters, sizes)
    assert choices.stale() == []


FORMS = {
    "residual": ((1, 6, 12, 9), SAME),
    "strided": ((2, 5, 16, 11), Sweep(3, 2, after=1)),
    "a row left over": ((1, 5, 14, 9), Sweep(3, 2)),
    "dilated": ((1, 4, 10, 8), Sweep(5, dilation=2, before=4, after=4)),
    "line": ((3, 7, 24), SAME),
    "any batch": ((symbol("n"), 4, 8, 8), SAME),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_reference(form):
    (shape, sweep), number = FORMS[form], list(FORMS).index(form)
    layers = bottleneck(given("x", *shape), sweep)
    graph = graph_of(layers, y=layers["project"])
    for seed in (None, number):
        assert_right(graph, banded(seed=seed), RUNNABLE[number % len(RUNNABLE)], {"n": 3})


def test_one_follows_another():
    layers = bottleneck(given("x", 1, 4, 8, 8), name="a.")
    layers |= bottleneck(layers["a.project"], name="b.")
    assert_right(graph_of(layers, y=layers["b.project"]), banded("a.", "b."))


def test_it_ends_at_a_middle_result_that_is_needed_elsewhere():
    layers = bottleneck(given("x", 1, 4, 8, 8))
    assert_right(graph_of(layers, y=layers["project"], z=layers["depthwise"] + 1), banded())


@pytest.mark.parametrize("output", ["expand", "depthwise"])
def test_no_layer_is_computed_again_for_an_output(output):
    layers = bottleneck(given("x", 1, 4, 8, 8))
    graph = cut_into_bands(graph_of(layers, y=layers["project"], z=layers[output]), TWO_CORES, banded())
    assert sum(node.op is Op.CONTRACT for node in graph.nodes) == 3


def test_an_epilogue_may_hold_arithmetic_on_weights_alone():
    wide = convolution("expand", given("x", symbol("n"), 4, 8, 8), 8)
    wide *= ops.exp(ops.expand(learned("scale", 1, 8, 1, 1), wide.shape))
    graph, sizes = graph_of({"expand": wide}, y=convolution("depthwise", wide, 8, SAME, 8)), {"n": 2}
    parameters = parameters_for(graph, sizes)
    assert_close(
        interpret(cut_into_bands(graph, TWO_CORES, banded()), parameters, sizes), graph, parameters, sizes
    )


def test_the_padding_hides_what_the_first_layer_makes_of_it():
    layers = bottleneck(given("x", 1, 4, 8, 8))
    graph = graph_of(layers, y=layers["depthwise"])
    parameters = parameters_for(graph)
    parameters["x"], parameters["depthwise"] = np.abs(parameters["x"]), np.abs(parameters["depthwise"])
    parameters["expand"][0, 0] = np.inf  # times a zero of the padding, a NaN
    got = run_guarded(compile_for(graph, choices=banded()), parameters, {})["y"]
    assert np.isposinf(got[0, 0]).all()


def steps_of(size, **settings):
    layers = bottleneck(given("x", 1, 16, size, size), Sweep(3, 2, after=1), times=6)
    plan = schedule_graph(graph_of(layers, y=layers["project"]), TWO_CORES, Choices(**settings)).plan
    return [step for step in plan.steps if any(stage.is_contraction for stage in step.kernel.stages)]


def test_a_large_one_is_one_kernel_that_names_all_its_layers():
    (step,) = steps_of(128)
    assert set(step.layers) == {"expand", "depthwise", "project"}


def test_a_small_one_is_left_alone_and_so_is_one_with_bands_disabled():
    assert len(steps_of(16)) == 3
    assert len(steps_of(128, disabled=["band"])) > 1


STEMS = {
    "strided": ((1, 3, 24, 21), Sweep(7, 2, before=3, after=3)),
    "any batch": ((symbol("n"), 1, 8, 9), Sweep(2, after=1)),
    "more padding than rows": ((2, 2, 2, 5), Sweep(5, before=5, after=3)),
}


@pytest.mark.parametrize("form", STEMS)
def test_a_first_layer_in_bands_gives_the_reference(form):
    shape, sweep = STEMS[form]
    y = convolution("expand", given("x", *shape), 10, sweep)
    graph = graph_of({"expand": y}, y=y)
    assert any(node.op is Op.SELECT for node in cut_into_bands(graph, TWO_CORES, banded()).nodes)
    for seed in (None, 1):
        assert_right(graph, banded(seed=seed), sizes={"n": 3})


def test_a_first_layer_pads_its_input_itself():
    y = convolution("first", given("x", 1, 3, 96, 96), 32, Sweep(3, 2, before=1, after=1))
    assert len(schedule_graph(graph_of(y=y), TWO_CORES, Choices()).plan.steps) == 1


def test_bands_are_shared_evenly_among_the_cores():
    """Seven bands of eight rows would fit the cache too, but leave one core idle for the last."""
    layers = bottleneck(given("x", 1, 8, 112, 112), Sweep(3, 2, before=1, after=1))
    target = replace(TWO_CORES, l2_bytes=1 << 19)
    graph = cut_into_bands(graph_of(layers, y=layers["project"]), target, banded())
    assert {node.shape[0] for node in graph.nodes if node.op is Op.CONTRACT} == {8}
