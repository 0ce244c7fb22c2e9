"""Compiles candidates in the tuner's process, and has the worker check and time them.

Whatever goes wrong with a candidate comes out as a `RejectedError`. The worker is started when it is needed,
and again after it dies, and is then sent anew whatever it has to know.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from glasswork.codegen.llvm_ir import print_llvm
from glasswork.compiler.backend import Backend
from glasswork.devices.cpu.driver import driver_source
from glasswork.devices.cpu.llvm import compile_object
from glasswork.errors import Error
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.ir.target import Target
from glasswork.kernel.backends import lower, pack_weights
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.loops import Loops
from glasswork.kernel.packing import PackedWeight
from glasswork.kernel.tactic import Tactic, encode
from glasswork.program.domain import Sizes
from glasswork.support.cache import Cache
from glasswork.support.counter import note_compiled
from glasswork.support.workers import ExitError, Worker, WorkerError
from glasswork.tuner.measure.fixtures import Fixture
from glasswork.tuner.measure.messages import START, Invocation, Pack
from glasswork.tuner.measure.overlap import overlapped
from glasswork.tuner.progress import Progress

# A candidate hangs if it takes this much longer than its work could at the pace of the worst tactic.
PATIENCE_SECONDS = 3.0
_LEAST_FLOPS = 1e8  # Even scalar loops do so many operations in a second.
_SETUP_SECONDS = 120.0
_TURN_SECONDS, _MOST_RUNS = 5e-4, 8  # A quick kernel repeats in its turn, until the caches are its own.


class RejectedError(Exception):
    """A candidate failed. The message says how."""


class Lowered(NamedTuple):
    """Holds a candidate that is lowered and printed. What is left to do needs no GIL."""

    loops: Loops
    source: str
    packs: Sequence[tuple[PackedWeight, Lowered]] = ()


@dataclass(frozen=True, eq=False)
class Entrant:
    """Holds a candidate's code, ready to run on one fixture."""

    fixture: Fixture
    run: Invocation
    packs: Sequence[Pack]

    @property
    def identity(self) -> str:
        digest = hashlib.sha256()
        for run in (self.run, *(pack.run for pack in self.packs)):
            digest.update(run.code + repr(run[1:]).encode())
        return digest.hexdigest()


