"""Values stay codes between quantised layers, and the rules that keep them so change no result."""

import numpy as np
import pytest

from glasswork.graph.convolution import Sweep, convolve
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
from tests.support.compiled import RUNNABLE, compile_for, given, graph_of, learned, schedule_for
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
