"""Random attention, for prompts and for single tokens, each with several sizes to run one plan at."""

import random

from glasswork.graph.attention import attention_scores, join_heads
from glasswork.graph.reductions import masked_softmax, softmax
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from tests.support.compiled import given, graph_of, learned
from tests.support.random_chains import Chain


def random_attention(seed):
    rng = random.Random(seed)
    heads, group, width = rng.randint(1, 3), rng.randint(1, 4), rng.choice([3, 8, 16, 40])
    queries = rng.choice([1, 1, 3, 70, 70, symbol("queries", 1), symbol("queries", 1)])
    keys = queries + rng.choice([0, 21, symbol("past", 0), symbol("past", 0)])
    q = given("q", 1, heads * group, queries, width)
    k, v = (given(name, 1, heads, keys, width) for name in "kv")
    if rng.random() < 0.3:
        q = ops.exp(-abs(q))  # so that the kernel has a stage that does not walk the keys
    scores = attention_scores(q, k, width**-0.5, Assumptions({"queries": 9, "past": 9}))
    if rng.random() < 0.3:
        scores = scores.capped(5).masked(given("bias", queries, keys))
    elif isinstance(queries * keys, int):
        scores = scores.masked(learned("bias", rng.choice([1, heads * group]), queries, keys))
    normalise = rng.choice([softmax, masked_softmax])
    if rng.random() < 0.7:
        # A first place that is negative hides every key from the first queries.
        first = ops.index(keys - queries - rng.choice([0, 0, 30]))
        scores = scores.banded(first, rng.choice([None, None, 9]), rng.choice([0, 0, 2]))
        normalise = masked_softmax
    weights = scores.normalised(normalise)
    if rng.random() < 0.2:
        weights = scores.with_sinks(given("sinks", heads * group))
    y = weights.mix(v)
    sizes = [{"queries": n, "past": past} for n, past in ((1, 0), (5, 43), (37, 0), (150, 101))]
    return Chain(graph_of(y=join_heads(y) if rng.random() < 0.5 else y), sizes)
