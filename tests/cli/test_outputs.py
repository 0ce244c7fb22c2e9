"""No output replaces a file that is read or one of another kind, and a failure leaves the old outputs."""

import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import glasswork as gw
from glasswork.errors import OptionError
from glasswork.support import outputs
from glasswork.trace.reader import read_trace
from glasswork.tuner.drawing import FORMATS

TACTICS = '{"version": 1, "layers": {}, "format": "glasswork-tactics"}'


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run m.onnx -o m.onnx", "is not an .npz file"),
        ("run m.onnx -o torch.pt", "is not an .npz file"),
        ("run split.onnx -o s.onnx.data", "is not an .npz file"),
        ("run m.onnx --input in.npz -o in.npz", "a file that is read"),
        ("run m.onnx --input in.npz -o soft.npz", "a file that is read"),
        ("run m.onnx --input hard.npz -o in.npz", "a file that is read"),
        ("run m.onnx --input in.npz --expect out.npz -o ./out.npz", "a file that is read"),
        ("run m.onnx --save-tactics m.onnx", "is not a tactics file"),
        ("run m.onnx --save-tactics config.json", "is not a tactics file"),
        ("run m.onnx --tactics t.json --save-tactics t.json", "a file that is read"),
        ("run m.onnx -o new --save-tactics new", "another of the outputs"),
        ("run m.onnx -o new.x --trace new.x", "another of the outputs"),
        ("run m.onnx --trace notes.gwtrace", "is not a trace"),
        ("tune m.onnx -o in.npz", "is not a tactics file"),
        ("tune m.onnx --tactics t.json -o t.json", "a file that is read"),
        ("tune m.onnx --trees t.json", "is not a file of search trees"),
        ("view m.onnx --export m.onnx", "is not a page"),
        ("view m.onnx --perfetto t.json", "is not a timeline"),
        ("bisect m.onnx --input in.npz --good t.json -o t.json", "a file that is read"),
        ("bisect m.onnx --input in.npz --bad t.json -o t.json", "a file that is read"),
        ("bisect m.onnx --input in.npz -o head.onnx", "is not a tactics file"),
        ("reduce m.onnx --input in.npz -o m.onnx", "a file that is read"),
        ("reduce m.onnx --input in.npz -o out.npz", "is not an ONNX model"),
        ("reduce m.onnx --input r.inputs.npz -o r.onnx", "a file that is read"),
        ("reduce split.onnx --input in.npz -o s.onnx", "a file that is read"),
    ],
)
def test_a_slip_in_an_outputs_path_loses_nothing(glasswork, line, message):
    model = onnx.load("m.onnx")
    onnx.save(model, "split.onnx", save_as_external_data=True, location="s.onnx.data", size_threshold=0)
    Path("soft.npz").symlink_to("in.npz")
    os.link("in.npz", "hard.npz")
    os.link("in.npz", "r.inputs.npz")
    for name, text in {"t.json": TACTICS, "config.json": "{}", "notes.gwtrace": "notes"}.items():
        Path(name).write_text(text)
    with zipfile.ZipFile("torch.pt", "w") as archive:
        archive.writestr("archive/data.pkl", "")
    before, result = contents(), glasswork(line)
    assert (result.status, contents()) == (2, before)
    assert message in result.err


def test_outputs_replace_their_own_kind_and_empty_files(glasswork):
    Path("y.npz").touch()
    for _ in range(2):
        assert (
            glasswork("run m.onnx --input in.npz -o y.npz --save-tactics t.json --trace t.gwtrace").status
            == 0
        )
        assert glasswork("view t.gwtrace --export p.html --perfetto p.json").status == 0
    assert glasswork("run m.onnx --input in.npz -o /dev/null --save-tactics /dev/null").status == 0
    assert np.load("y.npz").files == np.load("out.npz").files
    assert all(outputs.TREES.is_start(draw({}).encode()) for draw in FORMATS.values())


def test_a_command_that_fails_late_leaves_the_old_outputs(glasswork):
    Path("t.json").write_text(TACTICS)
    feeds = dict(np.load("in.npz"))
    np.savez("wild.npz", **feeds | {"ids": feeds["ids"] + 10**6})
    before, result = contents(), glasswork("run m.onnx --input wild.npz --save-tactics t.json -o out.npz")
    assert "out of range" in result.err
    assert contents() == before


def test_a_trace_stays_until_there_is_something_to_record(glasswork):
    assert glasswork("run m.onnx --input in.npz --trace t.gwtrace").status == 0
    before = contents()
    for slip in ("m.onnx --input absent.npz", "absent.onnx", "m.onnx --shape nothing=1"):
        assert glasswork(f"run {slip} --trace t.gwtrace").status == 2
    with pytest.raises(KeyError), gw.record("t.gwtrace"):
        raise KeyError
    assert contents() == before
    with gw.record("t.gwtrace"):
        pass
    assert not read_trace("t.gwtrace").compilations


@pytest.mark.parametrize("is_name_taken", [False, True])
def test_a_command_that_fails_late_leaves_the_old_trace_and_its_own_beside_it(glasswork, is_name_taken):
    assert glasswork("run m.onnx --input in.npz --trace t.gwtrace").status == 0
    feeds = dict(np.load("in.npz"))
    np.savez("wild.npz", **feeds | {"ids": feeds["ids"] + 10**6})
    if is_name_taken:
        Path("t.failed.gwtrace").write_text("notes")
    before, result = contents(), glasswork("run m.onnx --input wild.npz --trace t.gwtrace")
    assert "out of range" in result.err
    if not is_name_taken:
        assert "t.failed.gwtrace" in result.err
        assert read_trace("t.failed.gwtrace").compilations
        Path("t.failed.gwtrace").unlink()
    assert contents() == before


def test_calls_keep_the_same_rules(glasswork):
    Path("t.json").write_text(TACTICS)
    before = contents()
    with pytest.raises(OptionError, match="is not a safetensors file"):
        gw.save_safetensors("m.onnx", {"w": gw.ones(1)})
    with pytest.raises(OptionError, match="a file that is read"):
        gw.debug.bisect("m.onnx", dict(np.load("in.npz")), good="t.json", output="t.json")
    assert contents() == before
