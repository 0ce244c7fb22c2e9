"""Prefetching asks for the right lines, and changes no result, whichever axes a product is left with."""

import re
from itertools import product

import numpy as np
import pytest

from glasswork.graph.attention import attend
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, symbol
from glasswork.ir.node import constant
from glasswork.kernel.backends import lower
from glasswork.kernel.loops import Let, Loop, Prefetch
from tests.support.compiled import compile_for, given, graph_of, learned, run_program, schedule_for

LINE = 16  # elements


@pytest.mark.parametrize("pack", [[], [0]])
@pytest.mark.parametrize(("m", "k", "n"), list(product([1, 3], repeat=3)))
def test_a_product_with_axes_of_one(m, k, n, pack):
    arrays = {"a": np.arange(m * k, dtype="f").reshape(m, k) + 2, "b": np.full((k, n), 3, "f")}
    a, b = (ops.input_(name, DType.f32, array.shape) for name, array in arrays.items())
    graph = Graph((a, b), {"y": ops.contract(a, b, "mk,kn->mn")})
    forced = {"stages": [{"pack": pack, "prefetch": True, "claim": True}]}
    choices = Choices({"graph": {"tactic": forced}})
    got = run_program(compile_for(graph, "native", choices), graph, arrays, {})
    assert choices.made["graph"]["tactic"]["stages"][0]["prefetch"]
    np.testing.assert_array_equal(got["y"], arrays["a"] @ arrays["b"])


def lines_asked_for(statements, at):
    for statement in statements:
        if isinstance(statement, Prefetch):
            yield statement.access.buffer, evaluate(statement.access.index, at) // LINE
        elif isinstance(statement, Let):
            at = at | {statement.var.name: min(evaluate(x, at) for x in statement.least_of)}
        elif isinstance(statement, Loop):
            for step in range(evaluate(statement.count, at)):
                yield from lines_asked_for(statement.body, at | {statement.var.name: step})


def test_a_product_claims_each_line_of_its_result_once_and_fetches_all_rows_but_the_first_tiles():
    graph = graph_of(y=ops.contract(given("x", 24, 64), learned("w", 64, 32), "mk,kn->mn"))
    how = {"vector": "i0", "lanes": 8, "tile": {"i0": 4, "i1": 3, "r0": 4}, "pack": [1]}
    tactic = {"stages": [how | {"prefetch": True, "claim": True}], "block": {"i0": "all", "i1": "all"}}
    (step,) = schedule_for(graph, "x86-64-v3", Choices({"y": {"tactic": tactic}})).plan.steps
    asked = list(lines_asked_for(lower(step.kernel, step.tactic).body, {}))
    assert sorted(line for buffer, line in asked if buffer == "out") == list(range(24 * 32 // LINE))
    assert {line for buffer, line in asked if buffer == "b0"} >= set(range(3 * 64 // LINE, 24 * 64 // LINE))


def test_only_an_output_is_fetched_to_be_written():
    graph = graph_of(y=ops.contract(given("x", 48, 512), learned("w", 512, 1024), "mk,kn->mn"))
    program = compile_for(graph, "x86-64-v3")
    source = program.listings[program.steps[0].kernel].source
    intents = re.findall(r"call void @llvm.prefetch\S*\(ptr \S+, i32 (\d)", source)
    assert 0 < intents.count("1") < len(intents)


def test_a_token_fetches_its_own_heads_keys_a_page_ahead():
    length, sizes = symbol("length", 1), {"length": 100}
    q, k, v = given("q", 8, 1, 64), given("k", 2, length, 64), given("v", 2, length, 64)
    graph = graph_of(y=attend(q, k, v, constant(0.125, DType.f32), None, False, Assumptions(sizes)))
    (step,) = schedule_for(graph, "x86-64-v3", Choices(disabled=["chunks"])).plan.steps
    loops = lower(step.kernel, step.tactic)
    asked = set(lines_asked_for(loops.body, sizes | {loops.task.name: 0}))
    page, lines = 1024 // LINE, 100 * 64 // LINE
    assert len(asked) == lines
    assert {line for _, line in asked} == set(range(page, page + lines))
