"""Loads and stores of a part of a vector: every length, every width of element, and not a byte too many."""

import re
from itertools import pairwise

import numpy as np
import pytest

from glasswork.devices.cpu.llvm import assembly
from glasswork.devices.cpu.targets import find_target
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import evaluate, symbol
from glasswork.ir.node import make
from glasswork.ir.op import Op
from tests.support.compiled import LEVELS, RUNNABLE, assert_same_bits, compile_for, given, graph_of
from tests.support.guarded import run_guarded, run_guarded_at

QUICK = [("native", 16), ("x86-64-v3", 8), ("x86-64", 4)]
each_form = pytest.mark.parametrize(
    ("target", "lanes"),
    [
        pytest.param(target, lanes, marks=() if (target, lanes) in QUICK else pytest.mark.slow)
        for target in RUNNABLE
        for lanes in (2, 4, 8, 16, 32, 64)
    ],
)
each_width = pytest.mark.parametrize(
    "dtype",
    [DType.bool, DType.u8, DType.i16, DType.f16, DType.f32, DType.i64, DType.f64],
    ids=lambda dtype: dtype.name,
)


def numbers(length, dtype):
    values = np.arange(length) * 7 % 23 + 1
    return values % 2 == 0 if dtype is DType.bool else values.astype(dtype.numpy)


def changed(x):
    return ~x if x.dtype in (DType.bool, np.bool_) else x + x


def vectorised(graph, target, lanes, axis="i0"):
    tactic = {"stages": [{"vector": axis, "lanes": lanes}], "block": {"i0": "all"} if axis == "i0" else {}}
    choices = Choices({name: {"tactic": tactic} for name in graph.outputs})
    program = compile_for(graph, target, choices)
    assert choices.stale() == []
    return program


@each_form
@each_width
def test_a_known_tail_of_every_length(target, lanes, dtype):
    feeds = {f"x{n}": numbers(n, dtype) for n in range(2, lanes + 2)}
    graph = graph_of(**{f"2{name}": changed(given(name, x.size, dtype=dtype)) for name, x in feeds.items()})
    got = run_guarded(vectorised(graph, target, lanes), feeds)
    assert_same_bits(got, {f"2{name}": changed(x) for name, x in feeds.items()})


@each_form
@each_width
@pytest.mark.parametrize("step", [1, 3], ids=["contiguous", "strided"])
def test_a_tail_that_only_the_run_knows(target, lanes, dtype, step):
    n = symbol("n", 1)
    x = given("x", step * (n - 1) + 1, dtype=dtype)
    program = vectorised(graph_of(y=changed(ops.slice_(x, [0], [n], [step]))), target, lanes)
    sizes = [{"n": length} for length in range(1, 2 * lanes + 2)]
    calls = [({"x": numbers(evaluate(x.size, each), dtype)}, each) for each in sizes]
    for (feeds, _), got in zip(calls, run_guarded_at(program, calls), strict=True):
        assert_same_bits(got, {"y": changed(feeds["x"][::step])})


@each_form
@pytest.mark.parametrize(("kind", "function"), [(Op.ADD, np.sum), (Op.MAX, np.max), (Op.MUL, np.prod)])
def test_idle_lanes_add_nothing_to_a_reduction(target, lanes, kind, function):
    # An idle lane reads 0, so here it holds 2, and every real one holds -1.
    graph = graph_of(y=ops.reduce(given("x", symbol("n", 1)) + 2, kind, [0]))
    calls = [({"x": np.full(n, -3, np.float32)}, {"n": n}) for n in range(1, 2 * lanes + 2)]
    got = run_guarded_at(vectorised(graph, target, lanes, "r0"), calls)
    assert [each["y"] for each in got] == [function(feeds["x"] + 2) for feeds, _ in calls]


@pytest.mark.parametrize("dtype", [DType.f16, DType.f32], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize(
    "length", [pytest.param(n, marks=() if n == 7 else pytest.mark.slow) for n in (4, 7, 11, 16)]
)
def test_a_square_is_transposed_with_any_number_of_rows_left(length, dtype):
    feeds = {f"x{n}": np.arange(n * length, dtype=np.float32).reshape(n, length) for n in range(17, 33)}
    turned = {f"{name}t": ops.permute(given(name, *x.shape), [1, 0]) for name, x in feeds.items()}
    graph = graph_of(**{name: ops.cast(x, dtype) for name, x in turned.items()})
    stage = {"vector": "i0", "lanes": 16, "tile": {"i1": length}}
    tactic = {"stages": [stage], "block": {"i0": "all", "i1": "all"}}
    choices = Choices({name: {"tactic": tactic} for name in graph.outputs})
    got = run_guarded(compile_for(graph, "native", choices), feeds)
    assert choices.stale() == []
    assert_same_bits(got, {f"{name}t": x.T.astype(dtype.numpy, order="C") for name, x in feeds.items()})


@pytest.mark.parametrize("target", LEVELS[2:])
def test_polynomials_are_still_side_by_side_in_the_instructions(target):
    """In one chain after another, each multiply-add would take the result of the one before it."""
    (listing,) = compile_for(graph_of(y=make(Op.ERF, given("x", 1024))), target).listings.values()
    steps = re.findall(r"fmla\s+(v\d+)|vfmadd.*(%\w+)", assembly(listing.source, find_target(target)))
    waiting = sum(step == following for step, following in pairwise(steps))
    assert waiting < len(steps) // 4
