"""One engine with one model, in a process of its own: `Worker` is the parent's side and `serve` the child's.

They exchange lines of JSON. The child answers only once its threads have stopped spinning, so it takes
nothing from whichever engine is timed next.
"""

import contextlib
import importlib
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean, median
from typing import Any, Self

from benchmarks.engines import ENGINES, Run, Setup
from benchmarks.models import ROOT, Array, BenchmarkError, Model
from benchmarks.stats import relative_error

MIN_CALLS = 3  # in a round, however short: the fewest whose median ignores an outlier
LONG_CALL_S = 1.0  # a call this long is a round by itself, since waking and cold caches are nothing to it
IDLE_WINDOW_S = 0.05  # several scheduler ticks, so that a spinning thread is sure to show
IDLE_SHARE = 0.05  # of one core
IDLE_PATIENCE_S = 5.0


@dataclass(frozen=True)
class Start:
    """A fresh process's way to its first result. NumPy and the inputs are loaded before the clock starts."""

    with_import_s: float
    after_import_s: float
    peak_bytes: int
    resident_bytes: int
    error: float
    first_call_s: float = 0.0  # once the model is loaded


@dataclass(frozen=True)
class Round:
    median_s: float
    mean_s: float
    cores: float  # CPU time over elapsed time
    error: float


class Worker:
    """Starts to load at once, so that several can load together. Reading `start` waits for it."""

    def __init__(self, engine: str, model: Model, setup: Setup) -> None:
        self.title = f"{ENGINES[engine].title} on {model.name}"
        arguments = [engine, model.name, str(model.folder), json.dumps(asdict(setup))]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=os.environ | ENGINES[engine].environment,
        )

    @cached_property
    def start(self) -> Start:
        return Start(**self._answer())

    def begin_round(self, seconds: float, calls: int = MIN_CALLS) -> None:
        print(json.dumps([seconds, calls]), file=self.process.stdin, flush=True)

    def end_round(self) -> Round:
        return Round(**self._answer())

    def time(self, seconds: float, calls: int = MIN_CALLS) -> Round:
        self.begin_round(seconds, calls)
        return self.end_round()

    def _answer(self) -> Any:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return json.loads(line)
        self.process.communicate()
        raise BenchmarkError(f"{self.title} failed with exit status {self.process.returncode}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.process.returncode is None:
            self.process.communicate()  # the child exits at the end of its input


def serve(engine: str, model: Model, setup: Setup) -> None:
    # Whatever an engine prints goes to standard error, where it cannot pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(result: Start | Round) -> None:
        wait_until_idle()
        print(json.dumps(asdict(result)), file=answers, flush=True)

    run, start = first_result(engine, model, setup)
    expected = model.expected()
    answer(start)
    for line in sys.stdin:
        answer(time_round(run, *json.loads(line), expected))


def first_result(engine: str, model: Model, setup: Setup) -> tuple[Run, Start]:
    feeds = model.feeds()
    began = time.perf_counter()
    importlib.import_module(ENGINES[engine].package or engine)
    imported = time.perf_counter()
    run = ENGINES[engine].load(model, feeds, setup)
    loaded = time.perf_counter()
    output = run()
    finished = time.perf_counter()
    peak, resident = memory("VmHWM"), memory("VmRSS")  # before the check, whose arrays are not the engine's
    error = relative_error(output, model.expected())
    return run, Start(finished - began, finished - imported, peak, resident, error, finished - loaded)


def time_round(run: Run, seconds: float, calls: int = MIN_CALLS, expected: Array | None = None) -> Round:
    """Lasts for at least `seconds`, and at least `calls` calls."""
    times: list[float] = []

    def timed() -> Array:
        began = time.perf_counter()
        output = run()
        times.append(time.perf_counter() - began)
        return output

    used = time.process_time()
    output = timed()
    if times[0] < LONG_CALL_S:
        times.clear()  # That call woke the threads, and took the caches back from the engine before.
        used, deadline = time.process_time(), time.perf_counter() + seconds
        while len(times) < calls or time.perf_counter() < deadline:
            output = timed()
    cores = (time.process_time() - used) / sum(times)
    return Round(
        median(times), mean(times), cores, 0 if expected is None else relative_error(output, expected)
    )


def wait_until_idle() -> None:
    deadline = time.perf_counter() + IDLE_PATIENCE_S
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(IDLE_WINDOW_S)
        if time.process_time() - used < IDLE_SHARE * IDLE_WINDOW_S:
            return
    sys.exit("the engine keeps using the CPU between calls, which would slow the others")


def memory(field: str) -> int:
    """One of this process's sizes. `getrusage` would not do for the peak: it inherits the parent's."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):  # the parent gets Ctrl-C too, and reports it
        serve(sys.argv[1], Model(sys.argv[2], Path(sys.argv[3])), Setup(**json.loads(sys.argv[4])))
