"""Wraps streams and events, and relates the GPU's clock to the host's."""

from __future__ import annotations

import time
import weakref
from typing import NamedTuple

from glasswork.devices.cuda.context import CudaContext, Resource

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: it does not wait for other libraries' work on the default stream
_DISABLE_TIMING = 2  # CU_EVENT_DISABLE_TIMING
# The driver gives the time between two events as a float32, which over a second is still good to 0.1 µs. The
# two clocks drift apart by some microseconds in that time.
_ANCHOR_LIFE_NS = 10**9
_ANCHOR_TRIES = 3  # The quickest is kept, since any one may be interrupted.


def make_stream(context: CudaContext) -> Resource:
    return Resource(context, "cuStreamCreate", _NON_BLOCKING, destroy="cuStreamDestroy")


class CudaEvent(Resource):
    def __init__(self, context: CudaContext, *, timed: bool) -> None:
        super().__init__(context, "cuEventCreate", 0 if timed else _DISABLE_TIMING, destroy="cuEventDestroy")

    def wait(self) -> None:
        self.context.call("cuEventSynchronize", self.handle)

    def nanoseconds_after(self, earlier: CudaEvent) -> int:
        """Returns the time since an earlier event. Both must be timed, and have been reached."""
        milliseconds: float = self.context.call("cuEventElapsedTime", earlier.handle, self.handle)
        return round(milliseconds * 1e6)


class Mark:
    """Borrows an event, and returns it to the `spares` when dropped, since a run makes many marks."""

    def __init__(self, context: CudaContext, spares: list[CudaEvent]) -> None:
        try:
            self.event = spares.pop()
        except IndexError:
            self.event = CudaEvent(context, timed=False)
        # A stream waits for what the event stood for when it was told to, whatever is recorded later.
        weakref.finalize(self, spares.append, self.event)

    def wait(self) -> None:
        self.event.wait()


class Anchor(NamedTuple):
    """Holds one moment on both clocks, since the driver only tells the time between two events."""

    event: CudaEvent
    host_ns: int
    doubt_ns: int


class Clock:
    def __init__(self, context: CudaContext) -> None:
        self._context = context
        self._stream = make_stream(context)  # always idle, so that an event in it is reached at once
        self._anchor: Anchor | None = None

    def anchor(self) -> Anchor:
        """Returns a recent anchor, whose event has been reached."""
        anchor = self._anchor
        if anchor is None or time.monotonic_ns() - anchor.host_ns > _ANCHOR_LIFE_NS:
            tries = [self._measure() for _ in range(_ANCHOR_TRIES)]
            anchor = self._anchor = min(tries, key=lambda each: each.doubt_ns)
        return anchor

    def _measure(self) -> Anchor:
        event = CudaEvent(self._context, timed=True)
        with self._context:
            before = time.monotonic_ns()
            self._context.call_current("cuEventRecord", event.handle, self._stream.handle)
            self._context.call_current("cuEventSynchronize", event.handle)
            after = time.monotonic_ns()
        return Anchor(event, (before + after) // 2, after - before)


class CudaTiming(NamedTuple):
    anchor: Anchor
    start: CudaEvent
    end: CudaEvent

    def span(self) -> tuple[int, int]:
        self.end.wait()
        began = self.anchor.host_ns + self.start.nanoseconds_after(self.anchor.event)
        return began, began + self.end.nanoseconds_after(self.start)
