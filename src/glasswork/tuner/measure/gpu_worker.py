"""Runs candidates on a GPU, in a process that answers the same requests as the CPU's worker.

Times are the device's own, from the start to the end of each launch. A device has no pages to forbid, so a
stray store shows only in the guard bytes round the buffers that a kernel may write.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from glasswork.codegen.gpu_c import entry
from glasswork.devices.gpu import FAILURE_BYTES, Gpu, Image, Launch, Memory, Timing, Zero
from glasswork.devices.gpus import find_gpu
from glasswork.execute.gpu.arrays import transfer_now
from glasswork.execute.gpu.code import launches_of
from glasswork.ir.dtype import Array, DType
from glasswork.tuner.measure.guards import POISON, Expected, WrongError, fill
from glasswork.tuner.measure.messages import Contents, Invocation, Pack, serve_methods

_LEAST_GUARD = 4096  # bytes


class _Guarded:
    """Holds device memory between guard bytes."""

    def __init__(self, gpu: Gpu, name: str, nbytes: int, pattern: bytes = bytes([POISON])) -> None:
        self._gpu, self._name, self._pattern = gpu, name, pattern
        guard = max(_LEAST_GUARD, gpu.alignment)
        self._inside = slice(guard, guard + nbytes)
        self._whole = gpu.allocate(nbytes + 2 * guard)
        self.memory = self._whole.part(guard, nbytes)
        self.reset()

    def reset(self) -> None:
        data = np.full(self._whole.nbytes, POISON, np.uint8)
        fill(data[self._inside], self._pattern)
        transfer_now(self._gpu, data, self._whole)

    def read(self) -> Array:
        """Returns its bytes, or raises if the guards are not intact."""
        data = np.empty(self._whole.nbytes, np.uint8)
        transfer_now(self._gpu, self._whole, data)
        if (data[: self._inside.start] != POISON).any() or (data[self._inside.stop :] != POISON).any():
            raise WrongError(f"it writes outside {self._name}")
        return data[self._inside]


class _Fixture(NamedTuple):
    buffers: Mapping[str, Memory]
    output: _Guarded
    expected: Expected


class GpuWorker:
    """Runs candidates on a GPU. Each public method is a request."""

    def __init__(self, device: str) -> None:
        self._gpu = find_gpu(device)
        self._failure = self._gpu.allocate(FAILURE_BYTES)
        self._fixtures: dict[int, _Fixture] = {}
        self._entrants: dict[int, Sequence[Launch]] = {}

    def add_fixture(self, number: int, buffers: Sequence[Any], answers: Sequence[Any]) -> None:
        ((output, want, tolerance),) = answers  # Only a CPU's kernels have several outputs.
        contents = {name: Contents(name, *rest) for name, *rest in buffers}
        guarded = {
            x.name: _Guarded(self._gpu, f"the buffer {x.name!r}", x.nbytes, x.pattern)
            for x in contents.values()
        }
        memories = {name: each.memory for name, each in guarded.items()}
        self._fixtures[number] = _Fixture(
            memories, guarded[output], Expected(want, contents[output].dtype, tolerance)
        )

    def admit(
        self, number: int, fixture_number: int, launch: Sequence[Any], packs: Sequence[Any], cutoff: float
    ) -> tuple[float, bool]:
        """Runs a candidate under guard, and checks its result. A launch cannot be given up at the `cutoff`.

        Returns its seconds, and that it ran.
        """
        fixture = self._fixtures[fixture_number]
        packed = {
            name: self._pack(fixture, Pack(name, n, Invocation(*x), image)) for name, n, x, image in packs
        }
        fixture.output.reset()
        launches, seconds = self._run_guarded(Invocation(*launch), {**fixture.buffers, **packed})
        fixture.expected.check(fixture.output.read())
        self._entrants[number] = launches
        return seconds, True

    def race(self, numbers: Sequence[int], rounds: int, runs: int) -> list[list[float]]:
        """Returns each entrant's seconds in each round. All are queued at once, as a plan's steps are."""
        entrants = [self._entrants[number] for number in numbers]
        # The first round only warms up, and so does the first of several runs in a turn.
        turns = [self._put(launches) for _ in range(rounds + 1) for launches in entrants for _ in range(runs)]
        self._gpu.compute.mark().wait()
        times = np.reshape(list(map(_seconds, turns)), (rounds + 1, len(entrants), runs))
        seconds: list[list[float]] = np.median(times[1:, :, runs > 1 :], 2).tolist()
        return seconds

    def forget(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            self._entrants.pop(number, None)
            self._fixtures.pop(number, None)

    def _pack(self, fixture: _Fixture, pack: Pack) -> Memory | Image:
        packed = _Guarded(self._gpu, "a packed weight", pack.nbytes)
        self._run_guarded(pack.run, {**fixture.buffers, pack.name: packed.memory})
        packed.read()
        return self._gpu.image(packed.memory, DType.f32, *pack.image) if pack.image else packed.memory

    def _run_guarded(
        self, run: Invocation, buffers: Mapping[str, Memory | Image]
    ) -> tuple[list[Launch], float]:
        gpu, scratch = self._gpu, _Guarded(self._gpu, "its scratch memory", run.scratch)
        arguments = [*(buffers[name] for name in run.buffers), *run.symbols, scratch.memory, self._failure, 0]
        functions = gpu.load(run.code, [entry(k) for k in range(len(run.launches))])
        launches = launches_of(functions, [(groups, threads) for groups, threads in run.launches], arguments)
        gpu.compute.put(Zero(self._failure))
        timings, failure = self._put(launches), np.empty(FAILURE_BYTES, np.uint8)
        gpu.compute.mark().wait()
        transfer_now(gpu, self._failure, failure)
        if failure.any():
            raise WrongError("it reports an index out of range, where there is none")
        scratch.read()
        return launches, _seconds(timings)

    def _put(self, launches: Sequence[Launch]) -> list[Timing]:
        return [self._gpu.compute.put_timed(launch) for launch in launches]


def _seconds(timings: Sequence[Timing]) -> float:
    return max(1, sum(end - start for start, end in (timing.span() for timing in timings))) / 1e9


if __name__ == "__main__":
    serve_methods(GpuWorker)
