import gzip
import json
import os
import signal
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.compiler import pipeline
from glasswork.debug.recorded import compile_again
from glasswork.engine.options import Options
from glasswork.engine.plan import EnginePlan
from glasswork.engine.recording import runs as trace_runs
from glasswork.engine.recording.switch import record_search
from glasswork.errors import OptionError
from glasswork.loading import make_planner, open_source
from glasswork.program.domain import point
from glasswork.support.cache import Cache
from glasswork.trace.reader import read_trace
from tests.support.forks import in_forked_child
from tests.support.tiny_models import assert_encodes, encoder, encoder_feeds, python, saved
from tests.support.traces import assert_rewrites_lead_to, encoder_trace, scheduled_graphs

FEEDS = encoder_feeds(3, 5)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gwtrace"


def kernels_of(compilation):
    return [step.kernel for step in (*compilation.preparation, *compilation.plan.steps)]


def test_a_trace_holds_the_way_from_the_model_to_its_runs(path, tmp_path):
    file = saved(encoder(), tmp_path / "m.onnx")
    with scheduled_graphs() as graphs, gw.record(path):
        assert_encodes(gw.load(file, threads=2, cache=tmp_path).run(FEEDS), FEEDS)
    trace = read_trace(path)
    (compilation,) = trace.compilations
    assert (compilation.request.subject.path, compilation.request.options["threads"]) == (str(file), 2)
    assert_rewrites_lead_to(compilation.history, *graphs)
    assert "simplify" in compilation.passes[0].called_at.text
    assert ("dense", "tactic", "default") in {(x.layer, x.name, x.origin) for x in compilation.choices}
    assert set(kernels_of(compilation)) == set(trace.kernels)
    assert sum(step.flops for step in compilation.plan.steps) >= 2 * 15 * 24 * 24
    (run,) = compilation.runs
    assert all(run.start <= span.start <= span.end <= run.end for span in run.spans)
    assert list(run.step_times()) == list(range(len(run.plan.steps)))
    assert [(x.device, x.threads) for x in trace.ceilings] == [("cpu", 2)]
    assert (compilation.crash, trace.notes, trace.versions["glasswork"]) == (None, (), gw.__version__)


def test_weights_are_not_in_it(path):
    w = np.full((24, 24), 0.123046875, np.float32) + np.eye(24, dtype=np.float32)
    with gw.record(path):
        gw.load(encoder(w=w)).run(FEEDS)
    text = gzip.decompress(path.read_bytes())
    assert not any(sign in text for sign in (b".12304", b64encode(w.tobytes())[32:64], b"3FBF8000"))


def test_each_line_of_source_leads_to_its_line_of_loops_and_its_stage(path):
    x = gw.asarray(np.ones((8, 64), np.float32))
    with gw.record(path):
        (x - gw.max(x, axis=1, keepdims=True)).numpy()
    trace = read_trace(path)
    (step,) = trace.compilations[0].plan.steps
    kernel = trace.kernels[step.kernel]
    stages, loops, source = (x.splitlines() for x in (kernel.stages, kernel.loops, kernel.source))
    stores = {
        (loops[line].split("[")[0].strip(), kernel.stage_of_loops_line[line])
        for text, line in zip(source, kernel.loops_line_of_source_line, strict=True)
        if text.startswith("  store ")
    }
    assignments = zip(stages, kernel.stage_of_stages_line, strict=True)
    assert stores == {
        (text.split("[")[0].strip(), k) for text, k in assignments if "] = " in text and ":" not in text
    }
    assert {stage for _, stage in stores} == {0, 1}
    (largest,), (difference,) = step.stage_layers
    assert (largest, difference) == step.layers


def test_buffers_that_live_at_once_do_not_overlap(path):
    x = gw.asarray(np.ones((32, 32), np.float32))
    with gw.record(path), gw.options(disable="group"):
        ((x @ x @ x @ x) @ (x.T @ x)).numpy()
    plan = read_trace(path).compilations[0].plan
    arena = [buffer for buffer in plan.buffers if buffer.home == "arena"]
    assert max(x.offset + x.nbytes for x in arena) == plan.arena_bytes < sum(x.nbytes for x in arena)
    for a, b in combinations(arena, 2):
        assert a.last < b.first or a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset


def test_cached_plans_and_older_models_are_recorded_as_they_were_compiled(path, tmp_path):
    fresh = encoder_trace(path, cache=tmp_path)
    older, before = gw.load(encoder(), cache=tmp_path, strict=True), gw.compile_count()
    older.run(FEEDS)
    with gw.record(tmp_path / "older.gwtrace"):
        older.run(FEEDS)
    for trace in (encoder_trace(path, cache=tmp_path), read_trace(tmp_path / "older.gwtrace")):
        (compilation,) = trace.compilations
        assert (trace.kernels, compilation.choices) == (fresh.kernels, fresh.compilations[0].choices)
        assert len(compilation.runs) == 1
    assert gw.compile_count() == before


