"""A command that is killed, interrupted, out of disk or one of many loses nothing."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from glasswork.cli import execute
from glasswork.engine.database import Database
from glasswork.trace.reader import read_trace
from tests.support.forks import PATIENCE_S
from tests.support.tiny_models import onnx_model, saved

RUN = "run head.onnx --input x.npy --cache cache -o y.npz --save-tactics t.json"
X = np.arange(5, dtype=np.float32)


def start(work):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(work()), daemon=True)
    child.start()
    return child


def status_of(child):
    child.join(PATIENCE_S)
    return child.exitcode


def make_limit_fatal():
    """So that it ends the process on the spot, as `kill -9` does."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def limit_files(nbytes):
    """A write past this size fails, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, nbytes))


def run_until_write(number, *, is_fatal):
    """Its files stop at ten bytes, from the one of that number on."""
    written = itertools.count()

    def watch(event, details):
        is_write = event == "open" and details[2] & os.O_CREAT and str(details[0]).startswith(os.getcwd())
        if is_write and next(written) == number:
            limit_files(10)

    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115  The captured ones are files too.
    if is_fatal:
        make_limit_fatal()
    sys.addaudithook(watch)
    return execute(RUN.split())


@pytest.mark.parametrize("is_fatal", [True, False], ids=["killed", "full"])
def test_a_run_that_fails_in_any_write_leaves_the_old_files(glasswork, is_fatal):
    np.save("x.npy", X)
    files = Path("y.npz"), Path("t.json")
    assert glasswork(RUN).status == 0
    tactics = files[1].read_bytes()
    old = Path("in.npz").read_bytes(), b'{"format": "glasswork-tactics"}'
    for number in itertools.count():
        shutil.rmtree("cache")
        for file, contents in zip(files, old, strict=True):
            file.write_bytes(contents)
        status = status_of(start(lambda number=number: run_until_write(number, is_fatal=is_fatal)))
        if status:
            assert tuple(file.read_bytes() for file in files) == old
        else:
            assert np.array_equal(np.load(files[0])["y"], -X) and files[1].read_bytes() == tactics
        if status == 0:
            break
        assert status == (-signal.SIGXFSZ if is_fatal else 2)
        assert glasswork(RUN).status == 0
        assert np.array_equal(np.load(files[0])["y"], -X)
    assert number >= 4  # a kernel, a plan and the two files
    assert is_fatal or not list(Path().rglob("*.part"))


def test_a_writer_that_is_killed_leaves_the_tuning_database_as_it_was(tmp_path):
    path, old, new = tmp_path / "tuning.sqlite", {"a": 1}, {"a": 2} | dict.fromkeys("bcdefg", "x" * 3000)
    Database(path, "cpu").write("answers", old)

    def write(nbytes):
        make_limit_fatal()
        limit_files(nbytes)
        Database(path, "cpu").write("answers", new)

    nbytes = 100
    while status := status_of(start(lambda: write(nbytes))):  # noqa: B023
        assert (status, Database(path, "cpu").read("answers")) == (-signal.SIGXFSZ, old)
        nbytes += 3000
    assert Database(path, "cpu").read("answers") == new
    assert nbytes > 20_000  # past the journal, and into the database itself


def test_a_recording_that_is_killed_in_a_write_still_opens(glasswork):
    def record():
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        make_limit_fatal()
        limit_files(size // 2)
        execute([*line.split(), "--cache=/dev/null/none"])

    line = "run m.onnx --input in.npz --trace t.gwtrace"
    assert glasswork(line).status == 0
    size = os.path.getsize("t.gwtrace")
    os.remove("t.gwtrace")  # An earlier trace would stay, since the command fails.
    assert status_of(start(record)) == -signal.SIGXFSZ
    (compilation,) = read_trace("t.gwtrace").compilations
    assert compilation.crash is not None


def test_eight_processes_fill_one_cache_at_once(glasswork):
    line, gate = "run m.onnx --input in.npz --expect out.npz --cache shared", multiprocessing.Barrier(8)

    def run():
        gate.wait()
        return execute(line.split())

    assert [status_of(child) for child in [start(run) for _ in range(8)]] == [0] * 8
    assert not list(Path("shared").rglob("*.part"))
    glasswork("--version")  # takes what they printed
    assert glasswork(f"{line} --json").json["compiled"] == 0


def test_ctrl_c_ends_a_long_run_and_writes_no_file(glasswork):
    steps = "\n".join(f"v{k + 1} = MatMul(v{k}, v{k})" for k in range(40))
    saved(onnx_model(f"long (float[n, n] v0) => (float[n, n] v40) {{ {steps} }}"), "long.onnx")
    assert glasswork("compile long.onnx --shape 1500x1500").status == 0

    def run():
        # The timer counts the processor's time, so it goes off among the kernels however busy the machine is.
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        return execute(["run", "long.onnx", "--shape", "1500x1500", "-o", "long.npz"])

    assert status_of(start(run)) == 130
    assert not Path("long.npz").exists()
