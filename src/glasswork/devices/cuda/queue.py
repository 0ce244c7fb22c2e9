"""Implements a queue of commands as a CUDA stream."""

from __future__ import annotations

from typing import Any

from glasswork.devices.cuda.context import CudaContext
from glasswork.devices.cuda.events import Clock, CudaEvent, CudaTiming, Mark, make_stream
from glasswork.devices.cuda.kernels import CudaGraph, function_of, parameters_of
from glasswork.devices.cuda.memory import CudaMemory
from glasswork.devices.gpu import Command, Event, Launch, Recording, Transfer
from glasswork.support.memory import address


class CudaQueue:
    def __init__(self, context: CudaContext, clock: Clock) -> None:
        self._context, self._clock, self._stream = context, clock, make_stream(context)
        self._spare_events: list[CudaEvent] = []

    def put(self, command: Command) -> None:
        self._context.call(*self._call_for(command))

    def put_timed(self, command: Command) -> CudaTiming:
        """Queues a command between two events. All else is done first, or an idle GPU would time it too."""
        context, stream, call = self._context, self._stream.handle, self._call_for(command)
        start, end = CudaEvent(context, timed=True), CudaEvent(context, timed=True)
        anchor = self._clock.anchor()
        with context:
            context.call_current("cuEventRecord", start.handle, stream)
            context.call_current(*call)
            context.call_current("cuEventRecord", end.handle, stream)
        return CudaTiming(anchor, start, end)

    def replay(self, recording: Recording) -> None:
        assert isinstance(recording, CudaGraph)
        self._context.call("cuGraphLaunch", recording.executable.handle, self._stream.handle)

    def mark(self) -> Mark:
        mark = Mark(self._context, self._spare_events)
        self._context.call("cuEventRecord", mark.event.handle, self._stream.handle)
        return mark

    def wait_for(self, event: Event) -> None:
        assert isinstance(event, Mark)
        self._context.call("cuStreamWaitEvent", self._stream.handle, event.event.handle, 0)

    def _call_for(self, command: Command) -> tuple[Any, ...]:
        """Returns the driver's function for a command, and its arguments."""
        stream = self._stream.handle
        if isinstance(command, Launch):
            shape = *command.groups, *command.threads, 0  # with no dynamic shared memory
            return "cuLaunchKernel", function_of(command), *shape, stream, parameters_of(command), 0
        if isinstance(command, Transfer):
            return *_copy(command), command.source.nbytes, stream
        assert isinstance(command.memory, CudaMemory)
        return "cuMemsetD8Async", command.memory.address, 0, command.memory.nbytes, stream


def _copy(transfer: Transfer) -> tuple[object, ...]:
    """Returns the driver's function for a transfer, with its destination and source."""
    source: Any
    destination: Any
    source, destination = transfer
    if not isinstance(source, CudaMemory):
        return "cuMemcpyHtoDAsync", destination.address, address(source)
    if not isinstance(destination, CudaMemory):
        return "cuMemcpyDtoHAsync", address(destination), source.address
    if source.context is destination.context:
        return "cuMemcpyDtoDAsync", destination.address, source.address
    to, origin = destination.context.handle, source.context.handle
    return "cuMemcpyPeerAsync", destination.address, to, source.address, origin
