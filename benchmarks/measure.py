"""The experiments that the parts of the benchmark are made of.

Each interleaves its contestants, checks Glasswork's results, and returns every round as measured.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.engines import OURS, PEERS, Setup
from benchmarks.models import DEFAULT_FOLDER, TOLERANCE, BenchmarkError, Model, prepare
from benchmarks.stats import interleave
from benchmarks.worker import MIN_CALLS, Round, Start, Worker

STARTUP_PEER = "onnxruntime"

Race = dict[str, list[Round]]  # by contestant; a peer that failed has no rounds
Startup = dict[str, list[Start]]  # by "cold", "warm" and "peer"


@dataclass(frozen=True)
class Entry:
    """A contestant: an engine, and what sets it apart from the benchmark's own settings."""

    engine: str = OURS
    threads: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # keywords of `gw.load`
    tolerance: float = TOLERANCE


@dataclass
class Bench:
    """The settings of one part's run, and what it has found so far."""

    threads: int
    rounds: int
    seconds: float  # of each turn
    target: str = "native"
    folder: Path = DEFAULT_FOLDER
    peers: Sequence[str] = PEERS
    compilers: Sequence[str] = ()
    chart: Path | None = None  # where to draw, if anywhere
    details: bool = True  # whether to add the tables that the manual leaves out
    calls: int = MIN_CALLS  # in each turn, at least
    packages: list[str] = field(default_factory=list)  # that took part
    raw: dict[str, Any] = field(default_factory=dict)  # every round, by case
    faults: list[str] = field(default_factory=list)

    def model(self, name: str) -> Model:
        return prepare(name, self.folder)

    def against_peers(self) -> dict[str, Entry]:
        return {engine: Entry(engine) for engine in (OURS, *self.peers)}

    def race(self, model: Model, entries: Mapping[str, Entry], **yardsticks: Callable[[], Round]) -> Race:
        """Lets each in turn run while the others sleep. The yardsticks take turns too, in this process."""
        with self.workers(model, entries) as workers:
            return self.time(model, entries, workers, **yardsticks)

    def time(
        self,
        model: Model,
        entries: Mapping[str, Entry],
        workers: Mapping[str, Worker],
        **yardsticks: Callable[[], Round],
    ) -> Race:
        players = {name: partial(worker.time, self.seconds, self.calls) for name, worker in workers.items()}
        race = self.raw[model.name] = {name: [] for name in entries} | interleave(
            players | yardsticks, self.rounds
        )
        for name, entry in entries.items():
            self.check(model, entry, race[name])
        return race

    @contextmanager
    def workers(self, model: Model, entries: Mapping[str, Entry]) -> Iterator[dict[str, Worker]]:
        """All loaded and idle, each with an empty cache of its own. A peer that fails is left out."""
        print(f"measuring {model.name}", file=sys.stderr)
        with ExitStack() as stack:
            workers = {}
            for name, entry in entries.items():
                cache = stack.enter_context(TemporaryDirectory())
                workers[name] = stack.enter_context(self._worker(model, entry, cache))
            for name, entry in entries.items():
                try:
                    self.check(model, entry, [workers[name].start])
                except BenchmarkError as error:
                    if entry.engine == OURS:
                        raise
                    print(error, file=sys.stderr)
                    del workers[name]
            yield workers

    def startup(self, model: Model, ours: Entry | None = None) -> Startup:
        """Each round starts Glasswork with an empty cache, then with the cache that left, then the peer."""
        print(f"measuring {model.name}", file=sys.stderr)
        entries = {"cold": ours or Entry(), "warm": ours or Entry(), "peer": Entry(STARTUP_PEER)}
        starts = self.raw[model.name] = {case: [] for case in entries}
        # Otherwise whoever went first would pay for reading the model from the disk.
        for file in model.folder.glob(f"{model.onnx_file.name}*"):
            file.read_bytes()
        for _ in range(self.rounds):
            with TemporaryDirectory() as cache:
                for case, entry in entries.items():
                    with self._worker(model, entry, cache) as worker:
                        starts[case].append(worker.start)
                        self.check(model, entry, [worker.start])
        return starts

    def check(self, model: Model, entry: Entry, results: Iterable[Round | Start]) -> None:
        """A peer's error is only reported."""
        if entry.engine == OURS and (error := worst_error(results)) > entry.tolerance:
            self.faults.append(
                f"{model.name}: Glasswork's error is {error:.1e}; the limit is {entry.tolerance:.0e}"
            )

    def _worker(self, model: Model, entry: Entry, cache: str) -> Worker:
        self.packages.append(entry.engine)
        options = {"target": self.target, "cache": cache} | entry.options
        return Worker(entry.engine, model, Setup(entry.threads or self.threads, options))


def throughput(workers: Sequence[Worker], seconds: float) -> tuple[float, list[Round]]:
    """Calls per second of them all, running at once, and their rounds. By the mean, so that stalls count."""
    for worker in workers:
        worker.begin_round(seconds)
    rounds = [worker.end_round() for worker in workers]
    return sum(1 / each.mean_s for each in rounds), rounds


def times(rounds: Iterable[Round]) -> list[float]:
    return [each.median_s for each in rounds]


def worst_error(results: Iterable[Round | Start]) -> float:
    return max(each.error for each in results)
