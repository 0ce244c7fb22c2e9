import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from glasswork.engine.tactics import Tactics, write_tactics
from tests.support.faults import fuses, network, network_feeds, plant_negation, plant_rule
from tests.support.onnx_models import normal, run_onnxruntime
from tests.support.replays import write_runs
from tests.support.tiny_models import onnx_model, saved

NET = "net.onnx --input x.npz"


@pytest.fixture(autouse=True)
def files(glasswork, monkeypatch, tmp_path):
    """A cache of its own too, since a plan with a planted fault has the key of a sound one."""
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))
    saved(network(), "net.onnx")
    np.savez("x.npz", **network_feeds())


def test_check_names_the_anchor_of_a_wrong_kernel_and_changes_no_fusion(glasswork, monkeypatch):
    plant_negation(monkeypatch, fuses("fc3", "act3"))
    result = glasswork("run net.onnx --shape x=1..9x24 --check --json")
    wrong = result.json["first_wrong"]
    assert (result.status, wrong["layer"], wrong["cause"], wrong["is_finite"]) == (1, "fc3", "kernel", True)
    assert wrong["layers"] == ["fc3", "small3", "act3"]


def test_check_names_a_step_that_only_copies(glasswork, monkeypatch):
    saved(
        onnx_model("m (float[3, 5] x) => (float[3, 2] y) { y = Slice(x, a, b, a) }", a=[1], b=[3]), "y.onnx"
    )
    plant_negation(monkeypatch, lambda _: True)
    wrong = glasswork("run y.onnx --check --json").json["first_wrong"]
    assert (wrong["layer"], wrong["cause"]) == ("y", "kernel")


def test_check_names_a_wrongly_rewritten_layer_and_the_command_that_fixes_it(glasswork, monkeypatch):
    plant_rule(monkeypatch)
    Path("net.onnx").rename("my net.onnx")
    run = "run 'my net.onnx' --input x.npz --check --disable group --atol 1e-3"
    result = glasswork(run)
    assert "layer    gain2 is the first that is wrong" in result.out
    command = "bisect 'my net.onnx' --input x.npz --disable group --atol 0.001 -o fixed.json"
    assert f"next     glasswork {command}\n" in result.out
    result = glasswork(f"{command} --json")
    assert (result.status, result.json["culprits"]) == (1, ["gain2"])
    assert result.json["runs"] == len(result.err.splitlines())
    assert glasswork(f"{run} --tactics fixed.json --strict").status == 0


def test_check_names_the_layer_whose_weights_overflow_and_excuses_those_that_round(glasswork):
    wrong = glasswork(f"run {NET} --check --weights float16 --json").json["first_wrong"]
    assert (wrong["layer"], wrong["cause"], wrong["is_finite"]) == ("fc3", "graph", False)
    result = glasswork(f"run {NET} --check --weights bfloat16 --json")
    assert (result.status, "first_wrong" in result.json) == (0, False)


def test_check_names_where_a_model_makes_its_own_nan_and_not_its_mask(glasswork):
    text = """m (float[4, 4] x) => (float[4, 4] y) {
        masked = Add(x, mask)
        product = MatMul(eye, x)
        soft = Softmax(masked)
        mixed = MatMul(soft, product)
        logged = Log(mixed)
        doubled = Add(logged, logged)
        y = MatMul(doubled, eye)
    }"""
    mask = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
    saved(onnx_model(text, mask=mask, eye=np.eye(4, dtype=np.float32)), "nan.onnx")
    result = glasswork("run nan.onnx --check --disable group")
    assert (result.status, "next" in result.out) == (0, False)
    assert "logged is the first that is not finite" in result.out
    assert "on the reference device too" in result.out


def test_check_names_an_input_that_is_not_finite(glasswork):
    np.savez("nan.npz", x=np.full((2, 24), np.nan, np.float32))
    wrong = glasswork("run net.onnx --input nan.npz --check --json").json["first_wrong"]
    assert (wrong["layer"], wrong["cause"]) == ("x", "model")


def test_expected_outputs_that_the_reference_contradicts_too_blame_no_layer(glasswork, monkeypatch):
    (y,) = run_onnxruntime(network(), network_feeds())
    np.savez("y.npz", y=y + 1)
    result = glasswork(f"run {NET} --expect y.npz")
    assert (result.status, "next" in result.out) == (1, False)
    assert "every step agrees with the reference device" in result.out
    plant_rule(monkeypatch)
    assert "--expect y.npz" in glasswork(f"run {NET} --expect y.npz --cache other --json").json["next"]


