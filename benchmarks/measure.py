"""The two experiments on a model. Both interleave their contestants, and return every round as measured."""

from collections.abc import Sequence
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from benchmarks.engines import OURS, Setup
from benchmarks.models import Model
from benchmarks.stats import turns
from benchmarks.worker import Round, Start, Worker

STARTUP_PEER = "onnxruntime"

Speed = dict[str, list[Round]]  # by engine
Startup = dict[str, list[Start]]  # by "cold", "warm" and "peer"


def speed(
    model: Model, engines: Sequence[str], threads: int, target: str, rounds: int, seconds: float
) -> Speed:
    """Loads every engine, then lets each in turn run for `seconds` while the others sleep."""
    results: Speed = {engine: [] for engine in engines}
    with TemporaryDirectory() as cache, ExitStack() as stack:
        setup = Setup(threads, target, cache)
        workers = {engine: stack.enter_context(Worker(engine, model, setup)) for engine in engines}
        for number in range(rounds):
            for engine in turns(engines, number):
                results[engine].append(workers[engine].time(seconds))
    return results


def startup(model: Model, threads: int, target: str, rounds: int) -> Startup:
    """Each round starts Glasswork with an empty cache, again with the cache that left, and then the peer."""
    results: Startup = {"cold": [], "warm": [], "peer": []}
    # Otherwise whoever went first would pay for reading the model from the disk.
    for file in model.folder.glob(f"{model.onnx_file.name}*"):
        file.read_bytes()
    for _ in range(rounds):
        with TemporaryDirectory() as cache:
            for case, engine in (("cold", OURS), ("warm", OURS), ("peer", STARTUP_PEER)):
                with Worker(engine, model, Setup(threads, target, cache)) as worker:
                    results[case].append(worker.start)
    return results
