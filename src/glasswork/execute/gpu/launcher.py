"""Runs one routine over any number of GPUs, and the CPU between them.

The host only queues a GPU's steps, and waits at the end. Kernels are recorded when they first run a second
time at the same sizes, and from then on each leg of them is replayed as one command.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from glasswork.errors import BoundsError
from glasswork.execute.gpu.arrays import first_bytes, transfer_now
from glasswork.execute.gpu.code import Code, launches_of
from glasswork.execute.gpu.layout import Layout, Places
from glasswork.execute.gpu.leases import Lease
from glasswork.execute.gpu.legs import Kind, Leg, Spot, find_legs, spots_of
from glasswork.execute.gpu.queues import Queues
from glasswork.execute.gpu.scripts import Script
from glasswork.execute.launcher import Launcher, Linked
from glasswork.execute.steps import Functions, bounds_error, call_custom
from glasswork.ir.devices import HOST
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.program import Routine, Step
from glasswork.program.slots import Home, Route
from glasswork.support.memory import allocate

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu, Launch

_NOT_GIVEN = (Home.ARENA, Home.WEIGHT, Home.PREPARED)  # to the CPU's launcher


class Run(NamedTuple):
    """All that belongs to one call."""

    sizes: Mapping[str, int]
    lease: Lease
    places: Places
    given: dict[Spot, Any]  # the caller's buffers: `Memory`, or bytes on the host
    queues: Queues
    times: Array | None = None  # for the CPU's steps, as `Driver.run` takes them
    spans: Array | None = None


class GpuLauncher:
    """Any number of threads may use one at once. Each step names its device in full."""

    def __init__(
        self,
        steps: Sequence[Step],
        code: Code,
        gpus: Mapping[str, Gpu],
        weights: Mapping[Spot, Any],
        *,
        is_resident: bool,
        functions: Functions,
        threads: int,
    ) -> None:
        self._steps, self._gpus, self._weights, self._functions = steps, gpus, weights, functions
        self.layout = Layout(steps, gpus, is_resident=is_resident)
        self._legs = find_legs(steps)
        self._checked = {step.device for step in steps if step.checks} - {HOST}
        self._code = code
        self._on_host = {
            leg.numbers: self._host_launcher(leg, Linked(code.program, functions), threads)
            for leg in self._legs
            if leg.kind is Kind.HOST
        }

    def start(self, run: Run) -> None:
        """Queues or runs every step."""
        scripts: dict[range, Script] = run.lease.memo(self, tuple(run.sizes.items()), dict)
        actions: dict[Kind, Callable[[Leg, Run], None]] = {
            Kind.COPY: self._copy,
            Kind.HOST: self._run_on_host,
            Kind.CUSTOM: self._call,
            Kind.KERNELS: partial(self._launch, scripts),
        }
        for leg in self._legs:
            if leg.kind is not Kind.COPY:
                run.queues.need(leg.device, leg.spots)
            actions[leg.kind](leg, run)

    def finish(self, run: Run) -> None:
        """Waits for all that has been queued."""
        if failure := run.queues.finish({x: run.places.failures[x] for x in self._checked}):
            raise bounds_error(self._steps[failure.step], failure.code, failure.detail, run.sizes)

    def buffer(self, spot: Spot, run: Run) -> Any:
        """It may be larger than its slot."""
        if spot in run.given:
            return run.given[spot]
        return self._weights[spot] if spot in self._weights else run.places.buffers[spot]

    def _launch(self, scripts: dict[range, Script], leg: Leg, run: Run) -> None:
        gpu, script = self._gpus[leg.device], scripts.get(leg.numbers)
        if script is None:
            script = scripts[leg.numbers] = Script(gpu, [self._launches(k, run) for k in leg.numbers])
        elif not run.queues.is_timed:  # A replay has no time for each step.
            script.replay(run.given)
            return
        for number, launches in zip(leg.numbers, script.launches(run.given), strict=True):
            run.queues.put(gpu.compute, launches, number)

    def _launches(self, number: int, run: Run) -> list[Launch]:
        """As a `Script` takes them."""
        step, sizes = self._steps[number], run.sizes
        arguments: list[Any] = [
            *(spot if spot in run.given else self.buffer(spot, run) for spot in spots_of(step)),
            *(sizes[name] for name in step.symbols),
            *(run.places.scratch[step.device], run.places.failures[step.device], number),
        ]
        grids = [(evaluate(groups, sizes), threads) for groups, threads in step.grids]
        return launches_of(self._code.kernels[step.device][step.kernel], grids, arguments)

    def _copy(self, leg: Leg, run: Run) -> None:
        (number,), (source, destination) = leg.numbers, leg.spots
        step = self._steps[number]
        ends = (first_bytes(self.buffer(x, run), evaluate(step.type.nbytes, run.sizes)) for x in leg.spots)
        copy = run.queues.copy_mapped if step.route is Route.FILE else run.queues.copy
        copy((source, destination), next(ends), next(ends), number)

    def _call(self, leg: Leg, run: Run) -> None:
        self.finish(run)  # The function must not see what a failed step has left.
        (number,), gpu, start = leg.numbers, self._gpus[leg.device], time.monotonic_ns()
        step = self._steps[number]
        copies = [allocate(evaluate(x.nbytes, run.sizes), brief=True) for x in (*step.arguments, step.type)]
        buffers = [
            first_bytes(self.buffer((leg.device, x), run), n.size)
            for x, n in zip(step.slots, copies, strict=True)
        ]
        for buffer, copy in zip(buffers[:-1], copies, strict=False):
            transfer_now(gpu, buffer, copy)
        call_custom(step, self._functions, run.sizes, copies)
        transfer_now(gpu, copies[-1], buffers[-1])
        run.queues.note(number, start)

    def _host_launcher(self, leg: Leg, code: Linked, threads: int) -> Launcher:
        routine = Routine(tuple(self._steps[number] for number in leg.numbers), {}, {})
        given = [slot for _, slot in leg.spots if slot.home not in _NOT_GIVEN]
        weights = {spot[1]: self._weights[spot] for spot in leg.spots if spot in self._weights}
        return Launcher(routine, code, given, weights, threads)

    def _run_on_host(self, leg: Leg, run: Run) -> None:
        if self._checked and any(self._steps[number].is_custom for number in leg.numbers):
            self.finish(run)
        run.queues.start()
        launcher, first = self._on_host[leg.numbers], leg.numbers[0]
        given = [self.buffer(spot, run) for spot in leg.spots if spot[1].home not in _NOT_GIVEN]
        times, spans = (None if x is None else x[first:] for x in (run.times, run.spans))
        try:
            launcher.run(launcher.bind(*run.sizes.items()), given, times, spans)
        except BoundsError:
            self.finish(run)  # It may only follow from a failure on a GPU.
            raise