def test_a_jitted_function_is_recorded_with_its_lines_and_custom_steps(path):
    flip = gw.custom(lambda x: x[::-1])

    @gw.jit
    def wave(x):
        return gw.sin(flip(x * 3))

    x = gw.asarray(np.arange(8, dtype=np.float32))
    wave(x)
    with gw.record(path):
        wave(x)
    (compilation,) = read_trace(path).compilations
    assert compilation.request.subject.name.endswith("wave")
    lines = {compilation.lines[layer] for step in compilation.plan.steps for layer in step.layers}
    assert {(x.file, x.text) for x in lines} == {(__file__, "return gw.sin(flip(x * 3))")}
    assert [(x.kind, x.after) for x in compilation.plan.steps] == [
        ("kernel", ()),
        ("custom", (0,)),
        ("kernel", (1,)),
    ]
    assert list(compilation.runs[0].step_times()) == [0, 1, 2]


def test_each_run_of_a_plan_with_symbols_has_its_own_sizes(path):
    with gw.record(path):
        model = gw.load(encoder(), shapes={"ids": "1x1..30"})
        for length in (4, 8, 8):
            model.run(encoder_feeds(1, length))
    (compilation,) = read_trace(path).compilations
    short, long, _ = (sum(step.flops for step in run.plan.steps) for run in compilation.runs)
    assert long == 2 * short
    assert compilation.step_seconds()[0].sizes == {"length": 8}


def test_what_was_recorded_compiles_again_to_the_same_kernels(path, tmp_path):
    @gw.jit
    def write(table, row, position):
        table[position] = row

    made = {(x.layer, x.name): x.value for x in encoder_trace(path).compilations[0].choices}
    tactics = {
        "format": "glasswork-tactics",
        "version": 1,
        "layers": {"dense": {"tactic": made["dense", "tactic"]}},
    }
    (tmp_path / "t.json").write_text(json.dumps(tactics))
    table = gw.asarray(np.zeros((6, 4), np.float32))
    with gw.record(path):
        gw.load(encoder(), tactics=tmp_path / "t.json", disable="merge_reshapes").run(FEEDS)
        for position in range(3):
            write(table, gw.asarray(np.ones(4, np.float32)), position)
    recorded = read_trace(path).compilations
    assert "forced" in {choice.origin for choice in recorded[0].choices}
    assert recorded[-1].request.donated and recorded[-1].history.symbols
    with gw.record(path):
        for compilation in recorded:
            compile_again(compilation, Cache(tmp_path))
    again = read_trace(path).compilations
    assert [(x.plan, x.choices) for x in again] == [(x.plan, x.choices) for x in recorded]


