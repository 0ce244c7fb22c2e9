"""Puts commands into an in-order command queue, and gives their times on the host's clock."""

from __future__ import annotations

import struct
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from glasswork.devices.gpu import Command, Launch, Rebinding, Transfer, Zero
from glasswork.devices.opencl.failures import Reporting
from glasswork.devices.opencl.memory import ClMemory, OpenClImage

_INT64 = struct.Struct("q").pack
_ZERO = np.zeros(1, np.uint8)
_CLOCK_PROBES = 4  # Each narrows the bounds on the clocks' offset, and the first is often slow.


class ClFunction:
    def __init__(self, program: cl.Program, name: str) -> None:
        self.program, self.name, self.kernel = program, name, cl.Kernel(program, name)
        self.lock = threading.Lock()  # A kernel object holds its arguments, so it is one thread's at a time.


class ClRecording:
    """Stands in for a graph, which OpenCL 1.2 lacks: each launch keeps a kernel with arguments set."""

    def __init__(self, launches: Sequence[Launch], reporting: Reporting) -> None:
        self._reporting = reporting
        self.calls = []
        for launch in launches:
            assert isinstance(launch.function, ClFunction)
            kernel = cl.Kernel(launch.function.program, launch.function.name)
            self.calls.append((_with_arguments(kernel, launch), *_sizes(launch)))

    def rebind(self, changes: Sequence[Rebinding]) -> None:
        with self._reporting:
            for launch, argument, memory in changes:
                assert isinstance(memory, ClMemory)
                self.calls[launch][0].set_arg(argument, memory.argument)


class ClClock:
    """Tracks how far the host's clock is ahead of a device's.

    A command is stamped during the call that queues it, and ends before a wait for it returns. Each of those
    bounds the lead, and moving it no more than they demand follows the drift between the two clocks.
    """

    def __init__(self) -> None:
        self._lead = 0

    def span(self, event: cl.Event, before: int, after: int) -> tuple[int, int]:
        """Returns the host's times of a finished event that was queued between `before` and `after`."""
        queued, start, end = event.profile.queued, event.profile.start, event.profile.end
        self._lead = lead = min(max(self._lead, before - queued), after - queued, time.monotonic_ns() - end)
        return start + lead, end + lead


class ClEvent(NamedTuple):
    marker: cl.Event
    transfers: list[cl.Event]  # pyopencl waits for such an event when it is dropped
    reporting: Reporting

    def wait(self) -> None:
        with self.reporting:
            self.marker.wait()
        self.transfers.clear()


class ClTiming(NamedTuple):
    event: cl.Event
    queued: tuple[int, int]
    clock: ClClock
    reporting: Reporting

    def span(self) -> tuple[int, int]:
        with self.reporting:
            self.event.wait()
            return self.clock.span(self.event, *self.queued)


class ClQueue:
    def __init__(self, context: cl.Context, device: cl.Device, clock: ClClock, reporting: Reporting) -> None:
        self.raw = cl.CommandQueue(context, device, cl.command_queue_properties.PROFILING_ENABLE)
        self._clock, self._reporting = clock, reporting
        self._transfers: list[cl.Event] = []  # to or from the host, since the last mark
        self._lock = threading.Lock()
        for _ in range(_CLOCK_PROBES):  # A marker is the quickest call, so it sets the clock most closely.
            before = time.monotonic_ns()
            marker = cl.enqueue_marker(self.raw)
            ClTiming(marker, (before, time.monotonic_ns()), clock, reporting).span()

    def put(self, command: Command) -> None:
        with self._reporting:
            self._enqueue(command)

    def put_timed(self, command: Command) -> ClTiming:
        with self._reporting:
            before = time.monotonic_ns()
            event = self._enqueue(command)
            return ClTiming(event, (before, time.monotonic_ns()), self._clock, self._reporting)

    def replay(self, recording: Any) -> None:
        with self._reporting:
            for call in recording.calls:
                cl.enqueue_nd_range_kernel(self.raw, *call)

    def mark(self) -> ClEvent:
        with self._reporting, self._lock:
            event = ClEvent(cl.enqueue_marker(self.raw), self._transfers, self._reporting)
            self._transfers = []
            self.raw.flush()
        return event

    def wait_for(self, event: Any) -> None:
        with self._reporting:
            cl.enqueue_barrier(self.raw, wait_for=[event.marker])

    def _enqueue(self, command: Command) -> cl.Event:
        match command:
            case Launch(ClFunction(kernel=kernel, lock=lock)):
                with lock:
                    return cl.enqueue_nd_range_kernel(
                        self.raw, _with_arguments(kernel, command), *_sizes(command)
                    )
            case Zero(ClMemory() as memory):
                return cl.enqueue_fill_buffer(self.raw, memory.buffer, _ZERO, memory.offset, memory.nbytes)
            case Transfer(ClMemory() as source, ClMemory() as goal):
                return cl.enqueue_copy(
                    self.raw,
                    goal.buffer,
                    source.buffer,
                    src_offset=source.offset,
                    dst_offset=goal.offset,
                    byte_count=goal.nbytes,
                )
            case Transfer(ClMemory() as source, np.ndarray() as array):
                return self._with_host(array, source.buffer, src_offset=source.offset)
            case Transfer(np.ndarray() as array, ClMemory() as goal):
                return self._with_host(goal.buffer, array, dst_offset=goal.offset)
        raise TypeError(f"an OpenCL queue cannot run {command}")

    def _with_host(self, destination: Any, source: Any, **offset: Any) -> cl.Event:
        with self._lock:
            self._transfers.append(
                cl.enqueue_copy(self.raw, destination, source, is_blocking=False, **offset)
            )
            return self._transfers[-1]


def _with_arguments(kernel: cl.Kernel, launch: Launch) -> cl.Kernel:
    argument: Any
    for number, argument in enumerate(launch.arguments):
        kernel.set_arg(
            number, argument.argument if isinstance(argument, ClMemory | OpenClImage) else _INT64(argument)
        )
    return kernel


def _sizes(launch: Launch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns OpenCL's global and local sizes: all the threads, and those in a group."""
    return tuple(a * b for a, b in zip(launch.groups, launch.threads, strict=True)), launch.threads
