"""The onnx package's own node tests: each passes, or is refused as unsupported."""

import os
import warnings
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import glasswork as gw
from glasswork.errors import UnsupportedError
from glasswork.onnx.operators import BY_FUNCTION_BODY, OPERATORS
from glasswork.onnx.source import open_model
from tests.support.onnx_models import assert_close
from tests.support.onnx_text import flat

SHARES = 8
# The suite counts the part of a window that overhangs the padding. ONNX Runtime and PyTorch do not.
OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_disputed(name):
    # The standard's expansion of LogSoftmax is less exact than these cases ask of the operator itself.
    return name == OVERHANG or ("small_log_probability" in name and "expanded" in name)


def has_no_case(operator):
    """The suite has some of these only inside subgraphs."""
    return operator.startswith(("Sequence", "Optional", "ConcatFromSequence"))


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases() if not is_disputed(case.name)]


def as_array(value):
    if value is None or isinstance(value, list):
        return value and list(map(as_array, value))
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def run(case, run_model):
    open_model(case.model).signature()
    inputs, _ = case.data_sets[0]
    feeds = {info.name: as_array(value) for info, value in zip(case.model.graph.input, inputs, strict=True)}
    return flat(run_model(case.model, feeds))


def check(cases, run_model):
    """The names of the cases that are wrong, and the operators of all that are not refused."""
    wrong, tested = [], set()
    for case in cases:
        try:
            got = run(case, run_model)
        except UnsupportedError:
            continue
        want = flat(map(as_array, case.data_sets[0][1]))
        # The suite's 16-bit results are themselves rounded at every step.
        rtol = max(case.rtol, {"float16": 4e-3, "bfloat16": 3e-2}.get(want[0].dtype.name, 0))
        try:
            assert_close(got, want, rtol, case.atol)
        except AssertionError:
            wrong.append(case.name)
        tested.update(node.op_type for node in case.model.graph.node)
    return wrong, tested


def test_every_case_passes_or_is_refused(cases):
    wrong, tested = check(cases, partial(run_on, "reference"))
    assert wrong == []
    assert {name for name in {*OPERATORS, *BY_FUNCTION_BODY} - tested if not has_no_case(name)} == set()


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_each_operator_passes_on_a_gpu(cases, gpu, share):
    """One case of each, since a case takes PoCL half a second. TEST_EVERY_CASE=1 takes them all."""
    operators, run_model = set(sorted(OPERATORS)[share::SHARES]), partial(run_on, gpu)
    if os.environ.get("TEST_EVERY_CASE"):
        assert check(cases[share::SHARES], run_model)[0] == []
        return
    for case in sorted(cases, key=lambda case: len(case.model.graph.node)):
        if any(node.op_type in operators for node in case.model.graph.node):
            wrong, tested = check([case], run_model)
            assert wrong == []
            operators -= tested
    assert all(map(has_no_case, operators))


def run_on(device, model, feeds):
    return list(gw.load(model, device=device).run(feeds).values())
