"""The onnx package's own node tests: each passes, or is refused as unsupported."""

import os

import pytest

from glasswork.onnx.operators import BY_FUNCTION_BODY, OPERATORS
from tools.conformance import Verdict, judge, node_cases

SHARES = 8
# Of the 2,228 in onnx 1.24. Each share has to do its part.
LEAST_PASSED = 1800


def operators_in(case):
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in case.model.graph.node}


def passed(cases, device):
    """Those that are not refused, once it is certain that none is wrong."""
    outcomes = [(case, judge(case, device)) for case in cases]
    assert {case.name: x.reason for case, x in outcomes if x.verdict is Verdict.wrong} == {}
    return [case for case, x in outcomes if x.verdict is not Verdict.refused]


def test_every_operator_passes_or_is_refused_on_the_reference_device():
    """The cases that spell an operator out are the longest, and are left to the CPU."""
    cases = [case for case in node_cases() if "_expanded" not in case.name]
    tested = set().union(*map(operators_in, passed(cases, "reference")))
    assert {*OPERATORS, *BY_FUNCTION_BODY} & set().union(*map(operators_in, cases)) == tested - {"Constant"}


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_every_case_passes_or_is_refused_on_the_cpu(share):
    assert len(passed(node_cases()[share::SHARES], "cpu")) >= LEAST_PASSED / SHARES


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_each_operator_passes_on_a_gpu(gpu, share):
    """One case of each, since a case takes PoCL half a second. TEST_EVERY_CASE=1 takes them all."""
    if os.environ.get("TEST_EVERY_CASE"):
        assert len(passed(node_cases()[share::SHARES], gpu)) >= LEAST_PASSED / SHARES
        return
    operators = set(sorted(OPERATORS)[share::SHARES]) & set().union(*map(operators_in, node_cases()))
    for case in sorted(node_cases(), key=lambda case: len(case.model.graph.node)):
        if operators & operators_in(case) and passed([case], gpu):
            operators -= operators_in(case)
    assert operators == set()