def test_reduce_prints_a_command_that_fails_again(glasswork, monkeypatch):
    plant_rule(monkeypatch)
    result = glasswork(f"reduce {NET} -o ./-small.onnx")
    assert result.status == 1
    assert "1 of 14 nodes: gain2" in result.out
    _, _, *command = shlex.split(result.out.splitlines()[-1])
    assert glasswork(shlex.join(command)).status == 1


def test_nothing_found_is_status_zero(glasswork):
    result = glasswork(f"bisect {NET} --json --trace t.gwtrace")
    assert "--trace has no effect" in result.err
    assert (result.status, result.json["culprits"], result.json["runs"]) == (0, [], 2)
    result = glasswork(f"reduce {NET} -o small.onnx --json")
    assert (result.status, result.json["nodes"], result.json["runs"]) == (0, 0, 2)


def test_diff_tactics_reads_the_current_folder_and_exits_one_for_suspects(glasswork, tmp_path):
    write_runs(tmp_path, [{"a": 0, "b": 1}, {"a": 1, "b": 0}], [{"a": 1, "b": 1}])
    Path("bad/log.txt").write_text("hello")
    result = glasswork("diff-tactics")
    assert (result.status, result.err) == (1, "")
    assert "2 good runs and 1 bad run, and skipped 1 unrelated file" in result.out
    assert "More runs would help" in result.out
    result = glasswork("diff-tactics -v --json --good good/0.json")
    assert "bad/log.txt" in result.err
    assert (result.json["good"], result.json["bad"], list(result.json["only_in_bad"])) == (1, 1, ["a"])
    assert (result.json["ranked"][0]["layers"], result.json["ranked"][0]["score"]) == (["a"], 1)
    assert glasswork("diff-tactics --bad good").status == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("diff-tactics --dir nowhere", "nowhere/good: there is no such file"),
        ("diff-tactics --good '' --bad x.npz", "expected a path, but found ''"),
        (f"bisect {NET} --bad a.json --tactics b.json", "Give one of them"),
        (f"bisect {NET} --check --test true", "Choose one"),
        (f"bisect {NET} --timeout 0", "--timeout"),
        (f"bisect {NET} --keep x.npz", "is a file"),
        (f"bisect {NET} --disable inlined", "Did you mean 'inline'"),
        (f"reduce {NET}", "Missing option '-o'"),
        (f"reduce {NET} -o a.onnx --expect out.npz", "No such option"),
    ],
)
def test_a_slip_is_one_message(glasswork, line, words):
    result = glasswork(line)
    assert (result.status, result.out, result.err.count("Error")) == (2, "", 1)
    assert words in result.err


@pytest.mark.parametrize("algorithm", ["winograd2", "winograd3"])
def test_check_puts_a_wrong_transform_down_to_its_convolution(glasswork, monkeypatch, algorithm):
    text = "m (float[1, 8, 10, 10] x) => (float[1, 8, 8, 8] act) { conv = Conv(x, w) \n act = Relu(conv) }"
    saved(onnx_model(text, w=normal(8, 8, 3, 3)), "conv.onnx")
    write_tactics(Path("t.json"), Tactics({"conv": {"algorithm": algorithm}}))
    plant_negation(monkeypatch, lambda step: step.stored[-1].name == "conv/winograd_in")
    wrong = glasswork("run conv.onnx --tactics t.json --check --json").json["first_wrong"]
    assert (wrong["layer"], wrong["cause"], wrong["layers"]) == ("conv", "kernel", ["conv"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_search_that_is_stopped_leaves_no_test_running(tmp_path, number):
    os.mkfifo("pipe")
    (temporary := tmp_path / "temporary").mkdir()
    words = shlex.split(f"-m glasswork bisect {NET} -o fix.json --test 'exec sleep 100 > pipe'")
    search = subprocess.Popen(
        [sys.executable, *words],
        env=os.environ | {"TMPDIR": str(temporary)},
    )
    with Path("pipe").open("rb") as pipe:  # It opens when the test has begun, and ends when that has.
        search.send_signal(number)
        assert select.select([pipe], [], [], 30)[0]
    assert search.wait(60) == (130 if number == signal.SIGTERM else -number)
    assert number == signal.SIGKILL or not any(temporary.iterdir())
    assert not Path("fix.json").exists()
