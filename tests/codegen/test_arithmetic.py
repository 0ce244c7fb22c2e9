"""Every elementwise primitive and cast on every type, at edge values, as scalars and as vectors."""

import itertools

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.node import constant, make
from glasswork.ir.op import Op
from tests.support.compiled import RUNNABLE, compile_for, given, graph_of, run_program
from tests.support.edges import TOLERANCE, each_dtype, edges, faults, operations
from tests.support.emulated import Emulator
from tests.support.guarded import run_guarded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about NaNs and overflows

QUICK = [("native", 1), ("native", 16), ("armv8-a", 4)]
FORMS = [
    pytest.param(*form, marks=() if form in QUICK else pytest.mark.slow)
    for form in itertools.product(dict.fromkeys([*RUNNABLE, "armv8-a"]), (1, 2, 4, 8, 16, 64))
]


def with_lanes(graph, target, lanes):
    stage = {"vector": "i0", "lanes": lanes} if lanes > 1 else {}
    tactic = {"block": {"i0": "all"}, "stages": [stage]}
    choices = Choices({graph.names[node]: {"tactic": tactic} for node in graph.outputs.values()})
    program = compile_for(graph, target, choices)
    assert choices.stale() == []
    return program


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    emulators = []

    def run(target, program, feeds, sizes=None):
        if target in RUNNABLE:
            return run_guarded(program, feeds, sizes)
        if target != "armv8-a":
            pytest.skip(f"this CPU does not run {target}")
        if not emulators:
            emulators.append(Emulator(tmp_path_factory.mktemp("arm")))
        return emulators[0].run(program, feeds, sizes)

    return run


@each_dtype
@pytest.mark.parametrize(("target", "lanes"), FORMS)
def test_every_operation_on_every_pair_of_edge_values(run, dtype, target, lanes):
    a, b = (x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype)))
    size = -(-a.size // 64) * 64  # Whole vectors only, which halves the code. Tails have tests of their own.
    feeds = {"a": np.resize(a, size), "b": np.resize(b, size), "c": np.arange(size) % 3 == 0}
    graph = graph_of(**operations(*(given(name, size, dtype=DType.of(x.dtype)) for name, x in feeds.items())))
    assert faults(graph, run(target, with_lanes(graph, target, lanes), feeds), feeds) == []


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize("target", ["native", "x86-64-v3", "x86-64", "armv8-a"])
@pytest.mark.parametrize("length", [3, 5, 14, symbol("n", 1)], ids=str)
def test_every_operation_on_a_part_of_a_vector(run, dtype, target, length):
    size, sizes = (length, {}) if isinstance(length, int) else (11, {"n": 11})
    a, b = np.random.default_rng(size).choice(edges(dtype), (2, size))
    feeds = {"a": a, "b": b, "c": np.arange(size) % 3 == 0}
    graph = graph_of(**operations(*(given(k, length, dtype=DType.of(x.dtype)) for k, x in feeds.items())))
    assert faults(graph, run(target, with_lanes(graph, target, 16), feeds, sizes), feeds, sizes) == []


@each_dtype
def test_constants_keep_their_values(dtype):
    values = edges(dtype)
    x, picks = given("x", len(values), dtype=dtype), given("picks", len(values), dtype=DType.i32)
    y = x
    for number, value in enumerate(values):
        y = ops.select(ops.equal(picks, number), constant(value, dtype), y)
    graph = graph_of(y=y)
    feeds = {"x": np.roll(values, 1), "picks": np.arange(len(values), dtype=np.int32)}
    assert run_program(compile_for(graph), graph, feeds)["y"].tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", [DType.i8, DType.u32, DType.i64, DType.f32], ids=lambda dtype: dtype.name)
def test_a_constant_operand_gives_what_a_loaded_one_would(dtype):
    """Both the printer and LLVM treat constants apart: they multiply to divide, and skip tests for NaN."""
    values = edges(dtype)
    x = given("x", 64, dtype=dtype)
    kinds = (Op.MAX, Op.MIN, Op.DIV) + ((Op.REM, Op.SHL, Op.SHR) if dtype.is_integer else ())
    numbers = [np.nan, -np.inf, 0, 3] if dtype.is_float else {0, 7, dtype.lowest, max(dtype.lowest, -1)}
    outputs = {f"{op} x {n}": make(op, x, constant(n, dtype)) for op in kinds for n in numbers}
    outputs |= {f"{op} {n} x": make(op, constant(n, dtype), x) for op in kinds[:3] for n in numbers}
    graph, feeds = graph_of(**outputs), {"x": np.resize(values, 64)}
    assert faults(graph, run_program(compile_for(graph), graph, feeds), feeds) == []


@pytest.mark.parametrize("dtype", TOLERANCE, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("target", RUNNABLE)
def test_a_multiply_add_where_rounding_once_or_twice_is_the_same(dtype, target):
    values = np.array([0, -0.0, 1, -1.5, 3, np.inf, -np.inf, np.nan]).astype(dtype.numpy)
    feeds = dict(zip("abc", (x.ravel() for x in np.meshgrid(values, values, values)), strict=True))
    graph = graph_of(y=ops.fma(*(given(name, len(values) ** 3, dtype=dtype) for name in feeds)))
    assert faults(graph, run_program(compile_for(graph, target), graph, feeds), feeds) == []


def test_any_nonzero_byte_is_true():
    a, b = (given(name, 40, dtype=DType.bool) for name in "ab")
    graph = graph_of(both=a & b, count=ops.cast(a, DType.i32))
    raw = {"a": np.arange(40, dtype=np.uint8) * 6, "b": np.ones(40, np.uint8)}
    got = run_program(compile_for(graph), graph, {name: x.view(bool) for name, x in raw.items()})
    assert got["both"].view(np.uint8).tolist() == got["count"].tolist() == [0] + [1] * 39