def test_a_crash_is_recorded_with_its_place(path, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "lower", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        encoder_trace(path, cache=tmp_path)
    (compilation,) = read_trace(path).compilations
    assert compilation.crash.where.startswith("lower ") and "ZeroDivisionError" in compilation.crash.error
    assert "while compiling layer" in compilation.crash.traceback
    assert compilation.plan is None and compilation.choices and compilation.history.graph().outputs


def test_a_killed_process_leaves_a_trace_that_says_where_it_was(tmp_path):
    program = f"""
import os, glasswork as gw, glasswork.compiler.pipeline as pipeline
pipeline.schedule = lambda *_: os.kill(os.getpid(), {int(signal.SIGKILL)})
(gw.ones((3,)) @ gw.ones((3,))).numpy()"""
    done = python("-c", program, env={"GLASSWORK_TRACE": tmp_path / "new" / "traces"})
    assert done.returncode == -signal.SIGKILL
    (file,) = (tmp_path / "new" / "traces").iterdir()
    (compilation,) = read_trace(file).compilations
    assert (compilation.crash.where, compilation.crash.error) == ("schedule", None)


@pytest.mark.parametrize("name", ["traces", "run.gwtrace"])
def test_the_child_of_a_fork_writes_its_own_file(name, tmp_path):
    model = gw.load(encoder(), trace=tmp_path / name)
    model.run(FEEDS)
    in_forked_child(lambda: [model.run(FEEDS) for _ in range(3)])
    model.run(FEEDS)
    assert sorted(len(read_trace(x).compilations[0].runs) for x in tmp_path.rglob("*.gwtrace")) == [2, 3]


def test_a_block_takes_in_other_threads_and_an_inner_block_has_its_own(path, tmp_path):
    model = gw.load(encoder())
    with gw.record(path), ThreadPoolExecutor(3, "caller") as pool:
        list(pool.map(model.run, [FEEDS] * 6))
        with gw.record(tmp_path / "inner.gwtrace"):
            model.run(FEEDS)
    model.run(FEEDS)
    (outer,), (inner,) = (read_trace(x).compilations for x in (path, tmp_path / "inner.gwtrace"))
    assert [run.thread[:6] for run in (*outer.runs, *inner.runs)] == ["caller"] * 6 + ["MainTh"]


def test_ever_fewer_runs_are_kept(path):
    numbers = [run.number for run in encoder_trace(path, runs=300).compilations[0].runs]
    assert numbers == [*range(17), 32, 64, 128, 256]


def test_a_full_trace_stops_and_the_program_goes_on(path, monkeypatch):
    monkeypatch.setattr("glasswork.trace.file.MOST_BYTES", 9000)
    with pytest.warns(gw.GlassworkWarning, match="nothing more is recorded"), gw.record(path):
        assert_encodes(gw.load(encoder()).run(FEEDS), FEEDS)
    assert len(gzip.decompress(path.read_bytes())) < 10_000
    assert "stopped early" in read_trace(path).notes[0]


def test_a_path_that_cannot_be_a_trace_is_refused(tmp_path):
    model = saved(encoder(), tmp_path / "m.onnx")
    (archive := tmp_path / "data.gz").write_bytes(gzip.compress(b"precious"))
    for path, message in [
        (archive, "not a trace"),
        (tmp_path / "no" / "t.gwtrace", "cannot be written"),
        (model, "not a trace"),
        (3, "a path"),
    ]:
        with pytest.raises(OptionError, match=message):
            gw.load(model, trace=path)
        with pytest.raises(OptionError, match=message), gw.record(path):
            pass
    assert sorted(os.listdir(tmp_path)) == ["data.gz", "m.onnx"]


def test_ceilings_are_measured_again_after_a_while_and_the_best_are_kept(tmp_path, monkeypatch):
    measurements = iter([{"float32": 5, "bytes": 9, "int8": 20}, {"float32": 8, "bytes": 3, "int8": 7}])
    monkeypatch.setattr(trace_runs, "_measure", lambda *_: next(measurements))
    found = [trace_runs.find_ceilings(Cache(tmp_path), 2) for _ in range(2)]
    assert found == [trace_runs.Ceilings("cpu", 2, 5, 9, {"int8": 20})] * 2
    monkeypatch.setattr(trace_runs, "_CEILINGS_LAST", -1)
    assert trace_runs.find_ceilings(Cache(tmp_path), 2) == trace_runs.Ceilings("cpu", 2, 8, 9, {"int8": 20})


def test_a_plan_that_is_asked_for_twice_is_recorded_once(path, tmp_path):
    with gw.record(path):
        planner = make_planner(open_source(encoder()), Options(cache=tmp_path))
        box = point(planner.inputs.sizes({name: x.shape for name, x in FEEDS.items()}))
        planner.prepare(box)
        EnginePlan.follow(planner.plans, {}, {})  # as after a tuning that found nothing
        planner.prepare(box)
    assert len(read_trace(path).compilations) == 1


def test_a_search_is_kept_once(path):
    root = {"parent": None, "decision": "start", "seconds": 2e-3, "best": 1e-3, "visits": 2, "pruned": None}
    nodes = [root | {"on_best_path": True}, root | {"parent": 0, "seconds": None, "on_best_path": False}]
    with gw.record(path):
        record_search(Options(), "dense", nodes)
        record_search(Options(), "dense#2", nodes)
    (search,) = read_trace(path).searches
    assert (search.layer, [vars(trial) for trial in search.trials]) == ("dense", nodes)


def test_the_flag_records_warm_runs_and_the_origin_of_random_tactics(path, tmp_path, capfd):
    model = str(saved(encoder(), tmp_path / "m.onnx"))
    assert execute(["run", model, "--shape", "ids=2x3", "--trace", str(path), "--random-tactics", "1"]) == 0
    assert str(path) in capfd.readouterr().out
    (compilation,) = read_trace(path).compilations
    assert len(compilation.runs) > 5 and "random" in {choice.origin for choice in compilation.choices}


def test_while_nothing_records_none_of_it_is_loaded():
    program = (
        "import sys, glasswork as gw; (gw.ones((3,)) + 1).numpy(); print('glasswork.trace' in sys.modules)"
    )
    assert python("-c", program).stdout == "False\n"
