"""Products of codes are exact on every target, under any tactic, and use the target's own instructions."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from glasswork.devices.cpu.targets import can_run, find_target
from glasswork.graph.convolution import Sweep, convolve
from glasswork.graph.formats import unpack
from glasswork.graph.movement import repeat
from glasswork.graph.quantisation import from_blocks, in_blocks
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.node import make
from glasswork.ir.op import Op
from glasswork.program.slots import Home
from tests.support.assembly import inner_loops, instructions, spills
from tests.support.compiled import (
    LEVELS,
    RUNNABLE,
    WITH_DOTS,
    compile_for,
    given,
    graph_of,
    learned,
    run_program,
    schedule_for,
)
from tests.support.emulated import Emulator
from tests.support.guarded import run_guarded
from tests.support.quantised_graphs import random_product
from tests.support.seeds import seeds

TARGETS = [*RUNNABLE, *(name for name in WITH_DOTS if can_run(find_target(name)))]


def choices_for(seed):
    return Choices(seed=seed if seed // 3 % 2 else None)


@seeds(200_000, 72, 900)
def test_products_of_codes_equal_numpy(seed):
    graph, parameters, sizes, want = random_product(seed)
    program = compile_for(graph, TARGETS[seed // 6 % len(TARGETS)], choices_for(seed))
    np.testing.assert_array_equal(run_guarded(program, parameters, sizes)["y"], want)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    return Emulator(tmp_path_factory.mktemp("arm"))


@seeds(210_000, 12, 180)
def test_products_of_codes_equal_numpy_on_arm(emulator, seed):
    graph, parameters, sizes, want = random_product(seed)
    program = compile_for(graph, ["armv8-a", "armv8-a-dotprod"][seed // 6 % 2], choices_for(seed))
    np.testing.assert_array_equal(emulator.run(program, parameters, sizes)["y"], want)


@seeds(220_000, 3, 36)
def test_products_of_codes_equal_numpy_on_a_gpu(gpu, seed):
    graph, parameters, sizes, want = random_product(seed)
    got = run_program(compile_for(graph, gpu, choices_for(seed)), graph, parameters, sizes, target=gpu)
    np.testing.assert_array_equal(got["y"], want)


def wrapping_product(seed):
    """Returns bytes that are summed in int16. Two seeds in three clamp the weights, so halves can serve."""
    random = np.random.default_rng(seed)
    rows, depth, columns = (int(random.integers(1, most)) for most in (20, 90, 40))
    x, w = given("x", rows, depth, dtype=DType.u8), learned("w", depth, columns, dtype=DType.i8)
    limit = [64, 64, 65][seed % 3]
    y = ops.contract(x, ops.minimum(ops.maximum(w, -limit), limit), "mk,kn->mn", DType.i16)
    a = np.minimum(random.integers(0, 512, x.shape), 255)
    b = random.integers(-128, 128, w.shape)
    want = (a @ b.clip(-limit, limit)).astype(np.int16)
    return graph_of(y=y), {"x": a.astype(np.uint8), "w": b.astype(np.int8)}, want


@seeds(230_000, 24, 300)
def test_sums_in_int16_wrap_and_never_saturate(seed):
    graph, parameters, want = wrapping_product(seed)
    program = compile_for(graph, TARGETS[seed // 6 % len(TARGETS)], choices_for(seed))
    np.testing.assert_array_equal(run_guarded(program, parameters)["y"], want)


@seeds(240_000, 6, 60)
def test_sums_in_int16_wrap_on_arm(emulator, seed):
    graph, parameters, want = wrapping_product(seed)
    program = compile_for(graph, "armv8-a-dotprod", Choices(seed=seed))
    np.testing.assert_array_equal(emulator.run(program, parameters, {})["y"], want)


def bytes_product():
    a, b = given("x", 128, 384, dtype=DType.u8), learned("w", 384, 768, dtype=DType.i8)
    return graph_of(y=ops.contract(ops.cast(a, DType.i32) - 3, ops.cast(b, DType.i32), "mk,kn->mn"))


def four_bit_product(rows=128, quantises=True):
    codes = unpack(learned("w", 768 * 192, dtype=DType.u8), 4, (768, 384))
    scales = repeat(learned("scales", 768, 12), [1, 32], each=True)
    x = from_blocks(*in_blocks(given("x", rows, 384), 1, 32, 8), 1) if quantises else given("x", rows, 384)
    return graph_of(
        y=ops.contract(x, ops.cast(ops.cast(codes, DType.i32) - 8, DType.f32) * scales, "mk,nk->mn")
    )


INSTRUCTIONS = {
    **dict.fromkeys(["x86-64", "x86-64-v2"], r"pmaddwd.*%xmm"),
    "x86-64-v3": r"vpmaddwd.*%ymm",
    "x86-64-v4": r"vpmaddwd.*%zmm",
    "armv8-a": r"smlal|\tmla\t",
    "x86-64-v3-vnni": r"\{vex\}\s+vpdpbusd.*%ymm",
    **dict.fromkeys(["x86-64-v4-vnni", "x86-64-v4-bf16"], r"vpdpbusd.*%zmm"),
    "armv8-a-dotprod": r"sdot",
}


def loops_with(pattern, graph, target):
    program = compile_for(graph, target)
    loops = inner_loops(instructions(program.listings[program.steps[-1].kernel].source, target))
    return [loop for loop in loops if any(re.search(pattern, line) for line in loop)]


@pytest.mark.parametrize("target", [*LEVELS, *WITH_DOTS])
@pytest.mark.parametrize("bits", [8, 4])
def test_the_inner_loop_is_the_targets_dot_product_and_spills_nothing(bits, target):
    loops = loops_with(INSTRUCTIONS[target], bytes_product() if bits == 8 else four_bit_product(), target)
    assert loops
    assert spills(loops) == []
    # This instruction would saturate on whole bytes.
    is_best = bits == 4 and target in ("x86-64-v2", "x86-64-v3", "x86-64-v4")
    assert any("pmaddubsw" in line for loop in loops for line in loop) == is_best


def test_four_bit_codes_are_read_in_four_streams():
    (loop,) = loops_with("pmaddubsw", four_bit_product(1), "x86-64-v3")
    loads = [re.search(r"vmovdqu\s+(-?\d*)\(", line) for line in loop]
    offsets = sorted(int(load[1] or 0) for load in loads if load)
    assert list(np.diff(offsets)) == [768 * 192 // 4] * 3


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "value"), [(DType.i8, -128), (DType.i8, 127), (DType.u8, 255)])
def test_long_sums_of_the_largest_products_with_nibbles_do_not_overflow(dtype, value, target):
    w = ops.cast(unpack(learned("w", 16 * 64, dtype=DType.u8), 4, (16, 128)), DType.i32)
    graph = graph_of(y=ops.contract(ops.cast(given("x", 2, 128, dtype=dtype), DType.i32), w, "mk,nk->mn"))
    parameters = {"x": np.full((2, 128), value, dtype.numpy), "w": np.full(16 * 64, 255, np.uint8)}
    np.testing.assert_array_equal(run_guarded(compile_for(graph, target), parameters)["y"], 128 * 15 * value)


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("rows", [7, symbol("n")])
def test_winograds_algorithm_gives_the_same_integers(rows, seed):
    x, w = given("x", 1, 33, rows, 6, dtype=DType.u8), learned("w", 40, 33, 3, 3, dtype=DType.i8)
    random, sizes, sweeps = np.random.default_rng(0), {"n": 7}, [Sweep(3, 1, 1, 1, 1)] * 2
    image, taps = random.choice([0, 255, 255], (1, 33, 7, 6)), random.choice([-128, -128, 127], w.shape)
    y = convolve(ops.cast(x, DType.i32) - 9, ops.cast(w, DType.i32), None, sweeps, 1, Assumptions(sizes))
    windows = sliding_window_view(np.pad(image[0] - 9, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    program = compile_for(graph_of(y=y), "x86-64", Choices(seed=seed))
    assert seed or any(step.type.shape[:2] == (4, 4) for step in program.steps)
    if "x86-64" in RUNNABLE:
        got = run_guarded(program, {"x": image.astype(np.uint8), "w": taps.astype(np.int8)}, sizes)["y"]
        np.testing.assert_array_equal(got[0], np.einsum("cxyuv,mcuv->mxy", windows, taps))


def test_the_shifts_that_unpack_codes_stay_constants_when_a_table_is_unpacked_too():
    table = unpack(given("table", 64, dtype=DType.u8), 4, (128,))
    graph = graph_of(**four_bit_product().outputs, row=table)
    alone, beside = (
        max(len(step.slots) for step in schedule_for(x, "x86-64-v3").plan.steps)
        for x in (four_bit_product(), graph)
    )
    assert beside == alone


def test_bfloat16_operands_are_multiplied_in_pairs():
    x, w = given("x", 9, 65, dtype=DType.bf16), learned("w", 65, 40, dtype=DType.bf16)
    graph, random = graph_of(y=ops.contract(x, w, "mk,kn->mn")), np.random.default_rng(0)
    assert loops_with("vdpbf16ps", graph, "x86-64-v4-bf16")
    parameters = {"x": random.integers(-2, 2, x.shape), "w": random.integers(-1, 2, w.shape)}
    want = parameters["x"] @ parameters["w"]
    parameters = {name: array.astype(DType.bf16.numpy) for name, array in parameters.items()}
    for seed in (None, 1, 2, 3):
        got = run_guarded(compile_for(graph, choices=Choices(seed=seed)), parameters)["y"]
        np.testing.assert_array_equal(got.astype(np.int64), want)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4-vnni", "armv8-a-dotprod"])
@pytest.mark.parametrize(
    ("graph", "bits"),
    [
        (bytes_product(), 8.1),
        (four_bit_product(), 5),
        (four_bit_product(1), 5),
        (four_bit_product(quantises=False), 5),
    ],
)
def test_weights_stay_as_small_as_their_codes(graph, bits, target):
    steps = schedule_for(graph, target).plan.steps
    held = {slot for step in steps for slot in step.slots if slot.home in (Home.WEIGHT, Home.PREPARED)}
    assert sum(slot.nbytes for slot in held) <= 1.05 * 384 * 768 * bits / 8


def test_masked_codes_are_narrowed_as_whole_vectors():
    """LLVM's own narrowing to bytes goes lane by lane where a select follows, as at the edge of a band."""
    sums = ops.contract(
        given("a", 60, 16, dtype=DType.u8), learned("w", 16, 96, dtype=DType.i8), "mk,kn->mn", DType.i32
    )
    codes = ops.cast(make(Op.ROUND, ops.cast(sums, DType.f32) * 0.01), DType.u8)
    inside = ops.expand(given("inside", 60, 1, dtype=DType.bool), codes.shape)
    program = compile_for(graph_of(y=ops.select(inside, codes, 0)), "x86-64-v3")
    assert "vpextrb" not in instructions(program.listings[program.steps[-1].kernel].source, "x86-64-v3")