class Bench:
    """Measures candidates on the CPU. `GpuBench` differs in its worker, and the code that it sends."""

    _WORKER = "glasswork.tuner.measure.worker"

    def __init__(
        self, target: Target, threads: int, footprint: int, cache: Cache, progress: Progress
    ) -> None:
        self.target, self.threads, self.progress = target, threads, progress
        self.footprint = footprint  # bytes of weights that the model reads in a run
        self._setup = self._worker_arguments(cache)
        self._code: dict[bytes, bytes] = {}  # by a hash of its source. The cache is no place for so many.
        self._packers: dict[tuple[Kernel, str], Lowered] = {}  # Most candidates pack as others did.
        self._worker: Worker | None = None
        self._sent: dict[Fixture | Entrant, int] = {}
        self._numbers = count()

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def compile(self, tactic: Tactic, fixtures: Sequence[Fixture]) -> list[Entrant]:
        return self.finish(self.draft(fixtures[0].kernel, tactic), fixtures, lambda: None)

    def draft(self, kernel: Kernel, tactic: Tactic) -> Lowered:
        with self.progress.spending("compiling"), _rejecting():
            kernel, weights = pack_weights(kernel, tactic, self.target.gpu)
            return self._print(kernel, tactic)._replace(packs=[(x, self._packer(x)) for x in weights])

    def finish(
        self, draft: Lowered, fixtures: Sequence[Fixture], meanwhile: Callable[[], object]
    ) -> list[Entrant]:
        """Returns an entrant for each fixture. `meanwhile` runs beside the compiler, to draft the next."""
        with self.progress.spending("compiling"):
            return overlapped(lambda: self._entrants(draft, fixtures), meanwhile)

    def admit(self, entrant: Entrant, cutoff: float = math.inf) -> float:
        """Checks the entrant's result, and returns the time of that one run.

        One that is well past the cutoff may be given up unchecked. Its time is then more than the cutoff.
        """
        fixture = entrant.fixture
        if fixture not in self._sent:
            number = next(self._numbers)
            self._ask("add_fixture", _SETUP_SECONDS, number, fixture.buffers, fixture.answers)
            self._sent[fixture] = number
        number = next(self._numbers)
        arguments = number, self._sent[fixture], entrant.run, entrant.packs, cutoff
        seconds, has_run = self._ask("admit", self._limit(entrant), *arguments)
        if has_run:
            self._sent[entrant] = number
        return float(seconds)

    def race(self, entrants: Sequence[Entrant], rounds: int, seconds: float) -> Array:
        """Returns seconds by round and entrant. They take turns, so a drift in speed touches all alike.

        `seconds` is about the time of one run. Quick entrants have several to a turn, since the first finds
        its buffers spread over the cores' caches as suited the entrant before.
        """
        for entrant in entrants:
            if entrant not in self._sent:
                self.admit(entrant)
        runs = min(_MOST_RUNS, 1 + int(_TURN_SECONDS / max(seconds, 1e-9)))
        limit = 3 * sum(map(self._limit, entrants))  # Only quick ones get many rounds.
        return np.array(self._ask("race", limit, [self._sent[entrant] for entrant in entrants], rounds, runs))

    def check_nearby(self, tactic: Tactic, nearby: Fixture | None) -> None:
        if nearby:
            try:
                self.admit(self.compile(tactic, [nearby])[0])
            except RejectedError as error:
                raise RejectedError(f"{error} (at the sizes {dict(nearby.sizes)})") from None

    def keep_only(self, entrants: Collection[Entrant]) -> None:
        """Frees the worker's memory of all other entrants."""
        kept = {*entrants, *(entrant.fixture for entrant in entrants)}
        if numbers := [self._sent.pop(each) for each in list(self._sent) if each not in kept]:
            with suppress(RejectedError):
                self._ask("forget", _SETUP_SECONDS, numbers)

    def _worker_arguments(self, cache: Cache) -> list[object]:
        with Backend(self.target, cache) as backend:
            key = backend.submit(driver_source(), is_kernel=False)
            return [backend.finish(lambda: None)[key], self.threads, self.footprint]

    def _source(self, loops: Loops) -> str:
        return print_llvm(loops, self.target)

    def _object_code(self, source: str) -> bytes:
        return compile_object(source, self.target)

    def _limit(self, entrant: Entrant) -> float:
        return PATIENCE_SECONDS + entrant.fixture.flops / _LEAST_FLOPS

    def _print(self, kernel: Kernel, tactic: Tactic) -> Lowered:
        loops = lower(kernel, tactic, self.target.gpu)
        return Lowered(loops, self._source(loops))

    def _packer(self, weight: PackedWeight) -> Lowered:
        if (key := (weight.kernel, json.dumps(encode(weight.tactic)))) not in self._packers:
            self._packers[key] = self._print(weight.kernel, weight.tactic)
        return self._packers[key]

    def _entrants(self, draft: Lowered, fixtures: Sequence[Fixture]) -> list[Entrant]:
        with _rejecting():
            packs = []
            for weight, packer in draft.packs:
                nbytes = evaluate(weight.size, {}) * weight.kernel.buffers[0].dtype.itemsize
                run = self._run(packer, {})._replace(buffers=[weight.source, weight.name])
                packs.append(Pack(weight.name, nbytes, run, weight.image))
            return [Entrant(fixture, self._run(draft, fixture.sizes), packs) for fixture in fixtures]

    def _run(self, draft: Lowered, sizes: Sizes) -> Invocation:
        loops, key = draft.loops, hashlib.sha256(draft.source.encode()).digest()
        if key not in self._code:
            self._code[key] = self._object_code(draft.source)
            note_compiled()
        return Invocation(
            self._code[key],
            evaluate(loops.task.extent, sizes),
            evaluate(loops.scratch_bytes, sizes),
            [buffer.name for buffer in loops.parameters],
            [sizes[symbol.name] for symbol in loops.symbols],
            [(evaluate(x.task.extent, sizes), x.threads) for x in loops.launches if x.thread],
        )

    def _ask(self, method: str, seconds: float, *arguments: object) -> Any:
        with self.progress.spending("timing"):
            worker = self._worker = self._worker or self._start()
            try:
                return worker.call(method, *arguments, timeout=seconds)
            except ExitError as death:
                hang = f"it hangs: it had not ended after {seconds:.1f} s"
                reason = hang if death.timed_out else f"it crashes: {death.cause}{death.last_output}"
                raise RejectedError(reason) from None
            except (Error, WorkerError) as error:
                raise RejectedError(str(error)) from None
            finally:
                if not worker.is_alive:
                    self._stop()

    def _start(self) -> Worker:
        worker = Worker(self._WORKER)
        try:
            worker.call(START, *self._setup, timeout=_SETUP_SECONDS)
        except (Error, WorkerError) as error:
            worker.kill()
            raise Error(f"the tuner's worker does not start: {error}") from None
        return worker

    def _stop(self) -> None:
        worker, self._worker = self._worker, None
        self._sent.clear()
        if worker:
            worker.kill()


@contextmanager
def _rejecting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RejectedError(f"it does not compile: {type(error).__name__}: {error}") from error
