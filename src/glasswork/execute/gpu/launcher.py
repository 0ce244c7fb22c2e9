"""Runs one routine over any number of GPUs, and the CPU between them.

The host only queues a GPU's steps, and waits at the end. Kernels are recorded when they first run a second
time at the same sizes, and from then on each group of them is replayed as one command.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from glasswork.errors import BoundsError
from glasswork.execute.gpu.arrays import first_bytes, transfer_now
from glasswork.execute.gpu.code import GpuCode, launches_of
from glasswork.execute.gpu.groups import DeviceSlot, GroupKind, StepGroup, device_slots, group_steps
from glasswork.execute.gpu.layout import GpuLayout, Places
from glasswork.execute.gpu.leases import Lease
from glasswork.execute.gpu.queues import Queues
from glasswork.execute.gpu.scripts import LaunchScript
from glasswork.execute.launcher import Launcher, Linked
from glasswork.execute.steps import Functions, bounds_error, call_custom
from glasswork.ir.devices import HOST
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.program import CopyStep, CustomStep, KernelStep, Routine, Step, kernel_steps
from glasswork.program.slots import Home, Route
from glasswork.support.memory import allocate

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu, Launch

_NOT_GIVEN = (Home.ARENA, Home.WEIGHT, Home.PREPARED)  # to the CPU's launcher


class GpuRun(NamedTuple):
    """Holds all that belongs to one call."""

    sizes: Mapping[str, int]
    lease: Lease
    places: Places
    given: dict[DeviceSlot, Any]  # the caller's buffers: `Memory`, or bytes on the host
    queues: Queues
    times: Array | None = None  # for the CPU's steps, as `Driver.run` takes them
    spans: Array | None = None


class GpuLauncher:
    """Runs steps that each name their device in full. Any number of threads may use one at once."""

    def __init__(
        self,
        steps: Sequence[Step],
        code: GpuCode,
        gpus: Mapping[str, Gpu],
        weights: Mapping[DeviceSlot, Any],
        *,
        is_resident: bool,
        functions: Functions,
        threads: int,
    ) -> None:
        self._steps, self._gpus, self._weights, self._functions = steps, gpus, weights, functions
        self.layout = GpuLayout(steps, gpus, is_resident=is_resident)
        self._groups = group_steps(steps)
        self._checked = {step.device for step in kernel_steps(steps) if step.checks} - {HOST}
        self._code = code
        self._on_host = {
            group.numbers: self._host_launcher(group, Linked(code.program, functions), threads)
            for group in self._groups
            if group.kind is GroupKind.HOST
        }

    def start(self, run: GpuRun) -> None:
        """Queues or runs every step."""
        scripts: dict[range, LaunchScript] = run.lease.memo(self, tuple(run.sizes.items()), dict)
        actions: dict[GroupKind, Callable[[StepGroup, GpuRun], None]] = {
            GroupKind.COPY: self._copy,
            GroupKind.HOST: self._run_on_host,
            GroupKind.CUSTOM: self._call,
            GroupKind.KERNELS: partial(self._launch, scripts),
        }
        for group in self._groups:
            if group.kind is not GroupKind.COPY:
                run.queues.need(group.device, group.slots)
            actions[group.kind](group, run)

    def finish(self, run: GpuRun) -> None:
        """Waits for all that has been queued."""
        if failure := run.queues.finish({x: run.places.failures[x] for x in self._checked}):
            raise bounds_error(self._steps[failure.step], failure.code, failure.detail, run.sizes)

    def buffer(self, where: DeviceSlot, run: GpuRun) -> Any:
        """Returns the memory of a slot, which may be larger than the slot."""
        if where in run.given:
            return run.given[where]
        return self._weights[where] if where in self._weights else run.places.buffers[where]

    def _launch(self, scripts: dict[range, LaunchScript], group: StepGroup, run: GpuRun) -> None:
        gpu, script = self._gpus[group.device], scripts.get(group.numbers)
        if script is None:
            script = scripts[group.numbers] = LaunchScript(
                gpu, [self._launches(k, run) for k in group.numbers]
            )
        elif not run.queues.is_timed:  # A replay has no time for each step.
            script.replay(run.given)
            return
        for number, launches in zip(group.numbers, script.launches(run.given), strict=True):
            run.queues.put(gpu.compute, launches, number)

    def _launches(self, number: int, run: GpuRun) -> list[Launch]:
        """Returns a step's launches, as a `LaunchScript` takes them."""
        step, sizes = self._steps[number], run.sizes
        assert isinstance(step, KernelStep)
        arguments: list[Any] = [
            *(where if where in run.given else self.buffer(where, run) for where in device_slots(step)),
            *(sizes[name] for name in step.symbols),
            *(run.places.scratch[step.device], run.places.failures[step.device], number),
        ]
        grids = [(evaluate(groups, sizes), threads) for groups, threads in step.grids]
        return launches_of(self._code.kernels[step.device][step.kernel], grids, arguments)

    def _copy(self, group: StepGroup, run: GpuRun) -> None:
        (number,), (source, destination) = group.numbers, group.slots
        step = self._steps[number]
        assert isinstance(step, CopyStep)
        ends = (first_bytes(self.buffer(x, run), evaluate(step.type.nbytes, run.sizes)) for x in group.slots)
        copy = run.queues.copy_mapped if step.route is Route.FILE else run.queues.copy
        copy((source, destination), next(ends), next(ends), number)

    def _call(self, group: StepGroup, run: GpuRun) -> None:
        self.finish(run)  # The function must not see what a failed step has left.
        (number,), gpu, start = group.numbers, self._gpus[group.device], time.monotonic_ns()
        step = self._steps[number]
        assert isinstance(step, CustomStep)
        copies = [allocate(evaluate(x.nbytes, run.sizes), brief=True) for x in (*step.arguments, step.type)]
        buffers = [
            first_bytes(self.buffer((group.device, x), run), n.size)
            for x, n in zip(step.slots, copies, strict=True)
        ]
        for buffer, copy in zip(buffers[:-1], copies, strict=False):
            transfer_now(gpu, buffer, copy)
        call_custom(step, self._functions, run.sizes, copies)
        transfer_now(gpu, copies[-1], buffers[-1])
        run.queues.note(number, start)

    def _host_launcher(self, group: StepGroup, code: Linked, threads: int) -> Launcher:
        routine = Routine(tuple(self._steps[number] for number in group.numbers), {}, {})
        given = [slot for _, slot in group.slots if slot.home not in _NOT_GIVEN]
        weights = {where[1]: self._weights[where] for where in group.slots if where in self._weights}
        return Launcher(routine, code, given, weights, threads)

    def _run_on_host(self, group: StepGroup, run: GpuRun) -> None:
        if self._checked and any(isinstance(self._steps[number], CustomStep) for number in group.numbers):
            self.finish(run)
        run.queues.start()
        launcher, first = self._on_host[group.numbers], group.numbers[0]
        given = [self.buffer(where, run) for where in group.slots if where[1].home not in _NOT_GIVEN]
        times, spans = (None if x is None else x[first:] for x in (run.times, run.spans))
        try:
            launcher.run(launcher.bind(run.sizes), given, times, spans)
        except BoundsError:
            self.finish(run)  # It may only follow from a failure on a GPU.
            raise
