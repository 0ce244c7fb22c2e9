"""Runs candidates in a process of their own, so that a crash or a hang takes only that with it.

It gets object code, and compiles nothing.

A *fixture* is a kernel's buffers and trusted result. An *entrant* is a candidate that has given that result.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from glasswork.devices.cpu.driver import CpuLaunch, Driver, Table
from glasswork.devices.cpu.llvm import load
from glasswork.execute.arena import aligned
from glasswork.ir.dtype import Array
from glasswork.support.memory import ALIGNMENT, address, allocate
from glasswork.tuner.measure.guards import POISON, Expected, Guarded, WrongError, fill
from glasswork.tuner.measure.messages import Contents, Invocation, Pack, serve_methods

_LARGEST_CACHE = 96 << 20  # Reading this much is taken to empty any cache.
# A sample of tasks ends with the first of these, and says nothing unless that is the time.
_SAMPLE_SECONDS, _SAMPLE_SHARE, _SAMPLE_TASKS = 0.03, 4, 256

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class _Weight:
    """Holds copies of a weight. Each timed run reads another, and finds it as cold as the model would."""

    def __init__(self, guarded: Guarded, footprint: int) -> None:
        self.guarded, self._size = guarded, aligned(guarded.bytes.size) or ALIGNMENT
        self._room = max(1, -(-footprint // self._size))
        self._copies, self._made = allocate(self._room * self._size), 0

    def copy(self, number: int) -> int:
        number %= self._room
        for k in range(self._made, number + 1):
            self._copies[k * self._size :][: self.guarded.bytes.size] = self.guarded.bytes
        self._made = max(self._made, number + 1)
        return address(self._copies) + number * self._size


class _Fixture:
    def __init__(self, footprint: int, buffers: Sequence[Any], answers: Sequence[Any]) -> None:
        self.guarded: dict[str, Guarded] = {}
        self.weights: dict[str, _Weight] = {}
        self.packed: WeakValueDictionary[object, _Weight] = WeakValueDictionary()  # shared among entrants
        self.warm: dict[str, Array] = {}  # the activations for timing, in one block as in an arena
        contents = {name: Contents(name, *rest) for name, *rest in buffers}
        self.expected = {name: Expected(want, contents[name].dtype, slack) for name, want, slack in answers}
        self._starts = {name: contents[name].pattern for name in self.expected}
        arena = allocate(sum(aligned(x.nbytes) for x in contents.values() if not x.is_weight))
        for name, _, nbytes, pattern, is_weight in contents.values():
            guarded = self.guarded[name] = Guarded(nbytes)
            fill(guarded.bytes, pattern)
            if name not in self.expected:
                guarded.freeze()
            if is_weight:
                self.weights[name] = _Weight(guarded, footprint)
            else:
                self.warm[name], arena = arena[:nbytes], arena[aligned(nbytes) :]
                self.warm[name][:] = guarded.bytes

    def reset(self) -> None:
        for name, expected in self.expected.items():
            self.guarded[name] = Guarded(expected.nbytes)
            fill(self.guarded[name].bytes, self._starts[name])


class _Entrant:
    def __init__(self, fixture: _Fixture, run: Invocation, weights: Mapping[str, _Weight]) -> None:
        self.fixture, self.run, self.weights = fixture, run, weights
        self._function = load(run.code, "kernel")

    def launch(self, number: int) -> CpuLaunch:
        weights, warm = self.weights, self.fixture.warm
        addresses = [weights[x].copy(number) if x in weights else address(warm[x]) for x in self.run.buffers]
        return CpuLaunch(self._function, self.run.tasks, [(0, word) for word in addresses + self.run.symbols])


class CpuWorker:
    """Runs candidates on the CPU. Each public method is a request."""

    def __init__(self, driver: bytes, threads: int, footprint: int) -> None:
        """`footprint` is the bytes of weights that the model reads between two runs of a step."""
        self._driver, self._threads = Driver(driver), threads
        self._footprint = min(footprint, _LARGEST_CACHE)
        self._ballast, self._scratch = allocate(self._footprint), allocate(0)
        self._ballast[:] = POISON
        self._fixtures: dict[int, _Fixture] = {}
        self._entrants: dict[int, _Entrant] = {}

    def add_fixture(self, number: int, *description: Any) -> None:
        self._fixtures[number] = _Fixture(self._footprint, *description)

    def admit(
        self, number: int, fixture_number: int, launch: Sequence[Any], packs: Sequence[Any], cutoff: float
    ) -> tuple[float, bool]:
        """Runs a candidate once under guard, and checks its result.

        Returns its seconds, and whether it ran. It does not if it would take far longer than `cutoff`.
        """
        fixture, run = self._fixtures[fixture_number], Invocation(*launch)
        weights = fixture.weights | {
            name: self._pack(fixture, Pack(name, n, Invocation(*x))) for name, n, x, _ in packs
        }
        packed = {name: x.guarded for name, x in weights.items()}
        if (estimate := self._estimate(run, fixture.guarded | packed)) > cutoff:
            return estimate, False
        fixture.reset()
        seconds = self._run_guarded(run, fixture.guarded | packed)
        for name, expected in fixture.expected.items():
            expected.check(fixture.guarded[name].bytes)
        self._entrants[number] = _Entrant(fixture, run, weights)
        return seconds, True

    def race(self, numbers: Sequence[int], rounds: int, runs: int) -> list[list[float]]:
        """Returns each entrant's seconds in each round, from one call so threads stay awake as in a model.

        A turn is `runs` runs. Of several, the first only takes the caches back from the entrant before.
        """
        entrants = [self._entrants[number] for number in numbers]
        # The first round only warms up.
        turns = [entrant for _ in range(rounds + 1) for entrant in entrants for _ in range(runs)]
        table = Table(entrant.launch(step) for step, entrant in enumerate(turns))
        stride = aligned(max(entrant.run.scratch for entrant in entrants))
        if self._scratch.size < stride * self._threads:
            self._scratch = allocate(stride * self._threads)
        times = np.zeros((rounds + 1, len(entrants), runs), np.int64)
        self._ballast[::ALIGNMENT].sum()  # pushes the copies out of the cache
        if self._driver.run(table, [0], address(self._scratch), stride, self._threads, times):
            raise WrongError("it reports an index out of range when it is run again")
        seconds: list[list[float]] = (np.median(times[1:, :, runs > 1 :], 2).clip(1) / 1e9).tolist()
        return seconds

    def forget(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            self._entrants.pop(number, None)
            self._fixtures.pop(number, None)

    def _pack(self, fixture: _Fixture, pack: Pack) -> _Weight:
        key = pack.run.code, pack.run.tasks, pack.nbytes, *pack.run.buffers
        if (weight := fixture.packed.get(key)) is None:
            guarded = Guarded(pack.nbytes)
            self._run_guarded(pack.run, fixture.guarded | {pack.name: guarded})
            guarded.freeze()
            weight = fixture.packed[key] = _Weight(guarded, self._footprint)
        return weight

    def _estimate(self, run: Invocation, buffers: Mapping[str, Guarded]) -> float:
        """Estimates a slow candidate's seconds from its first few tasks, and returns 0 for any other."""
        kernel, scratch = _Kernel(load(run.code, "kernel")), Guarded(run.scratch)
        words = np.array([buffers[name].address for name in run.buffers] + run.symbols, np.int64)
        start = time.thread_time()  # and not the clock's, on which a busy machine would count
        for task in range(min(run.tasks // _SAMPLE_SHARE, _SAMPLE_TASKS)):
            kernel(address(words), scratch.address, task)
            if (seconds := time.thread_time() - start) > _SAMPLE_SECONDS:
                return seconds / (task + 1) * run.tasks / self._threads
        return 0

    def _run_guarded(self, run: Invocation, buffers: Mapping[str, Guarded]) -> float:
        # Guard bytes follow each thread's part of the scratch memory.
        stride = aligned(run.scratch) + ALIGNMENT
        scratch, times = Guarded(stride * self._threads), np.zeros(1, np.int64)
        words = [buffers[name].address for name in run.buffers] + run.symbols
        table = Table([CpuLaunch(load(run.code, "kernel"), run.tasks, [(0, word) for word in words])])
        if self._driver.run(table, [0], scratch.address, stride, self._threads, times):
            raise WrongError("it reports an index out of range, where there is none")
        gaps = scratch.bytes.reshape(self._threads, stride)[:, run.scratch :]
        if not scratch.is_intact() or (gaps != POISON).any():
            raise WrongError("it writes outside its scratch memory")
        for name in run.buffers:
            if not buffers[name].is_intact():
                raise WrongError(f"it writes outside the buffer {name!r}")
        return float(times[0]) / 1e9


if __name__ == "__main__":
    serve_methods(CpuWorker)
