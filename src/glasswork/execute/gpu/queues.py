"""Puts one run's commands on its GPUs' queues, and tracks what waits for what and how long each took.

A transfer from or to ordinary host memory would hold the host up, so it is *staged*: it goes through pinned
memory of the lease, and the host copies the rest of the way.
"""

from __future__ import annotations

import struct
import time
from collections.abc import Container, Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

from glasswork.devices.gpu import FAILURE_BYTES, Command, Event, Gpu, Memory, Queue, Timing, Transfer, drain
from glasswork.execute.gpu.arrays import pieces, transfer, write_mapped
from glasswork.execute.gpu.groups import DeviceSlot
from glasswork.execute.gpu.leases import Lease
from glasswork.execute.gpu.pinned import SMALL_BYTES
from glasswork.ir.devices import HOST
from glasswork.ir.dtype import Array
from glasswork.program.observing import Crossing
from glasswork.program.slots import Home

_LARGEST_STAGED = 256 << 20  # A lease keeps what it has pinned, so anything larger is left to the driver.


class _Failure(NamedTuple):
    step: int
    code: int
    detail: int


class _Elapsed(NamedTuple):
    """Holds the timing of what the host did itself."""

    start: int
    end: int

    def span(self) -> tuple[int, int]:
        return self.start, self.end


class _Landing(NamedTuple):
    """Holds a piece of a staged download, which the host moves on once the event is reached."""

    event: Event
    staged: Array
    destination: Array


class Queues:
    """Queues work for *owners*, such as steps, whose times run from their first commands to their last."""

    def __init__(self, gpus: Mapping[str, Gpu], lease: Lease, *, is_timed: bool) -> None:
        self.is_timed, self._gpus, self._lease = is_timed, gpus, lease
        self.pinned: set[DeviceSlot] = set()  # the results that need no staging
        self._stagings = count()
        self._timings: dict[Any, list[Timing]] = {}
        self._arrivals: dict[DeviceSlot, Event] = {}  # of copies that nothing has waited for yet
        self._landings: dict[DeviceSlot, list[_Landing]] = {}
        self._ends: dict[Queue, Event] = {}  # of the last copy in each
        self._kept: list[object] = []  # what commands may still be using

    def put(self, queue: Queue, commands: Iterable[Command], owner: object) -> None:
        for command in commands:
            self._kept.append(command)
            if self.is_timed:
                self._timings.setdefault(owner, []).append(queue.put_timed(command))
            else:
                queue.put(command)

    def copy(self, ends: tuple[DeviceSlot, DeviceSlot], source: Any, destination: Any, owner: object) -> None:
        """Copies after all that the source's device has been given, and beside whatever it gets next.

        But a small input or output takes its turn among the kernels, which is sooner than two queues meet.
        """
        (origin, _), (device, _) = ends
        self.need(origin, ends[:1])
        gpu = self._gpus[origin if device == HOST else device]
        is_beside = source.nbytes > SMALL_BYTES or not isinstance(owner, Crossing)
        queue = gpu.copies if is_beside else gpu.compute
        if is_beside and origin != HOST:
            self._kept.append(finished := self._gpus[origin].compute.mark())
            queue.wait_for(finished)
        can_stage = 0 < source.nbytes <= _LARGEST_STAGED
        if can_stage and self._is_pageable(ends[1]):
            self._landings[ends[1]] = self._download(gpu, queue, source, destination, owner)
            return
        if can_stage and self._is_pageable(ends[0]):
            self._upload(gpu, queue, source, destination, owner)
        else:
            self.put(queue, transfer(source, destination), owner)
        if is_beside:
            self._arrivals[ends[1]] = self._ends[queue] = queue.mark()

    def copy_mapped(
        self, ends: tuple[DeviceSlot, DeviceSlot], source: Any, destination: Memory, owner: object
    ) -> None:
        self.need(HOST, ends[:1])
        start = time.monotonic_ns()
        write_mapped(self._gpus[ends[1][0]], source, destination)
        self.note(owner, start)

    def need(self, device: str, slots: Container[DeviceSlot]) -> None:
        """Holds the device back until copies have brought whichever of these they are bringing."""
        for where in [x for x in self._arrivals if x in slots] if self._arrivals else ():
            event = self._arrivals.pop(where)
            event.wait() if device == HOST else self._gpus[device].compute.wait_for(event)
        for where in [x for x in self._landings if x in slots] if self._landings else ():
            self._land(where)

    def note(self, owner: object, start: int) -> None:
        """Records that the host has been at the owner's work since `start`."""
        self._timings[owner] = [_Elapsed(start, time.monotonic_ns())]

    def start(self) -> None:
        """Sets the GPUs going, before the host turns to work of its own."""
        self._kept += [gpu.compute.mark() for gpu in self._gpus.values()]

    def finish(self, failures: Mapping[str, Memory]) -> _Failure | None:
        """Waits for everything so far, and gives the earliest step that the devices' records name."""
        records = []
        for device, memory in failures.items():
            gpu = self._gpus[device]
            records.append(self._lease.staging(gpu, "failure", FAILURE_BYTES))
            gpu.compute.put(Transfer(memory, records[-1]))
        events = [*(gpu.compute.mark() for gpu in self._gpus.values()), *self._ends.values()]
        for where in list(self._landings):
            self._land(where)
        for event in events:
            event.wait()
        self._arrivals, self._ends = {}, {}
        reports = (struct.unpack("iiq", record.data) for record in records)
        return min((_Failure(step - 1, code, detail) for step, code, detail in reports if step), default=None)

    def abandon(self) -> None:
        """Drains the queues after an error. No command may outlive the memory that it uses."""
        for gpu in self._gpus.values():
            drain(gpu.compute)
            drain(gpu.copies)

    def spans(self) -> dict[Any, tuple[int, int]]:
        return {owner: (x[0].span()[0], x[-1].span()[1]) for owner, x in self._timings.items()}

    def _is_pageable(self, where: DeviceSlot) -> bool:
        return where[0] == HOST and where[1].home is not Home.PASSED and where not in self.pinned

    def _staging(self, gpu: Gpu, nbytes: int) -> Array:
        return self._lease.staging(gpu, next(self._stagings), nbytes)

    def _upload(self, gpu: Gpu, queue: Queue, source: Array, destination: Memory, owner: object) -> None:
        for piece, staged, memory in pieces(source, self._staging(gpu, source.nbytes), destination):
            staged[:] = piece
            self.put(queue, transfer(staged, memory), owner)

    def _download(
        self, gpu: Gpu, queue: Queue, source: Memory, destination: Array, owner: object
    ) -> list[_Landing]:
        landings = []
        for memory, staged, piece in pieces(source, self._staging(gpu, source.nbytes), destination):
            self.put(queue, transfer(memory, staged), owner)
            landings.append(_Landing(queue.mark(), staged, piece))
        return landings

    def _land(self, where: DeviceSlot) -> None:
        for event, staged, destination in self._landings.pop(where):
            event.wait()
            destination[:] = staged
