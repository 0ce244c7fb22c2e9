"""What users kept from version 0.1.0 still opens and is followed, and its public names still work.

That version wrote the files in this folder, for the target x86-64 and one thread. They stand for users' own,
so they are never made anew: a test that fails here means that an upgrade loses someone's tuning or trace.

| file | holds |
| --- | --- |
| model.onnx | three convolutions, three products and a softmax |
| tuning.sqlite | a short search's notes, and an answer for each choice of two plans, most of them random |
| fixed.json, symbolic.json | the choices that those answers gave, for a batch of 1 and for one of 2 to 8 |
| narrow.json | other random choices, with weights in float16 and a rule turned off |
| run.gwtrace | a run under the database's answers. The model's folder was cut from its path |
"""

import gzip
import inspect
import json
import pkgutil
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.debug import diff, replay
from glasswork.trace.reader import read_trace
from glasswork.view.documents import Documents
from tests.support.compiled import RUNNABLE

pytestmark = pytest.mark.filterwarnings("error::glasswork.GlassworkWarning")

HERE = Path(__file__).parent
MODEL, TRACE, DATABASE = HERE / "model.onnx", HERE / "run.gwtrace", HERE / "tuning.sqlite"
BATCHES = {"fixed": "1", "symbolic": "2..8", "narrow": "1"}


@pytest.fixture
def tuned_cache(tmp_path):
    shutil.copy(DATABASE, tmp_path)
    return tmp_path


def load(name, trace, **options):
    shapes = {"x": f"{BATCHES[name]}x8x8x8"}
    with gw.record(trace):
        return gw.load(MODEL, shapes=shapes, target="x86-64", threads=1, **options)


def assert_followed(name, trace, origin):
    """The origin shows a drifted key even where the kept value happens to be the default."""
    layers = json.loads((HERE / f"{name}.json").read_text())["layers"]
    kept = {(layer, choice): value for layer, values in layers.items() for choice, value in values.items()}
    (compilation,) = read_trace(trace).compilations
    made = {(x.layer, x.name): x for x in compilation.choices}
    assert {key: made[key].value for key in kept if key in made} == kept
    # The database never settles how weights are stored.
    assert [key for key in kept if made[key].origin != origin and key[1] != "weights"] == []


def assert_right(model, name):
    if "x86-64" in RUNNABLE:
        feeds = {"x": np.random.default_rng(0).standard_normal((int(BATCHES[name][0]), 8, 8, 8), np.float32)}
        expected = gw.load(MODEL, device="reference").run(feeds)
        np.testing.assert_allclose(model.run(feeds)["y"], expected["y"], atol=2e-5)


@pytest.mark.parametrize("name", BATCHES)
def test_a_tactics_file_is_followed(name, tmp_path):
    model = load(name, tmp_path / "t.gwtrace", tactics=HERE / f"{name}.json", strict=True)
    assert_followed(name, tmp_path / "t.gwtrace", "forced")
    assert_right(model, name)


@pytest.mark.parametrize("name", ["fixed", "symbolic"])
def test_the_tuning_database_is_followed(name, tuned_cache):
    model = load(name, tuned_cache / "t.gwtrace", cache=tuned_cache)
    assert_followed(name, tuned_cache / "t.gwtrace", "tuned")
    assert_right(model, name)
    assert entries(tuned_cache / DATABASE.name) >= entries(DATABASE)


def entries(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        return set(connection.execute("SELECT machine, kind, key, value FROM entries"))


def test_a_trace_opens_whole():
    """A reader passes over records that it does not know, so a renamed one would be lost in silence."""
    lines = [json.loads(line) for line in gzip.decompress(TRACE.read_bytes()).splitlines()]
    trace = read_trace(TRACE)
    (compilation,) = trace.compilations
    assert (trace.notes, compilation.crash, len(trace.ceilings)) == ((), None, 1)
    assert (len(compilation.history.rewrites), len(compilation.choices)) == (7, 52)
    assert (len(compilation.plan.steps), len(compilation.runs)) == (7, 7)
    assert all(len(run.step_times()) == 7 for run in compilation.runs)
    assert [x.name for x in compilation.passes] == ["simplify", "storage", "algorithms", "merge", "bands"]
    assert compilation.request.tuned == next(line["chose"]["tuned"] for line in lines if "chose" in line)
    sources = {line["kernel"]["key"]: line["kernel"]["source"] for line in lines if "kernel" in line}
    assert {key: kernel.source for key, kernel in trace.kernels.items()} == sources
    assert_followed("fixed", TRACE, "tuned")


def test_a_trace_opens_in_the_viewer(tmp_path):
    documents = Documents([read_trace(TRACE)])
    paths = [x for x in documents.paths() if "assembly" not in x or x.endswith("assembly/0")]
    assert {documents.answer(path).status for path in paths} == {200}
    assert not execute(["view", str(TRACE), "--perfetto", str(tmp_path / "timeline.json")])
    assert "depthwise" in (tmp_path / "timeline.json").read_text()


def changed_choices(found):
    report = found.to_json()
    assert report["compared"] == 1 and not any(x["errors"] for x in report["compilations"])
    return {choice["name"] for each in report["compilations"] for choice in each["choices"]}


def test_a_trace_is_compared_with_a_new_one(tmp_path):
    load("fixed", tmp_path / "default.gwtrace")
    assert changed_choices(diff(TRACE, tmp_path / "default.gwtrace")) >= {"algorithm", "band"}


def test_a_trace_is_replayed_under_its_tuned_choices():
    """A later version may improve the code or add a kernel, but it loses no kernel and no tactic."""
    found = replay(TRACE)
    assert (changed_choices(found), found.removed) == (set(), 0)


def test_every_public_name_resolves():
    rows = [line.split(":") for line in (HERE / "names.txt").read_text().splitlines()[1:]]
    names = [(owner, name) for owner, row in rows for name in row.split()]
    assert [f"{a}.{b}" for a, b in names if not hasattr(pkgutil.resolve_name(a), b)] == []


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        ("load", "model shapes"),
        ("tune", "model feeds budget search trials seed cluster"),
        ("record", "path"),
        ("debug.diff", "a b source full time values model inputs trust timeout"),
        ("debug.replay", "against source full timeout"),
        ("debug.diff_tactics", "dir good bad"),
        ("debug.bisect", "model feeds good bad test slower_than expect rtol atol timeout keep output"),
        ("debug.reduce", "model feeds output test rtol atol timeout"),
        ("onnx.InferenceSession", "path_or_bytes sess_options providers provider_options"),
    ],
)
def test_every_public_parameter_is_still_taken(function, parameters):
    taken = inspect.signature(pkgutil.resolve_name(f"glasswork.{function}")).parameters
    assert set(parameters.split()) <= set(taken)


def test_a_model_describes_its_inputs_and_outputs():
    model = gw.load(MODEL)
    assert [(x.name, x.dtype, x.shape) for x in (*model.inputs, *model.outputs)] == [
        ("x", np.float32, ("batch", 8, 8, 8)),
        ("y", np.float32, ("batch", 64, 64)),
    ]
