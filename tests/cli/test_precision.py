"""`tune --max-error`, and the other commands on a file that gives each layer its own precision."""

from pathlib import Path

import numpy as np
import pytest

from glasswork.engine.tactics import Tactics, read_tactics, write_tactics
from tests.support.residual import (
    BUDGET,
    MIXTURE,
    error_of,
    lossy,
    needs_int16,
    residual,
    samples,
    time_by_arithmetic,
)
from tests.support.tiny_models import saved

pytestmark = needs_int16
TUNE = f"tune r.onnx --samples samples --max-error {BUDGET} --trials 0 --no-tuned"
RUN = "r.onnx --input samples/0.npz"


@pytest.fixture
def glasswork(glasswork, monkeypatch):
    time_by_arithmetic(monkeypatch)
    saved(residual(), "r.onnx")
    Path("samples").mkdir()
    for number, feeds in enumerate(samples()):
        np.savez(f"samples/{number}.npz", **feeds)
    layers = {"first": {"weights": "int4"}, "loud": {"precision": "int8"}, "last": {"precision": "int16"}}
    write_tactics(Path("mixed.json"), Tactics(layers))
    return glasswork


def test_a_tuned_file_is_followed_and_checked(glasswork):
    for name in "README.txt", "._0.npz":
        Path("samples", name).write_text("no sample")
    result = glasswork(f"{TUNE} -o fast.json --json")
    assert (result.status, lossy(read_tactics(Path("fast.json")).layers)) == (0, MIXTURE)
    assert {"ms": result.json["tuned_ms"], "error": result.json["error"]} in result.json["frontier"]
    assert result.json["trade"]["samples"] == 8
    run = glasswork(f"run {RUN} --tactics fast.json --strict --check -o y.npz")
    assert run.status == 0
    assert 3e-4 < error_of(np.load("y.npz")["y"], samples()[0]["x"]) < 1.01 * result.json["error"] < BUDGET


def test_the_table_and_what_is_said_of_seeded_inputs(glasswork):
    result = glasswork(f"tune r.onnx --shape x=32x128 --max-error {BUDGET} --trials 0 --no-tuned")
    assert "chosen  int8 in 2 of 3 layers, else int16" in result.out
    assert "no  loud" in result.out
    assert "Keep it with -o" in result.out
    assert "seeded inputs" in result.err


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(b""), "expected an .npy or .npz file"),
        (lambda path: path.write_bytes(Path("samples/0.npz").read_bytes()[:999]), "expected an .npy or .npz"),
        (lambda path: path.mkdir(), "cannot read it"),
        (lambda path: np.savez(path), "no value was given for input 'x'"),
        (lambda path: np.savez(path, np.ones((2, 128))), "arr_0"),
        (lambda path: np.savez(path, x=np.ones(128)), "'x' has shape"),
        (lambda path: np.savez(path, x=np.full((2, 128), "text")), "but the model takes float32"),
        (lambda path: np.savez(path, x=np.full((32, 128), np.nan)), "no finite number"),
        (lambda path: np.save("one", np.ones((2, 128))) or Path("one.npy").rename(path), "np.savez"),
    ],
)
def test_a_bad_sample_is_named(glasswork, write, message):
    write(Path("samples/bad.npz"))
    result = glasswork(TUNE)
    assert result.status == 2
    assert "samples/bad.npz: " in result.err
    assert message in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-error 0.1 --samples nowhere", "nowhere: No such file"),
        ("--max-error 0.1 --samples in.npz", "in.npz: Not a directory"),
        ("--max-error 0.1 --samples empty", "there is no .npz file"),
        ("--max-error 0.1 --samples samples --input samples/0.npz", "--input cannot be used"),
        ("--max-error inf", "error budget should be"),
        ("--samples samples", "no effect without --max-error"),
        ("--max-error 0.1 --samples samples -o samples/0.npz", "samples/0.npz"),
    ],
)
def test_bad_flags_are_refused(glasswork, flags, message):
    Path("empty").mkdir()
    result = glasswork(f"tune r.onnx {flags}")
    assert result.status == 2
    assert message in result.err


def test_diff_names_the_layers_whose_rounding_changed(glasswork):
    glasswork(f"run {RUN} --trace a.gwtrace")
    glasswork(f"run {RUN} --trace b.gwtrace --tactics mixed.json")
    (compared,) = glasswork("diff a.gwtrace b.gwtrace --json").json["compilations"]
    changes = [(x["layers"], x["name"], x["b"]) for x in compared["choices"] if x["a"] == "float32"]
    assert changes == [
        (["first"], "weights", "int4"),
        (["loud"], "precision", "int8"),
        (["last"], "precision", "int16"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--tactics mixed.json", "--precision int8"])
def test_bisect_finds_the_layer_whose_precision_is_to_blame(glasswork, flag):
    result = glasswork(f"bisect {RUN} {flag} --atol 0.02 --rtol 0 --json")
    assert result.status == 1
    assert [(x["layer"], x["name"]) for x in result.json["choices"]] == [("loud", "precision")]
