"""The random graphs cover the IR, and their comparison forgives rounding and nothing else."""

from functools import cache

import numpy as np
import pytest

from glasswork.ir.dtype import DType
from glasswork.ir.op import KERNEL_ONLY, PARAMETERS, Op
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import format_graph
from glasswork.reference import evaluate, interpret
from tests.reference.error_bounds import FUNCTIONS
from tests.support.random_graphs import assert_matches, random_case


@cache
def cases():
    return [random_case(seed) for seed in range(300)]


def run_differently(case):
    """As a compiler might: sums in float32 and backwards, fused multiply-adds, functions three ulps off."""
    rng = np.random.default_rng(0)
    values = {}
    for node in case.graph.nodes:
        if node.op in PARAMETERS:
            values[node] = case.parameters[node.attrs["name"]]
            continue
        inputs = [values[x] for x in node.inputs]
        result = evaluate(node, inputs, case.sizes)
        if node.dtype.is_float and node.op is not Op.CAST:
            with np.errstate(all="ignore"):
                result = np.asarray(differently(node, result, values, rng)).astype(node.dtype.numpy)
        values[node] = result
    return {name: values[node] for name, node in case.graph.outputs.items()}


def differently(node, result, values, rng):
    dtype = node.dtype.accumulator.numpy
    inputs = [values[x].astype(dtype) for x in node.inputs]
    ufunc = {Op.ADD: np.add, Op.MUL: np.multiply}.get(node.attrs.get("kind"))
    if node.op is Op.CONTRACT:
        return np.einsum(node.attrs["spec"], *inputs)
    if node.op is Op.REDUCE and ufunc:
        return ufunc.reduce(np.flip(inputs[0], node.attrs["axes"]), node.attrs["axes"])
    if node.op is Op.SCAN and ufunc:
        return ufunc.accumulate(inputs[0], node.attrs["axis"])
    if node.op is Op.FMA:
        return inputs[0] * inputs[1] + inputs[2]
    if node.op is Op.ADD and node.inputs[0].op is Op.MUL:
        a, b = (
            values[x].astype(np.longdouble if dtype == np.float64 else np.float64)
            for x in node.inputs[0].inputs
        )
        return a * b + inputs[1]
    if node.op is Op.MAX:
        return np.maximum(*inputs[::-1])
    if node.op in FUNCTIONS:
        return result.astype(dtype) * (1 + rng.integers(-3, 4, result.shape) * np.finfo(dtype).eps)
    return result


def test_the_cases_cover_the_ir():
    nodes = [node for case in cases() for node in case.graph.nodes]
    assert {node.op for node in nodes} == set(Op) - KERNEL_ONLY - {Op.CUSTOM, Op.COPY}
    assert {node.dtype for node in nodes} == set(DType)
    outputs = [value for case in cases() for value in case.expected.values()]
    assert {0, 1} <= {value.array.size for value in outputs}
    assert {Op.INPUT, Op.PERMUTE} <= {value.node.op for value in outputs}
    assert any(np.isnan(value.wide).any() for value in outputs)
    assert any(case.sizes for case in cases())


def test_a_seed_gives_one_case():
    first, again = cases()[7], random_case(7)
    assert format_graph(first.graph) == format_graph(again.graph)
    np.testing.assert_equal(first.parameters, again.parameters)


def test_the_text_of_each_case_reads_back():
    for case in cases():
        graph = parse_graph(format_graph(case.graph), "text")
        assert (graph.inputs, graph.outputs, graph.layers) == (
            case.graph.inputs,
            case.graph.outputs,
            case.graph.layers,
        )


def test_the_reference_matches_and_so_does_other_rounding():
    for case in cases():
        assert_matches(case, interpret(case.graph, case.parameters, case.sizes))
        assert_matches(case, run_differently(case))


@pytest.mark.slow
def test_other_rounding_matches_on_many_more():
    for seed in range(300, 4000):
        case = random_case(seed)
        assert_matches(case, run_differently(case))


def test_elements_in_the_wrong_place_do_not_match():
    for case in cases():
        for name, value in case.expected.items():
            finite = value.wide[np.isfinite(value.wide)]
            if finite.size and np.ptp(finite) > 0.25 * np.abs(finite).max() + 1e-5:
                got = {each: want.array for each, want in case.expected.items()}
                with pytest.raises(AssertionError, match=f"output '{name}' is wrong"):
                    assert_matches(case, got | {name: np.roll(value.array, 1)})


def test_most_float32_results_are_checked_to_four_digits():
    outputs = [value for case in cases() for value in case.expected.values() if value.node.dtype is DType.f32]
    tight = [
        (value.error <= 1e-4 * np.fmax.reduce(abs(value.wide), None, initial=0)).all() for value in outputs
    ]
    assert np.mean(tight) > 0.8
