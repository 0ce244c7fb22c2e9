from collections import Counter
from itertools import pairwise

import pytest

from glasswork.trace.timeline import chrome_trace, timeline
from tests.support.traces import encoder_trace


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timeline")
    return encoder_trace(folder / "t.gwtrace", runs=3, cache=folder)


def test_there_are_tracks_for_the_compiler_the_calls_the_steps_and_the_threads(trace):
    tracks = {(track.group, track.name): track.events for track in timeline(trace).tracks}
    steps = trace.compilations[0].plan.steps
    assert {"import", "simplify", "schedule"} <= {x.name for x in tracks["compiler", "MainThread"]}
    assert {x.kernel for x in tracks["compiler", "glasswork-llvm"]} >= {step.kernel for step in steps}
    assert len(tracks["cpu", "calls"]) == 3
    assert [x.kernel for x in tracks["cpu", "compute"]] == [step.kernel for step in steps] * 3
    for name in ("compute", "MainThread"):
        assert all(a.start <= a.end <= b.start for a, b in pairwise(tracks["cpu", name]))


def test_an_arrow_leads_from_each_step_to_those_that_read_its_result(trace):
    laid_out, steps = timeline(trace), trace.compilations[0].plan.steps
    ends = [[laid_out.tracks[k].events[n] for k, n in (x.source, x.target)] for x in laid_out.arrows]
    assert all(a.run == b.run and a.end <= b.start for a, b in ends)
    wanted = {
        (j, k) for k, b in enumerate(steps) for j, a in enumerate(steps[:k]) if {*a.writes} & {*b.reads}
    }
    assert wanted and wanted <= {(a.step, b.step) for a, b in ends}


def test_chrome_json_names_every_thread_and_binds_each_flow_to_two_events(trace):
    events = chrome_trace(trace)["traceEvents"]
    slices = [x for x in events if x["ph"] == "X"]
    assert {(x["pid"], x["tid"]) for x in slices} == {
        (x["pid"], x["tid"]) for x in events if x["name"] == "thread_name"
    }
    assert [x["args"]["name"] for x in events if x["name"] == "process_name"] == ["compiler", "cpu"]
    flows = [x for x in events if x["ph"] in "sf"]
    assert set(Counter(x["id"] for x in flows).values()) == {2}
    for flow in flows:
        assert sum(x["tid"] == flow["tid"] and 0 <= flow["ts"] - x["ts"] <= x["dur"] for x in slices) == 1
