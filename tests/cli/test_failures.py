import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from glasswork.devices.cpu.targets import find_target
from tests.support.onnx_text import parsed
from tests.support.tiny_models import WORDS, encoder_feeds, onnx_model, python, saved

FOREIGN = "x86-64" if find_target("native").is_arm else "armv8-a"
STRANGE = (
    "g (float[2] x) => (float[2] y) { first = acme.Warp(x) \n second = acme.Weft(first) \n y = Neg(second) }"
)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.fixture
def bad_files(glasswork):
    ids = encoder_feeds(3, 5)["ids"]
    Path("empty").touch()
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:3000])
    Path("cut.npz").write_bytes(Path("in.npz").read_bytes()[:300])
    Path("m.ir").write_text('# glasswork-ir 1\nx: f32[2] = input(name="x")\noutputs = {"y": x}')
    Path("new.json").write_text('{"format": "glasswork-tactics", "version": 99}')
    Path("stale.json").write_text(
        '{"format": "glasswork-tactics", "version": 1, "layers": {"old": {"a": 1}}}'
    )
    saved(onnx_model(STRANGE), "strange.onnx")
    saved(parsed("g (seq(float[2]) s) => (float[4] y) { y = ConcatFromSequence<axis = 0>(s) }"), "join.onnx")
    saved(parsed("g (float[4] x) => (seq(float[1]) s) { s = SplitToSequence(x) }"), "split.onnx")
    saved(parsed("g (float[4] x) => (optional(float[4]) y) { y = Optional<type = float[4]>() }"), "none.onnx")
    np.savez("misnamed.npz", idz=ids)
    np.savez("pickled.npz", ids=np.array([Trap()]))
    np.savez("words.npz", tokens=["a"])
    np.savez("nothing.npz")
    for name, array in {"flat": ids[0], "floats": ids / 2, "large": ids + WORDS, "ids": ids}.items():
        np.save(name, array)


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("run absent.onnx", ["absent.onnx", "does not exist"]),
        ("run .", ["folder"]),
        ("run empty", ["empty"]),
        ("compile cut.onnx", ["cut.onnx", "damaged"]),
        ("run in.npz", ["in.npz", "not an ONNX model"]),
        ("run strange.onnx", ["strange.onnx", "Warp", "first", "Weft", "second"]),
        ("compile join.onnx", ["join.onnx", "input 's' is a sequence", "glasswork.load"]),
        ("run split.onnx", ["split.onnx", "output 's' is a sequence", "glasswork.load"]),
        ("compile none.onnx --check", ["none.onnx", "output 'y' is optional"]),
        ("run m.onnx --input misnamed.npz", ["m.onnx", "no input 'idz'", "'ids' and 'mask'"]),
        ("run m.onnx --input idz=ids.npy", ["no input 'idz'"]),
        ("run m.onnx --input ids=flat.npy", ["'ids' has shape (5,)", "(batch, length)", "ids[None]"]),
        ("run m.onnx --input ids=floats.npy", ["'ids' has type float64", "int64"]),
        ("run m.onnx --input ids=large.npy", ["m.onnx", "embedded", "out of range"]),
        ("run m.onnx --input ids.npy", ["--input NAME=ids.npy"]),
        ("run m.onnx --input ids=in.npz", ["--input in.npz"]),
        ("run m.onnx --input in.npz --input ids=ids.npy", ["twice"]),
        ("run m.onnx --input absent.npz", ["absent.npz", "no such file"]),
        ("run m.onnx --input cut.npz", ["cut.npz", "expected an .npy or .npz"]),
        ("run m.onnx --input empty", ["empty", "expected an .npy or .npz"]),
        ("run m.onnx --input pickled.npz", ["pickled objects"]),
        ("run m.onnx --input in.npz --shape ids=1..2x5", ["shape 3x5", "--shape ids=1..2x5"]),
        ("run m.onnx --shape ids=128", ["has shape (128,)"]),
        ("run m.onnx --shape ids=axb", ["'axb'"]),
        ("run m.onnx --shape 1x8", ["--shape NAME=1x8"]),
        ("run m.onnx --shape ids=1x8 --shape mask=1x9", ["length = 8"]),
        ("run m.onnx --shape ids=1x41", ["m.onnx", "summed", "41"]),
        ("run head.onnx --shape x=999999999999999", ["memory"]),
        ("run head.onnx --shape x=999999999999999999 --device reference", ["memory"]),
        ("run m.onnx --input in.npz --expect in.npz", ["no output 'ids'"]),
        ("run m.onnx --input in.npz --expect nothing.npz", ["no arrays"]),
        ("run m.onnx --input in.npz --expect words.npz", ["real numbers"]),
        ("run m.onnx --input in.npz --expect ids.npy", ["outputs by name"]),
        ("run m.onnx --input in.npz --rtol 1", ["no effect"]),
        ("run m.onnx --check --atol nan", ["--atol", "finite"]),
        ("run m.onnx -o absent/out.npz", ["no folder 'absent'"]),
        ("run m.onnx --tactics new.json", ["new.json", "version 99"]),
        ("run m.onnx --input in.npz --tactics stale.json --strict", ["stale.json", "old: a"]),
        ("run m.onnx --threads 0", ["threads", "at least 1"]),
        ("run m.onnx --device abacus", ["no device 'abacus'"]),
        ("run m.onnx --device reference --profile", ["--profile"]),
        ("run m.onnx --disable nonsense", ["'nonsense'"]),
        (f"run m.onnx --target {FOREIGN}", [FOREIGN, "not run"]),
        ("run m.ir --compare onnxruntime", ["IR text"]),
        ("run m.onnx --bnch", ["--bench", "glasswork run --help"]),
        ("run", ["MODEL"]),
        ("walk", ["'walk'"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_is_one_message_and_status_2(glasswork, bad_files, line, parts):
    result = glasswork(f"{line} --json")
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith("Error: ")
    assert result.err.count("Error") == 1
    assert [part for part in parts if part not in result.err] == []
    assert not Path("unpickled").exists()


def test_a_malformed_choice_names_its_file_and_layer(glasswork):
    glasswork("compile m.onnx --input in.npz --save-tactics t.json")
    tactics = json.loads(Path("t.json").read_text())
    layer, choices = next(iter(tactics["layers"].items()))
    choices[next(iter(choices))] = [[None]]
    Path("t.json").write_text(json.dumps(tactics))
    result = glasswork("run m.onnx --input in.npz --tactics t.json")
    assert result.status == 2
    assert result.err.startswith(f"Error: t.json: layer {layer!r}")


def test_comparing_with_a_runtime_that_is_not_installed(glasswork, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = glasswork("run m.onnx --compare onnxruntime")
    assert (result.status, "pip install onnxruntime" in result.err) == (2, True)


def test_a_bug_is_not_mistaken_for_a_mismatch(glasswork, monkeypatch):
    monkeypatch.setattr("glasswork.cli.job.open_source", lambda model: {}[model])
    result = glasswork("run m.onnx")
    assert result.status == 2
    assert result.err.startswith("Error: Glasswork has a bug: KeyError: 'm.onnx'")


def start(*arguments, **streams):
    command = [sys.executable, "-m", "glasswork", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **streams)


def test_a_closed_pipe_ends_it_quietly(glasswork):
    reader, writer = os.pipe()
    os.close(reader)
    with start("run", "head.onnx", "--shape", "x=3", stdout=writer) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_ctrl_c_ends_it_with_one_word(glasswork):
    os.mkfifo("slow.npz")
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  A background job ignores it.
    # Opening the pipe returns once the command has opened it too, and waits for its contents.
    with start("run", "m.onnx", "--input", "slow.npz", preexec_fn=restore) as process, open("slow.npz", "wb"):
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Interrupted.\n", 130)


def test_a_warm_run_imports_no_front_end_and_no_compiler(glasswork):
    line = "run m.onnx --shape ids=2x4"
    assert glasswork(line).status == 0
    done = python("-X", "importtime", "-m", "glasswork", *line.split())
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert (done.returncode, "numpy" in imported) == (0, True)
    assert imported & {"onnx", "ml_dtypes", "rich", "glasswork.compiler.pipeline"} == set()
