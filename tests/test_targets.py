"""Code for other CPUs: NEON runs under an emulator, and no target's inner loops spill their tiles."""

import re
from dataclasses import replace

import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.graph.convolution import convolve
from glasswork.graph.reductions import softmax
from glasswork.graph.windows import Sweep
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from tests.support.assembly import inner_loops, instructions, spills
from tests.support.compiled import (
    RUNNABLE,
    assert_close,
    assert_same_bits,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_program,
)
from tests.support.emulated import Emulator
from tests.support.guarded import GuardError, run_guarded
from tests.support.random_graphs import assert_matches, direct_choices, random_case
from tests.support.seeds import seeds

ARM = "armv8-a"
WITH_FMA = ["x86-64-v3", "x86-64-v4", ARM]


def matmul(rows, depth, columns, right=learned):
    return graph_of(y=ops.contract(given("x", rows, depth), right("w", depth, columns), "mk,kn->mn"))


def convolution(size, inputs, outputs, taps, stride=1):
    sweeps = [Sweep(taps, stride, before=taps // 2, after=taps // 2)] * 2
    x, weights = given("x", 1, inputs, size, size), learned("w", outputs, inputs, taps, taps)
    return graph_of(y=ops.maximum(convolve(x, weights, learned("b", outputs), sweeps, 1, Assumptions()), 0))


def attention(heads, length, width):
    q, k, v = (given(name, heads, length, width) for name in "qkv")
    scores = ops.contract(q, k, "hqd,hkd->hqk") * width**-0.5
    return graph_of(y=ops.contract(softmax(scores, [2]), v, "hqk,hkd->hqd"))


SIZES = {"n": 45}
LAYERS = {
    "matmul": matmul(128, 384, 768),
    "ragged matmul": matmul(67, 131, 203),
    "matmul of any height": matmul(symbol("n", 1), 256, 256),
    "matmul of one row": matmul(1, 512, 1000),
    "matmul of two inputs": matmul(192, 192, 192, given),
    "3x3 convolution": convolution(14, 64, 64, 3),
    "1x1 convolution": convolution(14, 128, 96, 1),
    "strided convolution": convolution(32, 3, 64, 7, 2),
    "attention": attention(2, 128, 64),
    "attention of any length": attention(3, symbol("n", 1), 32),
}


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    return Emulator(tmp_path_factory.mktemp("arm"))


@seeds(70_000, 15, 200)
def test_neon_gives_the_reference_on_random_graphs(emulator, seed):
    case = random_case(seed)
    program = compile_for(case.graph, ARM, direct_choices(seed=seed if seed % 2 else None))
    alone = emulator.run(program, case.parameters, case.sizes)
    assert_matches(case, alone)
    assert_same_bits(emulator.run(program, case.parameters, case.sizes, threads=3), alone)


@pytest.mark.parametrize("layer", ["ragged matmul", "strided convolution", "attention of any length"])
def test_neon_gives_the_reference_on_threads_that_have_many_tasks(emulator, layer):
    graph = LAYERS[layer]
    program, parameters = compile_for(graph, ARM), parameters_for(graph, SIZES)
    assert_close(emulator.run(program, parameters, SIZES, threads=4), graph, parameters, SIZES)


def test_the_emulator_catches_a_read_past_the_end(emulator):
    graph = graph_of(y=given("x", 40) + 1)
    program = compile_for(graph, ARM)
    (step,) = program.steps
    slots = tuple(slot._replace(nbytes=slot.nbytes - 4 * (slot.name == "x")) for slot in step.slots)
    short = replace(program, main=program.main._replace(steps=(replace(step, slots=slots),)))
    with pytest.raises(GuardError, match="signal 11"):
        emulator.run(short, parameters_for(graph))


@pytest.mark.parametrize(
    "target",
    [pytest.param(x, marks=() if x in ("native", "x86-64-v3") else pytest.mark.slow) for x in RUNNABLE],
)
@pytest.mark.parametrize("layer", LAYERS)
def test_layers_of_a_real_size_give_the_reference(layer, target):
    graph = LAYERS[layer]
    program, parameters = compile_for(graph, target), parameters_for(graph, SIZES)
    guarded = run_guarded(program, parameters, SIZES)
    assert_close(guarded, graph, parameters, SIZES)
    assert_same_bits(run_program(program, graph, parameters, SIZES), guarded)


_MULTIPLY_ADD = re.compile(r"\b(vfmadd\d+ps|fmla)\b")
_EXPONENTIAL = re.compile(r"\b(vpslld|shl\tv|vscalef)")


def contraction_loops(program, target):
    """An exponential is made of multiply-adds too, but has more constants than there are registers."""
    sources = [program.listings[step.kernel].source for step in program.steps]
    loops = [loop for source in sources for loop in inner_loops(instructions(source, target))]
    return [x for x in loops if any(map(_MULTIPLY_ADD.search, x)) and not any(map(_EXPONENTIAL.search, x))]


@pytest.mark.parametrize("target", WITH_FMA)
@pytest.mark.parametrize("layer", LAYERS)
def test_default_tiles_stay_in_full_width_registers(layer, target):
    # A tile of Winograd's transforms has more values than there are registers.
    loops = contraction_loops(compile_for(LAYERS[layer], target, Choices(disabled=["winograd"])), target)
    register = {"x86-64-v3": "%ymm", "x86-64-v4": "%zmm", ARM: ".4s"}[target]
    assert any(register in line for loop in loops for line in loop if _MULTIPLY_ADD.search(line))
    assert spills(loops) == []


@pytest.mark.parametrize("rows", [77, 1500], ids=["rows stay", "panels stay"])
def test_prefetching_puts_no_division_in_the_inner_loop(rows):
    """LLVM divides by a constant with a wide multiplication."""
    loops = contraction_loops(compile_for(matmul(rows, 1500, 1500, given), "x86-64-v4"), "x86-64-v4")
    lines = [line for loop in loops for line in loop]
    assert any("prefetch" in line for line in lines)
    assert [line for line in lines if re.search(r"\t(mulx?|i?div)[lq]", line)] == []


@pytest.mark.parametrize("target", WITH_FMA)
def test_an_oversize_tile_is_seen_to_spill(target):
    stage = {"vector": "i0", "lanes": find_target(target).vector_bytes // 4, "tile": {"i0": 6, "i1": 8}}
    choices = Choices({"y": {"tactic": {"block": {"i0": "all", "i1": 8}, "stages": [stage]}}})
    program = compile_for(LAYERS["matmul"], target, choices)
    assert choices.stale() == []
    assert spills(contraction_loops(program, target))
