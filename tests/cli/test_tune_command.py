import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from glasswork.cli import commands
from glasswork.tuner.space.decisions import naive_tactic
from tests.support.compiled import RUNNABLE
from tests.support.dense import dense
from tests.support.tiny_models import saved


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("glasswork.tuner.measure.races._MOST_ROUNDS", 30)


def test_the_report_and_the_files(glasswork):
    result = glasswork(
        "tune m.onnx --input in.npz --trials 6 --expect out.npz -o t.json --trees t.svg --json"
    )
    assert (result.status, result.json["trials"], result.json["rejected"]) == (0, 6, 0)
    assert result.json["tuned_ms"] <= result.json["default_ms"]
    assert result.json["expect"]["ok"] and Path("t.svg").exists()
    again = glasswork("run m.onnx --input in.npz --tactics t.json --check")
    assert (again.status, again.err) == (0, "")
    elsewhere = glasswork(f"run m.onnx --input in.npz --tactics t.json --check --target {RUNNABLE[1]}")
    assert elsewhere.status == 0
    assert ("The file was made for" in elsewhere.err) == (len(RUNNABLE) > 2)


def test_a_random_start_is_never_the_end(glasswork):
    saved(dense(), "dense.onnx")
    result = glasswork("tune dense.onnx --shape 1..256x128 --random-tactics 1 --trials 2 --json --check")
    assert result.status == 0
    assert result.json["tuned_ms"] <= min(result.json["default_ms"], result.json["before_ms"])


def test_the_plan_that_is_tuned_is_the_one_that_later_runs_get(glasswork, monkeypatch):
    """And not a stored plan for a range, which would serve the shape too."""
    monkeypatch.setattr("glasswork.kernel.backends._default", lambda kernel, _: naive_tactic(kernel))
    saved(dense(), "dense.onnx")
    assert glasswork("compile dense.onnx --shape 1..256x128").status == 0
    result = glasswork("tune dense.onnx --shape 64x128 --trials 6 -o tuned.json --json")
    assert result.json["tuned_ms"] < result.json["default_ms"]
    assert glasswork("run dense.onnx --shape 64x128 --save-tactics ran.json").status == 0
    assert Path("ran.json").read_text() == Path("tuned.json").read_text()


def test_strict_does_not_forbid_tuning(glasswork):
    saved(dense(), "dense.onnx")
    assert glasswork("tune dense.onnx --shape 64x128 --trials 1 --strict --json").status == 0


def test_progress_and_the_closing_table(glasswork, monkeypatch):
    monkeypatch.setattr("glasswork.tuner.progress._LOG_SECONDS", 0)
    saved(dense(), "dense.onnx")
    status, out, err = glasswork("tune dense.onnx --shape 64x128 --trials 3")
    assert status == 0
    assert all(word in out for word in ("before", "after", "product", "the whole", "3 trials"))
    assert all(word in err for word in ("compiling", "timing", "/s)", "now", "best"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--budget -1", "budget"),
        ("--budget inf", "budget"),
        ("--trials -1", "trials"),
        ("--search greedy", "mcts"),
        ("--trees t.png", ".svg"),
        ("-o nowhere/t.json", "no folder"),
        ("--device reference", "reference"),
        ("--tune soon", "seconds"),
    ],
)
def test_a_bad_flag_is_refused(glasswork, flags, message):
    status, out, err = glasswork(f"tune m.onnx --input in.npz {flags}")
    assert (status, out) == (2, "")
    assert message in err and "bug" not in err


def test_ctrl_c_still_reports_and_writes(tmp_path):
    script = "import glasswork.tuner.progress as p, glasswork.cli as c; p._LOG_SECONDS = 0; c.main()"
    flags = ["--shape", "64x128", "--budget", "600", "--json", "-o", tmp_path / "t.json"]
    command = [sys.executable, "-c", script, "tune", saved(dense(), tmp_path / "m.onnx"), *flags]

    def hear_ctrl_c():  # The tests may run in the background, where it is ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, preexec_fn=hear_ctrl_c, **pipes) as process:
        next(line for line in process.stderr if "4 trials" in line)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, json.loads(out)["interrupted"]) == (130, True)
    assert "Traceback" not in err and (tmp_path / "t.json").exists()


@pytest.mark.slow
def test_two_tuners_share_a_database(tmp_path):
    command = [
        sys.executable,
        "-m",
        "glasswork",
        "tune",
        saved(dense(), tmp_path / "m.onnx"),
        "--trials",
        "8",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    tuners = [subprocess.Popen([*command, "--shape", "64x128", "--seed", seed], **pipes) for seed in "12"]
    for tuner in tuners:
        _, err = tuner.communicate(timeout=120)
        assert tuner.returncode == 0 and "Warning" not in err


def test_each_flag_is_documented():
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "usage.md").read_text() + (docs / "tuning.md").read_text()
    assert [
        flag for parameter in commands.tune.params for flag in parameter.opts[-1:] if flag not in manual
    ] == []
