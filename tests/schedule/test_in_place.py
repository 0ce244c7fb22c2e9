"""Updates and scatters reuse their base's buffer only where nothing can tell."""

import random

import numpy as np
import pytest

from glasswork.errors import BoundsError
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.ir.text import format_graph
from glasswork.reference import interpret
from tests.support.compiled import (
    RUNNABLE,
    assert_close,
    assert_same_bits,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_graph,
    run_program,
)
from tests.support.guarded import run_guarded
from tests.support.seeds import seeds

SHAPE = (6, 6)


def corner(rng, sizes):
    return [rng.randint(0, n - size) for n, size in zip(SHAPE, sizes, strict=True)]


def box(rng, x, sizes):
    return ops.slice_(x, corner(rng, sizes), sizes)


def updated(rng, base, other):
    sizes = [rng.randint(0, n) for n in SHAPE]
    return ops.update(base, box(rng, other, sizes), corner(rng, sizes))


def scattered(rng, base, other):
    axis, count, depth = rng.choice([(0, 4, 1), (1, 5, 1), (0, 1, 1), (0, 6, 2)])
    sources = [ops.reshape(box(rng, rng.choice([base, other]), [1, count]), [count]) for _ in range(depth)]
    indices = [(ops.cast(x, DType.i64) & 7) - 3 for x in sources]
    shape = ops.gather(base, indices, axis).shape
    updates = ops.reshape(box(rng, other, [*shape, 1][:2]), shape)
    return ops.scatter(base, updates, indices, axis, rng.choice([Op.UPDATE, Op.ADD, Op.MUL, Op.MAX]))


MOVES = [updated, updated, scattered, scattered]
MOVES += [
    lambda _, a, b: a * 3 + b,
    lambda _, a, b: ops.permute(a, [1, 0]),
    lambda _, a, b: ops.contract(a, b, "mk,kn->mn"),
    lambda rng, a, b: ops.cast(ops.argsort(a, rng.randrange(2), rng.random() < 0.5), DType.i32) + b,
]


def random_updates(seed):
    """In integers, so that every result is exact. Old values are read again often, which forbids reuse."""
    rng = random.Random(seed)
    values = [learned("w", *SHAPE, dtype=DType.i32), *(given(name, *SHAPE, dtype=DType.i32) for name in "ab")]
    for _ in range(rng.randint(1, 7)):
        base = rng.choice([values[-1], rng.choice(values)])
        values.append(rng.choice(MOVES)(rng, base, rng.choice(values)))
    outputs = [values[-1], *rng.choices(values, k=rng.randint(0, 3))]
    rng.shuffle(outputs)
    numbers = np.random.default_rng(seed).integers(-9, 10, (3, *SHAPE), np.int32)
    return graph_of(**{f"y{k}": x for k, x in enumerate(outputs)}), dict(zip("wab", numbers, strict=True))


@seeds(0, 30, 300)
def test_random_updates_give_the_reference_with_and_without_donation(seed):
    graph, parameters = random_updates(seed)
    print(format_graph(graph))
    expected, target = interpret(graph, parameters), RUNNABLE[seed % len(RUNNABLE)]
    program = compile_for(graph, target, Choices(seed=seed if seed % 2 else None))
    assert_same_bits(run_guarded(program, parameters), expected)
    assert_same_bits(run_program(program, graph, parameters), expected)

    donated = "ab"[: 1 + seed % 3]
    program = compile_for(graph, target, Choices(seed=seed if seed % 2 else None), donated=set(donated))
    copies = {name: array.copy() for name, array in parameters.items()}
    assert_same_bits(run_program(program, graph, copies), expected)
    assert all(np.array_equal(copies[name], parameters[name]) for name in copies if name not in donated)


def test_a_donated_cache_is_never_copied():
    at = symbol("at", 0, 99)
    graph = graph_of(
        y=ops.update(given("cache", 100, 8), given("row", 1, 8), [at, 0]), past=given("past", at)
    )
    feeds = parameters_for(graph, {"at": 7})
    expected = interpret(graph, feeds, {"at": 7})
    program = compile_for(graph, donated={"cache"})
    got = run_program(program, graph, feeds, {"at": 7})
    assert_same_bits(got, expected)
    assert got["y"] is feeds["cache"]
    assert sum(slot.name == "cache" for step in program.steps for slot in step.slots) == 1


def test_a_scatter_outside_its_table_is_an_error():
    indices = given("ids", 3, dtype=DType.i64)
    graph = graph_of(put=ops.scatter(given("table", 5, 8), given("rows", 3, 8), [indices], 0, Op.ADD))
    with pytest.raises(BoundsError, match="layer 'put': index -6 is out of range for a table of 5"):
        run_graph(graph, parameters_for(graph) | {"ids": np.array([4, -6, 0])})


N, M = symbol("n", 0, 5), symbol("m", 0)
PICKS = given("picks", N, dtype=DType.i64)


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize(
    "node",
    [
        ops.update(learned("w", 8, 4), learned("v", 1, 4), [N, 0]),
        ops.update(ops.exp(given("x", 8, M)), given("v", N, M), [5 - N, 0]),
        ops.scatter(given("x", 4, M), given("v", N, M), [PICKS], 0, Op.ADD),
        ops.scatter(given("x", M, 8), given("v", M, N), [ops.iota(N)], 1, Op.UPDATE),
    ],
    ids=["a moving box of weights", "a growing box", "repeated indices", "known indices"],
)
def test_updates_whose_sizes_and_places_are_symbols(node, seed):
    graph = graph_of(y=node, n=PICKS, m=given("columns", M))
    program = compile_for(graph, choices=Choices(seed=seed))
    for sizes in ({"n": 3, "m": 21}, {"n": 0, "m": 1}, {"n": 5, "m": 0}):
        parameters = parameters_for(graph, sizes)
        assert_close(run_guarded(program, parameters, sizes), graph, parameters, sizes)
