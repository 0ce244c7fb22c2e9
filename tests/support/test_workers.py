import json
import os
import select
import signal
import subprocess
import sys
import threading

import pytest

from glasswork.errors import Error
from glasswork.support.workers import ExitError, Installation, Worker, WorkerError, run_module

CALLS = """
import os, time
from glasswork.errors import ShapeError
from glasswork.support.workers import serve_calls

def refuse():
    raise ShapeError("too long")

print("a line from start-up", flush=True)
serve_calls(lambda code, value=None: eval(code))
"""
STEPS = """
from glasswork.support.workers import serve
serve(lambda request: map(eval, request["steps"]))
"""
# The worker of an older version reads to the end of its input.
OLDER = """
import json, sys
print("glasswork " + json.dumps(json.load(sys.stdin)))
"""


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    for name, text in {"calls": CALLS, "steps": STEPS, "older": OLDER}.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def worker():
    with Worker("calls") as worker:
        yield worker


def test_values_make_the_round_trip_whatever_the_worker_prints(worker):
    value = [b"\nglasswork 1\n" * 50_000, {"bytes": 3, "größe": [b"", b"\xff"]}, {"bytes": 1}]
    for _ in range(2):
        assert worker.call("print('glasswork 2', flush=True) or value", value, timeout=60) == value


def test_a_worker_outlives_its_exceptions(worker):
    with pytest.raises(Error, match=r"^too long$"):
        worker.call("refuse()", timeout=60)
    with pytest.raises(WorkerError, match=r"^ZeroDivisionError: division by zero$"):
        worker.call("1 / 0", timeout=60)
    assert worker.is_alive and worker.call("1", timeout=60) == 1


@pytest.mark.parametrize(
    ("code", "timeout", "words"),
    [
        ("os.write(2, b'first\\nlast') and os.abort()", 60, r"it crashed \(Abort.*\), after 'last'"),
        ("os._exit(3)", 60, r"it crashed \(exit status 3\)"),
        ("time.sleep(600)", 0.1, r"it did not end within 0\.1 s"),
    ],
)
def test_a_death_is_told_by_its_cause(worker, code, timeout, words):
    with pytest.raises(ExitError, match=words):
        worker.call(code, timeout=timeout)
    assert not worker.is_alive


def test_ctrl_c_in_a_call_kills_the_worker(worker):
    pid = worker.call("os.getpid()", timeout=60)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            worker.call("time.sleep(600)", timeout=600)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert not worker.is_alive
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_answers_survive_a_crash():
    answers, death = run_module("steps", {"steps": ["1", "2", "__import__('os').abort()", "3"]}, 60)
    assert (answers, death.status) == ([1, 2], -signal.SIGABRT)


def test_a_module_that_does_not_start_says_why():
    answers, death = run_module("absent", {"padding": b"x" * 1_000_000}, 60)
    assert not answers and "No module named absent" in str(death)


def test_messages_are_those_of_other_versions():
    assert run_module("older", {"jobs": []}, 60) == ([{"jobs": [], "timeout": 60}], None)
    python, request = Installation.current(), json.dumps({"steps": ["{'ready': True}"], "timeout": 60})
    answer = subprocess.check_output(
        python.command("-m", "steps"), input=request.encode(), env=python.environment()
    )
    assert answer == b'glasswork {"ready": true}\n'


@pytest.mark.parametrize(
    "start", ["Worker('calls').call(code, timeout=100)", "run_forked(lambda _: eval(code), 100)"]
)
def test_a_busy_worker_dies_with_its_parent(tmp_path, start):
    os.mkfifo(path := tmp_path / "pipe")
    code = f"os.open({str(path)!r}, os.O_WRONLY), time.sleep(100)"
    script = f"import os, time; from glasswork.support.workers import *; code = {code!r}; {start}"
    parent = subprocess.Popen([sys.executable, "-c", script], env=Installation.current().environment())
    with parent, path.open("rb") as pipe:  # It opens when the work has begun, and ends when the worker has.
        parent.kill()
        assert select.select([pipe], [], [], 30)[0]
