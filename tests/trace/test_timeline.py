from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from glasswork.trace.model import ThreadSpan
from glasswork.trace.reader import read_trace
from glasswork.trace.timeline import chrome_trace, timeline
from tests.support.traces import encoder_trace
from tests.support.viewed import edited, on_two_devices


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timeline")
    return encoder_trace(folder / "t.gwtrace", runs=3, cache=folder)


def test_there_are_tracks_for_the_compiler_the_calls_the_steps_and_the_threads(trace):
    tracks = {(track.group, track.name): track.events for track in timeline(trace).tracks}
    steps = trace.compilations[0].plan.steps
    assert {"import", "simplify", "schedule"} <= {x.name for x in tracks["compiler", "MainThread"]}
    by_llvm = [x for (_, name), events in tracks.items() if name.startswith("glasswork-llvm") for x in events]
    assert {x.kernel for x in by_llvm} >= {step.kernel for step in steps}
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


def test_a_kernel_is_compiled_under_the_name_of_its_first_step(trace):
    [compilation] = trace.compilations
    steps = (*compilation.plan.steps, *compilation.preparation)
    phases = {(x.kernel, x.layer) for x in compilation.phases if x.kernel}
    assert phases == {step.kernel: step.layers[0] for step in reversed(steps)}.items()


def test_each_device_has_its_own_tracks_and_arrows_cross_between_them(trace, tmp_path):
    laid_out = timeline(read_trace(edited(Path(trace.name), tmp_path / "t.gwtrace", on_two_devices)))
    names = [(track.group, track.name) for track in laid_out.tracks]
    assert [name for group, name in names if group == "cuda:0"] == ["compute", "copy"]
    assert any(names[x.source[0]][0] == "cpu" and names[x.target[0]][0] == "cuda:0" for x in laid_out.arrows)


def test_the_caller_stands_above_the_workers_and_they_are_in_order(trace):
    [compilation] = trace.compilations
    threads = ["worker 10", "worker 2", "MainThread"]
    run = replace(compilation.runs[0], spans=tuple(ThreadSpan(0, name, 1, 2) for name in threads))
    tracks = timeline(replace(trace, compilations=(replace(compilation, runs=(run,)),))).tracks
    assert [track.name for track in tracks if track.kind == "thread"] == threads[::-1]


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
