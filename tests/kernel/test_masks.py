"""Skipping the keys that a causal mask hides changes no result, and nor does turning a fixed mask."""

import math
from dataclasses import replace

import numpy as np
import pytest

from glasswork.graph.attention import attention_scores
from glasswork.graph.broadcasting import positions
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, symbol
from glasswork.kernel.cpu.masks import horizon
from glasswork.kernel.tactic import encode
from glasswork.program.slots import Home
from glasswork.reference import interpret
from tests.support.compiled import (
    checked,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    schedule_for,
)
from tests.support.guarded import run_guarded_at

LENGTH, SIZES = symbol("length", 1), {"length": 200}


def attention(mask):
    q, k, v = (given(name, 2, 2, LENGTH, 16) for name in "qkv")
    scores = attention_scores(q, k, 0.25, Assumptions(SIZES))
    return graph_of(y=mask(scores).normalised(softmax).mix(v))


def by_places(hide):
    def mask(scores):
        row, key = (positions(scores.grouped.shape, axis) for axis in (2, 3))
        return replace(scores, grouped=hide(row, key, scores.grouped))

    return mask


@pytest.mark.parametrize(
    ("hide", "last_key"),
    [
        (lambda i, j, x: ops.select(j <= i, x, -math.inf), 10),
        (lambda i, j, x: ops.select(j < i + 3, x, -math.inf), 12),
        (lambda i, j, x: ops.select(j > i, -math.inf, x), 10),
        (lambda i, j, x: ops.select(j - i >= 2, -math.inf, x), 11),
        (lambda i, j, x: ops.select(j > i - 4, ops.select(j <= i, x, -math.inf), -math.inf), 10),
        (lambda i, j, x: ops.select(j >= i, x, -math.inf), None),
        (lambda i, j, x: ops.select(j <= i, x, -1e30), None),  # A row of lower scores would see them all.
        (lambda i, j, x: ops.select(j + j <= i, x, -math.inf), None),
    ],
)
def test_the_last_key_that_the_row_at_10_sees(hide, last_key):
    (step,) = schedule_for(attention(by_places(hide))).plan.steps
    found = horizon(step.kernel)
    assert (found and evaluate(found.place, {axis.name: 10 for axis in found.rows})) == last_key
    assert step.tactic.skip == (last_key is not None)


def test_skipping_changes_no_result():
    graph = attention(lambda x: x.banded(given("first", 2, 1, 1, 1, dtype=DType.i64), None, 0))
    (step,) = schedule_for(graph).plan.steps
    assert step.tactic.skip
    calls = []
    for first, name, value in [
        ((0, 50), "v", 1),
        ((-70, 1000), "v", 1),
        ((-(2**63), 2**63 - 1), "v", 1),
        ((0, 3), "v", np.nan),
        ((0, 3), "v", np.inf),
        ((0, 3), "k", np.nan),
    ]:
        parameters = parameters_for(graph, SIZES) | {"first": np.int64(first).reshape(2, 1, 1, 1)}
        parameters[name][1, 0, 190, 5] = value
        calls.append((parameters, SIZES))
    whole = Choices({step.origin.question.layer: {"tactic": encode(replace(step.tactic, skip=False))}})
    skipping, taking_all = (run_guarded_at(compile_for(graph, choices=x), calls) for x in (Choices(), whole))
    for call, got, want in zip(calls, skipping, taking_all, strict=True):
        np.testing.assert_array_equal(got["y"], want["y"])
        np.testing.assert_allclose(got["y"], interpret(graph, *call)["y"], 0, 1e-5)


def test_a_fixed_bias_is_turned_at_load_to_lie_along_the_lanes():
    q, k, v = (given(name, 4, 50, 16) for name in "qkv")
    scores = attention_scores(q, k, 0.25, Assumptions()).masked(learned("bias", 50, 50))
    graph = graph_of(y=scores.normalised(softmax).mix(v))
    (step,) = schedule_for(graph).plan.steps
    across_rows = {"vector": "i0", "lanes": 8, "tile": {"i0": 2}}
    tactic = {"stages": [across_rows | {"turn": True}, *[across_rows] * 5], "block": {"i0": 32}}
    program = checked(graph, choices=Choices({step.origin.question.layer: {"tactic": tactic}}))
    assert Home.WEIGHT not in {slot.home for slot in program.steps[0].slots}
