"""Winograd's algorithm gives a convolution's result, and is chosen where it pays."""

from fractions import Fraction

import numpy as np
import pytest

from glasswork.errors import TacticsError
from glasswork.graph.convolution import Sweep, convolve
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.passes.algorithms import choose_algorithms
from glasswork.passes.winograd import TILES, matrices
from glasswork.reference import interpret
from tests.support.compiled import (
    LEVELS,
    RUNNABLE,
    assert_close,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_program,
    schedule_for,
    target_of,
)
from tests.support.guarded import run_guarded, run_guarded_at

SAME, VALID = Sweep(3, before=1, after=1), Sweep(3)


def layer(shape, outputs, sweeps, groups=1, weights=learned):
    w = weights("w", outputs, shape[1] // groups, *(sweep.size for sweep in sweeps))
    y = convolve(given("x", *shape), w, learned("b", outputs), sweeps, groups, Assumptions({"h": 1, "w": 1}))
    return graph_of({"conv": y}, y=ops.maximum(y, 0))


def forcing(tile, **settings):
    return Choices({"conv": {"algorithm": f"winograd{tile}"}}, **settings)


def chosen(graph, target="x86-64-v3", choices=None):
    choices = choices or Choices()
    schedule_for(graph, target, choices)
    return choices.made["conv"].get("algorithm")


@pytest.mark.parametrize("tile", TILES)
def test_the_matrices_are_exact(tile):
    to_points, filter_to_points, to_outputs = (np.array(matrix) for matrix in matrices(tile))
    x, w = (np.array([Fraction(3 * k * k + 1, 7 + k) for k in range(n)]) for n in (tile + 2, 3))
    want = [sum(x[k : k + 3] * w) for k in range(tile)]
    assert list(to_outputs @ ((to_points @ x) * (filter_to_points @ w))) == want


FORMS = {
    "square": ((1, 20, 8, 8), 24, [SAME, SAME]),
    "ragged": ((2, 7, 9, 14), 33, [SAME, VALID]),
    "one place": ((1, 5, 3, 3), 4, [VALID, VALID]),
    "line": ((2, 18, 23), 17, [SAME]),
    "volume": ((1, 4, 5, 6, 7), 9, [SAME, SAME, SAME]),
    "one axis strided": ((1, 6, 11, 10), 8, [Sweep(3, 2), Sweep(3, before=2)]),
    "one axis longer": ((1, 6, 7, 10), 8, [SAME, Sweep(5, dilation=2)]),
    "groups": ((1, 12, 6, 7), 18, [SAME, SAME], 3),
}


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_convolution_gives_the_reference(form, tile):
    graph, number = layer(*FORMS[form]), list(FORMS).index(form) + tile
    parameters = parameters_for(graph)
    for seed in (None, number):
        choices = forcing(tile, seed=seed)
        program = compile_for(graph, RUNNABLE[number % len(RUNNABLE)], choices)
        assert choices.stale() == []
        assert any("winograd_in" in name for name in choices.made)
        assert_close(run_guarded(program, parameters, {}), graph, parameters)


@pytest.mark.parametrize("tile", TILES)
def test_one_plan_serves_every_size_of_image(tile):
    graph = layer((symbol("n"), 8, symbol("h"), symbol("w")), 16, [SAME, SAME])
    sizes = [{"n": 1 + h % 2, "h": h, "w": w} for h, w in [(1, 1), (2, 7), (3, 4), (4, 5), (9, 18), (16, 3)]]
    calls = [(parameters_for(graph, each), each) for each in sizes]
    for call, got in zip(
        calls, run_guarded_at(compile_for(graph, choices=forcing(tile)), calls), strict=True
    ):
        assert_close(got, graph, *call)


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("form", ["square", "ragged", "line", "volume", "one axis longer", "groups"])
def test_an_outlier_changes_only_the_outputs_whose_windows_hold_it(form, tile):
    graph = layer(*FORMS[form])
    program, parameters = compile_for(graph, choices=forcing(tile)), parameters_for(graph)
    for scale, outlier in [
        (1, np.nan),
        (1, np.inf),
        (1, 1e20),
        (1, -3.4e38),
        (1, -9999),
        (1e-9, 1),
        (0, 1e9),
    ]:
        x = (scale * parameters["x"]).astype(np.float32)
        x[(0, 1, *(n // 2 for n in x.shape[2:]))] = outlier
        spoilt = parameters | {"x": x, "b": parameters["b"] * np.float32(scale)}
        got, want = run_program(program, graph, spoilt)["y"], interpret(graph, spoilt)["y"]
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * scale, err_msg=str(outlier))


@pytest.mark.parametrize("tile", TILES)
def test_inputs_that_cancel_cost_only_a_few_roundings_of_the_terms(tile):
    graph = layer((1, 16, 14, 13), 16, [VALID, VALID])
    parameters = parameters_for(graph)
    edges = parameters["w"] - parameters["w"].mean((2, 3), keepdims=True)
    parameters |= {"x": parameters["x"] + np.float32(1e4), "w": edges}
    got = run_program(compile_for(graph, choices=forcing(tile)), graph, parameters)["y"]
    magnitudes = interpret(graph, {name: abs(x) for name, x in parameters.items()})["y"]
    assert (abs(got - interpret(graph, parameters)["y"]) <= 4 * 2.0**-24 * magnitudes).all()


@pytest.mark.parametrize("scale", [1e-6, 1, 100])
def test_ordinary_inputs_are_not_convolved_twice(scale):
    graph = layer((1, 16, 14, 13), 16, [SAME, SAME])
    parameters = parameters_for(graph)
    parameters["x"] = np.maximum(parameters["x"], 0) * np.float32(scale)
    rewritten = choose_algorithms(graph, target_of("native"), forcing(4))
    (fallback,) = (node for node in rewritten.nodes if node.op is Op.FALLBACK)
    assert not interpret(graph_of(failed=fallback.inputs[1]), parameters)["failed"]
    *_, last = schedule_for(graph, choices=forcing(4)).plan.steps
    assert last.kernel.condition is not None and last.kernel.stages[0].is_contraction


@pytest.mark.parametrize("target", LEVELS)
def test_the_default_goes_by_channels_and_by_the_size_of_the_image(target):
    assert chosen(layer((1, 128, 32, 32), 128, [SAME, SAME]), target) == "winograd4"
    assert chosen(layer((1, 2, 64, 64), 16, [SAME, SAME]), target) == "direct"
    assert chosen(layer((1, 512, 2, 2), 512, [SAME, SAME]), target) != "winograd4"


def test_it_is_no_choice_where_it_cannot_pay():
    assert chosen(layer((1, 64, 32, 32), 64, [SAME, SAME], groups=64)) is None
    assert chosen(layer((1, 64, 32, 32), 64, [Sweep(3, 2)] * 2)) is None
    assert chosen(layer((1, 64, 32, 32), 64, [SAME, SAME], weights=given)) is None


def test_disabling_it_leaves_the_direct_algorithm():
    graph, choices = layer((1, 128, 32, 32), 128, [SAME, SAME]), forcing(4, disabled=["winograd"])
    stages = [
        stage for step in schedule_for(graph, choices=choices).plan.steps for stage in step.kernel.stages
    ]
    assert choices.made["conv"]["algorithm"] == "direct"
    assert not any(node.op is Op.PICK for stage in stages for node in stage.nodes)


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(
        TacticsError, match=r"'conv'.*one of direct, winograd2, winograd3, winograd4.*'winograd9'"
    ):
        chosen(layer((1, 8, 8, 8), 8, [SAME, SAME]), choices=forcing(9))
