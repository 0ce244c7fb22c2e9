"""Values stay codes between quantised layers, and the rules that keep them so change no result."""

import numpy as np
import pytest

from glasswork.graph.convolution import Sweep, convolve
from glasswork.graph.movement import repeat
from glasswork.graph.pooling import average_pool, max_pool
from glasswork.graph.quantisation import from_codes, to_codes
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.node import constant
from glasswork.ir.op import Op
from glasswork.passes.integers import SWITCHES
from glasswork.program.slots import Home
from glasswork.reference import interpret
from tests.support.compiled import RUNNABLE, assert_close, compile_for, given, graph_of, learned, schedule_for
from tests.support.guarded import run_guarded

ASSUME, SAME = Assumptions(), [Sweep(3, before=1, after=1)] * 2


def dequantised(codes, scale, zero=0):
    return ops.cast(from_codes(codes, constant(zero, codes.dtype), ASSUME), DType.f32) * scale


def rounded(x, scale, zero, dtype):
    return dequantised(to_codes(x / scale, constant(zero, dtype), ASSUME), scale, zero)


def network(dtype):
    """Every scale is a power of two, so that floats make no error and the codes have to agree exactly."""

    def conv(x, name, sweeps, groups=1):
        w = dequantised(
            learned(name, 16, x.shape[1] // groups, *(s.size for s in sweeps), dtype=DType.i8), 2**-6
        )
        return convolve(x, w, None, sweeps, groups, ASSUME)

    x = rounded(given("x", 1, 3, 12, 10), 2**-5, 7, dtype)
    x = rounded(conv(x, "stem", SAME), 2**-3, 3, dtype)
    x = rounded(max_pool(x, SAME, ASSUME), 2**-3, 3, dtype)
    y = rounded(conv(x, "depthwise", SAME, 16), 2**-1, 90, dtype)
    y = rounded(conv(y, "pointwise", [Sweep(1)] * 2), 2, 11, dtype)
    y = rounded(x + y, 4, 20, dtype)
    return graph_of(y=to_codes(average_pool(y, [Sweep(2, 2)] * 2, ASSUME) / 2, constant(5, dtype), ASSUME))


def data_for(graph):
    random = np.random.default_rng(0)
    sources = (node for node in graph.nodes if node.op in (Op.INPUT, Op.WEIGHT))
    return {
        x.attrs["name"]: (
            random.normal(0, 2, x.shape) if x.dtype.is_float else random.integers(-128, 128, x.shape)
        ).astype(x.dtype.numpy)
        for x in sources
    }


@pytest.mark.parametrize("dtype", [DType.u8, DType.i8])
@pytest.mark.parametrize("disabled", [(), *([name] for name in SWITCHES[::2])])
def test_a_quantised_network_gives_the_references_codes(dtype, disabled):
    graph = network(dtype)
    parameters, target = (
        data_for(graph),
        RUNNABLE[len(str(disabled)) % len(RUNNABLE)] if disabled else "native",
    )
    want = interpret(graph, parameters)["y"]
    assert len(np.unique(want)) > 20
    got = run_guarded(compile_for(graph, target, Choices(disabled=disabled)), parameters)["y"]
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", [DType.u8, DType.i8])
@pytest.mark.parametrize("target", ["x86-64-v4-vnni", "armv8-a-dotprod"])
def test_only_bytes_pass_between_its_layers_and_each_is_stored_once(dtype, target):
    steps = schedule_for(network(dtype), target).plan.steps
    assert [step.type.dtype.bits for step in steps] == [8] * len(steps)
    assert len(steps) <= 6


def test_a_table_of_codes_is_decoded_after_it_is_gathered():
    codes, scales = learned("table", 100, 64, dtype=DType.i8), learned("scales", 100)
    ids = ops.cast(abs(given("ids", 5)) * 9, DType.i64)
    graph = graph_of(y=ops.gather(ops.cast(codes, DType.f32) * restore(scales, [1], codes.shape), [ids], 0))
    program, parameters = compile_for(graph), data_for(graph)
    held = (
        slot for step in program.steps for slot in step.slots if slot.home in (Home.WEIGHT, Home.PREPARED)
    )
    assert sum(slot.nbytes for slot in held) == 6400 + 400
    np.testing.assert_array_equal(run_guarded(program, parameters)["y"], interpret(graph, parameters)["y"])


@pytest.mark.parametrize("spoilt", [None, np.nan, -np.inf])
def test_the_range_for_a_dynamic_scale_takes_one_pass(spoilt):
    x = given("x", symbol("n"), 300)
    low, high = (ops.reduce(x, kind, [0, 1]) for kind in (Op.MIN, Op.MAX))
    graph = graph_of(low=low, high=high, codes=ops.cast(high - low, DType.u8))
    program, values = compile_for(graph), np.random.default_rng(0).normal(-5, 1, (37, 300)).astype(np.float32)
    values[30, 299] = values[0, 0] if spoilt is None else spoilt
    assert sum(any(slot.home is Home.INPUT for slot in step.slots) for step in program.steps) == 1
    got = run_guarded(program, {"x": values}, {"n": 37})
    np.testing.assert_array_equal([got["low"], got["high"]], [values.min(), values.max()])


def test_a_sum_that_could_overflow_int32_stays_a_sum_of_floats():
    a, b = given("a", 1, 70_000, dtype=DType.u8), learned("b", 70_000, 2, dtype=DType.i8)
    graph = graph_of(y=ops.contract(dequantised(a, 1.5), dequantised(b, 2), "mk,kn->mn"))
    parameters = {"a": np.full(a.shape, 255, np.uint8), "b": np.full(b.shape, -128, np.int8)}
    np.testing.assert_allclose(
        run_guarded(compile_for(graph), parameters)["y"], -3 * 255 * 128 * 70_000.0, rtol=1e-4
    )


def assert_right(graph, parameters):
    assert_close(run_guarded(compile_for(graph), parameters), graph, parameters)


def times(a, b):
    return ops.contract(a, b, "mk,kn->mn")


@pytest.mark.parametrize("activations", [DType.f32, DType.u8, DType.i16])
@pytest.mark.parametrize("weights", [DType.i8, DType.i16])
def test_weights_of_four_bits_meet_activations_of_any_type(activations, weights):
    x = given("x", 3, 32, dtype=activations)
    w = ops.minimum(ops.maximum(learned("w", 32, 20, dtype=weights), -8), 7)
    graph = graph_of(y=times(x if activations.is_float else dequantised(x, 0.5), dequantised(w, 0.25)))
    assert_right(graph, data_for(graph))


def test_a_pool_that_could_overflow_int32_stays_a_sum_of_floats():
    x = given("x", 2, 90_000, dtype=DType.i16)
    graph = graph_of(y=ops.reduce(dequantised(x, 0.5), Op.ADD, [1]))
    assert_right(graph, {"x": np.full(x.shape, 30_000, np.int16)})


def test_the_range_of_one_long_column_is_found():
    low, high = (ops.reduce(given("x", 5000, 1), kind, [0, 1]) for kind in (Op.MIN, Op.MAX))
    graph = graph_of(y=ops.cast(high - low, DType.u8))
    assert_right(graph, data_for(graph))


def test_joined_weights_keep_scales_whose_blocks_straddle_their_rows():
    def part(name):
        scales = ops.reshape(repeat(learned(f"{name}_scales", 3), [16], each=True), (4, 12))
        return ops.cast(learned(name, 4, 12, dtype=DType.i8), DType.f32) * scales

    x = dequantised(given("x", 3, 12, dtype=DType.u8), 0.5)
    graph = graph_of(y=ops.contract(x, ops.concat([part("v"), part("w")], 0), "mk,nk->mn"))
    assert_right(graph, data_for(graph))


@pytest.mark.parametrize(("columns", "axes"), [(20, [0]), (20, [1]), (20, [0, 1]), (1, [0])])
def test_a_product_of_codes_is_summed_again_along_any_axes(columns, axes):
    x, w = given("x", 40, 64, dtype=DType.u8), learned("w", 64, columns, dtype=DType.i8)
    graph = graph_of(y=ops.reduce(abs(times(dequantised(x, 0.5), dequantised(w, 0.25))), Op.ADD, axes))
    assert_right(graph, data_for(graph))


def test_products_whose_epilogues_take_rows_in_other_places_stay_apart():
    x, rows = given("x", 16, 32), ops.expand(given("rows", 16, 1), (16, 16))
    q, k = (times(x, dequantised(learned(name, 32, 16, dtype=DType.i8), 0.5)) for name in "qk")
    columns = ops.expand(learned("columns", 1, 16), (16, 16))
    graph = graph_of(y=times(ops.fma(q, rows, columns) * 2, ops.fma(k, columns, rows) * 2))
    assert_right(graph, data_for(graph))


def test_terms_of_sixteen_bits_are_rounded_before_they_are_summed():
    x, w = given("x", 2, 32, dtype=DType.i8), learned("w", 32, 40, dtype=DType.i8)
    y = ops.cast(times(dequantised(x, 2**-7), dequantised(w, 2**-7)), DType.f16)
    graph = graph_of(y=ops.reduce(y * given("factors", 2, 40, dtype=DType.f16), Op.ADD, [0]))
    assert_right(graph, data_for(graph))
