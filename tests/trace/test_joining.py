"""A model's segments are counted while they run, and joined into one compilation."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.trace.joining import whole_models
from glasswork.trace.reader import read_trace
from glasswork.view.documents import Documents
from glasswork.view.models import ViewedModels
from tests.support.viewed import TRIPS, edited, looping_model

CALLS = 40


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Only the last call takes the other branch, and its number is none of those that are kept."""
    x = np.random.default_rng(0).standard_normal((16, 64), np.float32)
    with gw.record(path := tmp_path_factory.mktemp("traces") / "t.gwtrace"):
        model = gw.load(looping_model())
        for sign in [1] * (CALLS - 1) + [-1]:
            model.run({"x": sign * x})
    return path


def test_each_route_is_one_model_with_its_trips(path):
    trace = read_trace(path)
    usual, rare = whole_models(trace)
    for model in usual, rare:
        assert [(x.resumes_at, x.trips) for x in model.segments] == [
            (None, 1),
            ("gate", 1),
            ("repeat", TRIPS),
            ("repeat", 1),
        ]
        for x in model.segments:
            own = trace.compilations[x.compilation].plan.steps
            assert [model.plan.steps[k].kernel for k in x.steps] == [step.kernel for step in own]
    assert (len(usual.runs), len(rare.runs)) == (18, 1)
    assert len(trace.compilations[usual.segments[2].compilation].runs) == 18 * 9
    assert len(set(ViewedModels(trace).labels())) == 2


def test_the_joined_graphs_are_those_of_the_segments(path):
    trace = read_trace(path)
    whole, _ = whole_models(trace)
    parts = [trace.compilations[x.compilation] for x in whole.segments]
    assert sum(bool(x.history.rewrites) for x in parts) > 1

    def operations(*graphs):
        nodes = (x for graph in graphs for x in graph.nodes.values())
        return sorted((x.op, x.type, x.layers) for x in nodes if x.is_operation)

    assert operations(whole.graph) == operations(*(x.graph for x in parts))
    for k, each in enumerate(whole.passes):
        own = (x.history.graph(x.passes[k].rewrites.stop) for x in parts)
        assert operations(whole.history.graph(each.rewrites.stop)) == operations(*own)
    assert [whole.graph.nodes[k].name for k in whole.graph.inputs] == ["x"]


@pytest.mark.parametrize("left_out", [None, "modelcall"], ids=["today", "as 0.1.0 wrote it"])
def test_every_document_is_made(path, left_out, tmp_path):
    trace = read_trace(edited(path, tmp_path / "t.gwtrace", lambda x: [y for y in x if left_out not in y]))
    documents = Documents([trace, trace])
    names = [x for x in documents.paths() if "assembly" not in x and not x.startswith("trace/1")]
    assert {documents.answer(name).status for name in names} == {200}
