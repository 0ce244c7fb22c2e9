"""One run's commands on the queues of its GPUs: what waits for what, and how long each took."""

from __future__ import annotations

import struct
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from glasswork.devices.gpu import FAILURE_BYTES, Command, Event, Gpu, Memory, Queue, Timing, Transfer, Zero
from glasswork.errors import Error
from glasswork.ir.devices import HOST
from glasswork.runtime.gpu.arrays import transfer, write_mapped
from glasswork.runtime.gpu.legs import Spot


class Failure(NamedTuple):
    step: int
    code: int
    detail: int


class _Elapsed(NamedTuple):
    """The timing of what the host did itself."""

    start: int
    end: int

    def span(self) -> tuple[int, int]:
        return self.start, self.end


class Queues:
    """Work is credited to an *owner*, such as a step's number, whose time runs from its first to its last."""

    def __init__(self, gpus: Mapping[str, Gpu], *, is_timed: bool) -> None:
        self.is_timed, self._gpus = is_timed, gpus
        self._timings: dict[Any, list[Timing]] = {}
        self._arrivals: dict[Spot, Event] = {}  # of copies that nothing has waited for yet
        self._events: list[Event] = []  # of all copies
        self._kept: list[object] = []  # what commands may still be using
        self._watched: dict[str, Memory] = {}

    def watch(self, device: str, record: Memory) -> None:
        """Clears the record in which the device's kernels report an index that is out of range."""
        self._gpus[device].compute.put(Zero(record))
        self._watched[device] = record

    def put(self, queue: Queue, commands: Iterable[Command], owner: object) -> None:
        for command in commands:
            self._kept.append(command)
            if self.is_timed:
                self._timings.setdefault(owner, []).append(queue.put_timed(command))
            else:
                queue.put(command)

    def copy(self, ends: tuple[Spot, Spot], source: Any, destination: Any, owner: object) -> None:
        """After all that the source's device has been given so far, and beside whatever it gets next."""
        (origin, _), (device, _) = ends
        self.need(origin, ends[:1])
        queue = self._gpus[origin if device == HOST else device].copies
        if origin != HOST:
            self._kept.append(finished := self._gpus[origin].compute.mark())
            queue.wait_for(finished)
        self.put(queue, transfer(source, destination), owner)
        self._events.append(queue.mark())
        self._arrivals[ends[1]] = self._events[-1]

    def copy_mapped(self, ends: tuple[Spot, Spot], source: Any, destination: Memory, owner: object) -> None:
        self.need(HOST, ends[:1])
        start = time.monotonic_ns()
        write_mapped(self._gpus[ends[1][0]], source, destination)
        self.note(owner, start)

    def need(self, device: str, spots: Iterable[Spot]) -> None:
        """Holds the device back until copies have brought whichever of these they are bringing."""
        for spot in spots if self._arrivals else ():
            if (event := self._arrivals.pop(spot, None)) is not None:
                event.wait() if device == HOST else self._gpus[device].compute.wait_for(event)

    def note(self, owner: object, start: int) -> None:
        """The host has been at the owner's work since `start`."""
        self._timings[owner] = [_Elapsed(start, time.monotonic_ns())]

    def start(self) -> None:
        """Sets the GPUs going, before the host turns to work of its own."""
        self._kept += [gpu.compute.mark() for gpu in self._gpus.values()]

    def finish(self) -> Failure | None:
        """Waits for everything so far, and gives the earliest step that has failed."""
        records = {device: np.empty(FAILURE_BYTES, np.uint8) for device in self._watched}
        self._kept.append(records)
        for device, record in records.items():
            self._gpus[device].compute.put(Transfer(self._watched[device], record))
        for event in [*(gpu.compute.mark() for gpu in self._gpus.values()), *self._events]:
            event.wait()
        self._arrivals, self._events = {}, []
        reports = (struct.unpack("iiq", record.data) for record in records.values())
        return min((Failure(step - 1, code, detail) for step, code, detail in reports if step), default=None)

    def abandon(self) -> None:
        """After an error. No command may outlive the memory that it uses."""
        for gpu in self._gpus.values():
            for queue in (gpu.compute, gpu.copies):
                with suppress(Error):
                    queue.mark().wait()

    def spans(self) -> dict[Any, tuple[int, int]]:
        return {owner: (x[0].span()[0], x[-1].span()[1]) for owner, x in self._timings.items()}
