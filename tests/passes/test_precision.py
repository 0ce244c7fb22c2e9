"""Products in int16 and int8, and weights in blocks of integers, keep to their errors and their promises."""

import numpy as np
import pytest

from glasswork.graph.convolution import Sweep, convolve
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.program.slots import Home
from glasswork.reference import interpret
from tests.support.assembly import inner_loops, instructions, spills
from tests.support.compiled import (
    LEVELS,
    RUNNABLE,
    WITH_DOTS,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_program,
    schedule_for,
)
from tests.support.guarded import run_guarded

SIZES = {"n": 11}
ERRORS = {"int16": 1e-3, "int8": 3e-2}


def dense(depth=256, columns=80):
    return graph_of(y=ops.contract(given("x", symbol("n"), depth), learned("w", depth, columns), "mk,kn->mn"))


def convolution(channels, size, stride=1, groups=1):
    sweeps = [Sweep(size, stride, before=size // 2, after=size // 2)] * 2
    x, w = given("x", 2, channels, 9, 8), learned("w", 64, channels // groups, size, size)
    return graph_of(y=convolve(x, w, None, sweeps, groups, Assumptions()))


LAYERS = {
    "dense": dense(),
    "ragged": dense(131, 67),
    "weights first": graph_of(y=ops.contract(learned("w", 70, 96), given("x", 96, 5), "nk,km->nm")),
    "pointwise": convolution(96, 1),
    "strided": convolution(32, 3, 2),
    "few channels": convolution(3, 5),
    "groups": convolution(32, 3, groups=2),
}


def forced(name, value, seed=None):
    return Choices({"y": {name: value}}, seed=seed)


def error(got, graph, parameters):
    want = interpret(graph, parameters, SIZES)["y"].astype(np.float64)
    return np.linalg.norm(got["y"] - want) / np.linalg.norm(want)


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_is_multiplied_as_integers_within_its_error(layer, precision):
    graph, number = LAYERS[layer], list(LAYERS).index(layer)
    parameters = parameters_for(graph, SIZES)
    for target, seed in (("native", None), (RUNNABLE[number % len(RUNNABLE)], number)):
        program = compile_for(graph, target, choices := forced("precision", precision, seed))
        assert choices.stale() == []
        assert 1e-6 < error(run_guarded(program, parameters, SIZES), graph, parameters) < ERRORS[precision]
    steps = schedule_for(graph, "x86-64-v4-vnni", forced("precision", precision)).plan.steps
    products = [stage for step in steps for stage in step.kernel.stages if stage.is_contraction]
    assert [stage.reduction.accumulator for stage in products] == [DType.i32]


@pytest.mark.parametrize("precision", ERRORS)
def test_no_sum_overflows_and_a_row_depends_on_no_other(precision):
    graph = dense(8192, 16)
    program, parameters = (
        compile_for(graph, choices=forced("precision", precision)),
        parameters_for(graph, SIZES),
    )
    x, parameters["w"] = parameters["x"], np.ones_like(parameters["w"])
    before = run_program(program, graph, parameters, SIZES)["y"]
    x[0], x[1], x[2], x[3], x[4, 7], x[5, 7], x[6] = 1, -1e30, 1e-25, 0, np.nan, np.inf, np.eye(8192)[5]
    after = run_program(program, graph, parameters, SIZES)["y"]
    np.testing.assert_allclose(after[[0, 1, 2, 3, 6], 0], [8192, -8192e30, 8192e-25, 0, 1], rtol=5e-3)
    assert not np.isfinite(after[4:6]).any()
    np.testing.assert_array_equal(after[7:], before[7:])


def with_sums(sums, seed=None):
    return Choices({"y": {"precision": "int8", "sums": sums}}, seed=seed)


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("depth", [20, 63, 64, 192, 200])
def test_short_sums_hold_a_row_that_equals_its_column(depth, target):
    """That is the largest sum for two norms. Rows of a few equal terms also give the largest pairs."""
    graph, random = dense(depth, 44), np.random.default_rng(depth)
    rows = np.zeros((11, depth), np.float32)
    for row, count in zip(rows, [1, 2, 3, 4, 6, 7, 16, 40, depth], strict=False):
        row[:count] = 1
    rows[9], rows[10] = random.choice([-1, 1], depth), random.standard_normal(depth)
    parameters = {"x": rows, "w": np.concatenate([rows, -rows] * 2).T.copy()}
    got = run_guarded(compile_for(graph, target, choices := with_sums("int16")), parameters, SIZES)["y"]
    assert choices.stale() == []
    squares = (rows * rows).sum(1)
    np.testing.assert_allclose([got.diagonal(), -got.diagonal(11)], [squares] * 2, rtol=0.05)


@pytest.mark.parametrize("sums", ["int16", "int32"])
def test_the_sums_that_a_file_names_give_the_same_result_on_every_target(sums):
    graph = dense()
    parameters = parameters_for(graph, SIZES)
    first, *others = (
        run_guarded(compile_for(graph, target, with_sums(sums, seed)), parameters, SIZES)["y"]
        for seed, target in enumerate(RUNNABLE)
    )
    for other in others:
        assert np.linalg.norm(other - first) < 1e-3 * np.linalg.norm(first)


@pytest.mark.parametrize("target", [*LEVELS, *WITH_DOTS])
def test_sums_are_short_where_only_that_multiplies_bytes(target):
    program = compile_for(dense(), target, choices := forced("precision", "int8"))
    loops = inner_loops(instructions(program.listings[program.steps[-1].kernel].source, target))
    loops = [loop for loop in loops if any("pmaddubsw" in line for line in loop)]
    is_short = target in ("x86-64-v2", "x86-64-v3", "x86-64-v4")
    assert (choices.made["y"]["sums"], bool(loops)) == ("int16" if is_short else "int32", is_short)
    assert spills(loops) == []


@pytest.mark.parametrize("layer", ["ragged", "strided"])
def test_short_sums_are_stale_without_short_blocks(layer):
    schedule_for(LAYERS[layer], "x86-64-v3", choices := with_sums("int16"))
    assert choices.stale() == ["y: sums: there is no such choice to make"]


def test_the_option_leaves_alone_what_would_get_no_faster():
    def chosen(graph, target="x86-64-v4-vnni", precision="int16"):
        schedule_for(graph, target, choices := Choices(defaults={"precision": precision}))
        return choices.made["y"]["precision"]

    assert chosen(dense()) == chosen(dense(), "x86-64") == "int16"
    assert chosen(dense(columns=8)) == chosen(dense(), "armv8-a") == "float32"
    assert chosen(convolution(64, 3, groups=64), precision="int8") == "float32"
    assert chosen(dense(), "armv8-a-dotprod", "int8") == "int8"


@pytest.mark.parametrize("precision", ERRORS)
def test_queries_keys_and_values_are_still_one_product(precision):
    x = given("x", 9, 128)
    q, k = (ops.contract(x, learned(name, 128, 64), "mk,kn->mn") for name in "qk")
    graph = graph_of({"q": q, "k": k}, y=ops.contract(q, k, "qd,kd->qk"))
    program = compile_for(graph, "native", Choices(defaults={"precision": precision, "sums": "int32"}))
    assert (
        sum(
            {"q", "k"} <= set(step.layers) and step.type.shape == (9, 128) and step.type.dtype is DType.f32
            for step in program.steps
        )
        == 1
    )
    parameters = parameters_for(graph)
    assert error(run_guarded(program, parameters), graph, parameters) < 2 * ERRORS[precision]


def table():
    rows = ops.gather(learned("w", 50, 128), [ops.cast(abs(given("x", symbol("n")) * 9), DType.i64)], 0)
    assert rows.op is Op.GATHER
    return graph_of(y=rows)


@pytest.mark.parametrize(("weights", "bits", "limit"), [("int8", 8.3, 1e-2), ("int4", 4.6, 0.11)])
@pytest.mark.parametrize(
    "graph", [dense(256, 96), convolution(128, 3), table()], ids=["dense", "filter", "table"]
)
def test_weights_are_kept_in_blocks_of_integers(graph, weights, bits, limit):
    program, parameters = (
        compile_for(graph, "x86-64-v3" if "x86-64-v3" in RUNNABLE else "native", forced("weights", weights)),
        parameters_for(graph, SIZES),
    )
    assert 1e-4 < error(run_guarded(program, parameters, SIZES), graph, parameters) < limit
    held = {
        slot for step in program.steps for slot in step.slots if slot.home in (Home.WEIGHT, Home.PREPARED)
    }
    assert sum(slot.nbytes for slot in held) <= parameters["w"].size * bits / 8


def test_int8_arithmetic_keeps_weights_of_four_bits():
    graph, choices = dense(256, 96), Choices({"y": {"weights": "int4", "precision": "int8"}})
    program, parameters = compile_for(graph, choices=choices), parameters_for(graph, SIZES)
    assert choices.stale() == []
    assert error(run_guarded(program, parameters, SIZES), graph, parameters) < 0.11
    held = [slot for slot in program.steps[-1].slots if slot.home is Home.PREPARED]
    assert sum(slot.nbytes for slot in held) <= 256 * 96 * 4.6 / 8


def test_a_product_of_codes_may_share_a_kernel_whose_widest_tile_it_cannot_hold():
    x = given("x", 32, 128)
    first = ops.contract(x, learned("w", 128, 128), "mk,kn->mn")
    y = ops.contract(first + x, learned("v", 128, 128), "mk,kn->mn")
    graph, lossy = graph_of({"first": first, "y": y}, y=y), {"weights": "int4", "precision": "int8"}
    schedule_for(graph, "x86-64-v3", default := Choices(defaults=lossy))
    grouped = {layer: {"group": True} for layer, made in default.made.items() if made.get("group") is False}
    assert grouped
    schedule_for(graph, "x86-64-v3", Choices(grouped, defaults=lossy))
    program, parameters = (
        compile_for(graph, choices=Choices(grouped, defaults=lossy)),
        parameters_for(graph, {}),
    )
    assert error(run_guarded(program, parameters, SIZES), graph, parameters) < 0.16


@pytest.mark.parametrize("precision", ERRORS)
def test_images_keep_their_own_scales_in_a_padded_batch(precision):
    windows = ops.window(ops.pad(given("x", 2, 9, 32), [(0, 2), (1, 1), (0, 0)]), [1], [3], [1], [1])
    graph = graph_of(y=ops.contract(windows, learned("w", 20, 32, 3), "nxcu,mcu->nxm"))
    parameters = parameters_for(graph)
    parameters["x"][1] *= 50
    got = run_guarded(compile_for(graph, choices=forced("precision", precision)), parameters)
    assert 1e-6 < error(got, graph, parameters) < ERRORS[precision]


def test_a_sum_over_all_the_windows_of_an_image_does_not_overflow():
    windows = ops.window(given("x", 2, 50, 8), [1], [2], [1], [1])
    graph = graph_of(y=ops.contract(windows, learned("w", 49, 8, 20), "nxcu,xcm->num"))
    parameters = {name: np.ones_like(array) for name, array in parameters_for(graph).items()}
    got = run_guarded(compile_for(graph, choices=forced("precision", "int16")), parameters)
    assert error(got, graph, parameters) < ERRORS["int16"]
