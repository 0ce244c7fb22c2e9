"""Attention in chunks of keys gives what it gives whole, at any length and with any scores."""

from dataclasses import replace

import numpy as np
import pytest

from glasswork.compiler.pipeline import schedule_graph
from glasswork.errors import TacticsError
from glasswork.graph.attention import attention_scores, join_heads
from glasswork.graph.reductions import masked_softmax, softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, symbol
from glasswork.kernel.softmax import without_nan
from glasswork.program.slots import Home
from glasswork.reference import interpret
from tests.support.compiled import (
    checked,
    compile_for,
    given,
    graph_of,
    parameters_for,
    schedule_for,
    target_of,
)
from tests.support.guarded import run_guarded_at

KEYS = symbol("keys", 1)
NORMALISERS = {
    "softmax": lambda scores: scores.normalised(softmax),
    "masked": lambda scores: scores.normalised(masked_softmax),
    "no NaN": lambda scores: scores.normalised(lambda *given: without_nan(softmax(*given))),
    "sinks": lambda scores: scores.capped(30).with_sinks(given("sinks", 6)),
}


def token(normaliser="softmax", heads=3, queries=1):
    q = given("q", 1, 2 * heads, queries, 16)
    k, v = (given(name, 1, heads, KEYS, 16) for name in "kv")
    scores = attention_scores(q, k, 0.25, Assumptions({"keys": 100})).masked(given("mask", KEYS))
    return graph_of(y=join_heads(NORMALISERS[normaliser](scores).mix(v)))


def in_chunks(graph, count):
    """Returns a gate that forces the number of chunks."""
    schedule_for(graph, choices=(choices := Choices()))
    (layer,) = [layer for layer, made in choices.made.items() if "chunks" in made]
    return Choices({layer: {"chunks": count}})


def edge_cases(graph):
    for keys in (1, 5, 16, 47, 48, 49, 333):
        yield parameters_for(graph, {"keys": keys}), {"keys": keys}
    for name, places, value in [
        ("mask", np.s_[:70], -np.inf),  # Whole chunks are hidden.
        ("mask", np.s_[:], -np.inf),
        ("mask", np.s_[:], -3e38),
        ("mask", np.s_[80], 500),
        ("mask", np.s_[40], np.nan),
        ("mask", np.s_[40], np.inf),
        ("v", np.s_[0, 0, 31:33, 0], np.inf),
        ("v", np.s_[0, 1, 99, 1], np.nan),
    ]:
        parameters = parameters_for(graph, {"keys": 100})
        parameters[name][places] = value
        yield parameters, {"keys": 100}


@pytest.mark.parametrize("normaliser", NORMALISERS)
def test_chunks_give_the_reference(normaliser):
    graph = token(normaliser)
    program, calls = compile_for(graph, choices=in_chunks(graph, 3)), list(edge_cases(graph))
    assert "in chunk" in program.listings[program.steps[0].kernel].ir
    for (parameters, sizes), got in zip(calls, run_guarded_at(program, calls), strict=True):
        np.testing.assert_allclose(got["y"], interpret(graph, parameters, sizes)["y"], 0, 1e-5)


@pytest.mark.parametrize(
    ("heads", "queries", "cores", "chunks"),
    [(3, 1, 2, 2), (3, 1, 16, 5), (8, 1, 16, 2), (8, 1, 4, 1), (3, 1, 1, 1), (3, 64, 16, 1)],
)
def test_the_default_cuts_a_tokens_keys_only_to_share_them_out(heads, queries, cores, chunks):
    target, choices = replace(target_of("x86-64-v4"), cores=cores), Choices()
    steps = schedule_graph(token(heads=heads, queries=queries), target, choices).plan.steps
    assert [made["chunks"] for made in choices.made.values() if "chunks" in made] == [chunks]
    assert len(steps) == (1 if chunks == 1 else 2)


def test_one_task_reads_a_chunk_for_all_the_heads_that_share_it():
    graph = token()
    first, second = compile_for(graph, choices=in_chunks(graph, 4)).steps
    assert [evaluate(step.tasks, {"keys": 1000}) for step in (first, second)] == [3 * 4, 1]


def test_a_tactic_for_the_whole_kernel_is_still_followed():
    graph, whole = token(), Choices(disabled=["chunks"])
    target = replace(target_of("x86-64-v3"), cores=16)
    schedule_graph(graph, target, whole)
    older = Choices({x: {k: v for k, v in made.items() if k != "chunks"} for x, made in whole.made.items()})
    assert len(schedule_graph(graph, target, older).plan.steps) == 1
    assert older.stale() == []


@pytest.mark.parametrize("count", [0, True, "2", 1 << 20])
def test_a_bad_count_is_an_error(count):
    with pytest.raises(TacticsError, match="whole number from 1"):
        schedule_for(token(), choices=in_chunks(token(), count))


@pytest.mark.parametrize(("queries", "is_copied"), [(1, False), (64, True)])
def test_a_token_scales_its_keys_as_it_reads_them(queries, is_copied):
    """PyTorch's exporter scales the queries and the keys, each by the root of the factor."""
    q, v = given("q", 1, 6, queries, 16), given("v", 1, 3, KEYS, 16)
    k = ops.update(given("k", 1, 3, KEYS, 16), given("new", 1, 3, 1, 16), [0, 0, KEYS - 1, 0])
    scores = attention_scores(q * 0.5, k * 0.5, 1, Assumptions({"keys": 100}))
    graph = graph_of(y=scores.normalised(softmax).mix(v), present=k)
    program = checked(graph, sizes={"keys": 100})
    room = [*(x.nbytes for x in program.main.slots(Home.ARENA)), *(x.scratch for x in program.steps)]
    assert (max(evaluate(x, {"keys": 1000}) for x in room) >= 1000 * 16 * 4) == is_copied
    scoring = next(x for x in program.listings.values() if "exp(" in x.ir)
    assert is_copied or "masked.gather" not in scoring.source
