"""Records a program's runs: the first few, and then ever fewer, so that a server's trace stays small."""

from __future__ import annotations

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import count
from typing import TypeVar

import numpy as np

from glasswork.devices.cpu.ceilings import measure_briefly
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.options import Options
from glasswork.engine.recording.plans import PlanSketch
from glasswork.engine.recording.recorder import Recorder
from glasswork.ir.devices import HOST
from glasswork.program.observing import RunTimes
from glasswork.support.cache import Cache, make_key
from glasswork.trace import records
from glasswork.trace.model import Ceilings, ModelCall, ThreadSpan, TransferSpan

T = TypeVar("T")

_FIRST_CALLS = 16  # After these, only each call whose number is a power of two is kept.
_CEILINGS_LAST = 600  # seconds. Measuring takes a while, but one measurement may meet a busy machine.

_measure = cache(measure_briefly)
_call: ContextVar[_CallLog | None] = ContextVar("glasswork.call", default=None)


class RunLog:
    def __init__(
        self,
        recorder: Recorder,
        compilation: int,
        options: Options,
        sketch: PlanSketch,
        sizes: Mapping[str, int],
    ) -> None:
        self.recorder, self.compilation, self._sketch = recorder, compilation, sketch
        self.calls = count()  # of those that run this plan, however many trips each makes
        self._cache = Cache(options.cache_folder())
        self._symbols = list(sizes)
        self._plans = {tuple(sizes.values()): 0}  # the number of the recorded plan for each set of sizes
        self._numbers = count()
        self._lock = threading.Lock()

    def run(self, launch: Callable[[RunTimes | None], T], sizes: Mapping[str, int], threads: int) -> T:
        """Records a run of `launch`, which runs the program and fills in the sheet that it is given."""
        number, call = next(self._numbers), _call.get()
        if not (call.count_trip(self) if call else _is_kept(next(self.calls), _FIRST_CALLS)):
            return call.pass_over(launch) if call else launch(None)
        sheet = RunTimes(np.zeros((self._sketch.count_steps, threads, 2), np.int64), [])
        start = time.monotonic_ns()
        result = launch(sheet)
        write = partial(self._write, number, start, time.monotonic_ns(), sheet, sizes, threads)
        if call:
            call.keep(write)
        else:
            write()
        return result

    def profile(self, sizes: Mapping[str, int], seconds: Sequence[float]) -> None:
        self.recorder.write(records.Profiled(self.compilation, self._plan(sizes), tuple(seconds)))

    def _write(
        self, number: int, start: int, end: int, sheet: RunTimes, sizes: Mapping[str, int], threads: int
    ) -> None:
        caller, seconds = threading.current_thread().name, partial(_seconds, self.recorder)
        taken = tuple(
            ThreadSpan(step, f"worker {thread}" if thread else caller, *map(seconds, ends))
            for step, row in enumerate(sheet.spans.tolist())
            for thread, ends in enumerate(row)
            if ends[0]
        )
        moved = tuple(TransferSpan(*x, seconds(began), seconds(ended)) for x, began, ended in sheet.crossings)
        times = seconds(start), seconds(end)
        self.recorder.write(
            records.Ran(self.compilation, self._plan(sizes), number, *times, caller, taken, moved)
        )
        if HOST in self._sketch.devices and self.recorder.is_first((Ceilings, threads)):
            with suppress(MemoryError, RuntimeError):  # They take memory and threads, and are only a guide.
                self.recorder.write(find_ceilings(self._cache, threads))

    def _plan(self, sizes: Mapping[str, int]) -> int:
        key = tuple(sizes[name] for name in self._symbols)
        with self._lock:
            if key not in self._plans:
                self._plans[key] = len(self._plans)
                self.recorder.write(records.Resized(self.compilation, self._sketch.plan(sizes)))
            return self._plans[key]


class _CallLog:
    """Counts the trips of one call's segments. It writes only at the end, so as not to slow the call."""

    def __init__(self) -> None:
        self._start = time.monotonic_ns()
        self._trips: Counter[RunLog] = Counter()
        self._is_sampled: dict[RunLog, bool] = {}
        self._writes: list[Callable[[], None]] = []
        self._gaps: list[tuple[int, int]] = []
        self._is_in_gap = False

    def count_trip(self, log: RunLog) -> bool:
        """Counts a run of a segment, and tells whether to keep its times."""
        if (trip := self._trips[log]) == 0:
            self._is_sampled[log] = _is_kept(next(log.calls), _FIRST_CALLS)
        self._trips[log] = trip + 1
        return self._is_sampled[log] and _is_kept(trip, 0)

    def keep(self, write: Callable[[], None]) -> None:
        self._writes.append(write)
        self._is_in_gap = False

    def pass_over(self, launch: Callable[[None], T]) -> T:
        start = self._gaps.pop()[0] if self._is_in_gap else time.monotonic_ns()
        result = launch(None)
        self._gaps.append((start, time.monotonic_ns()))
        self._is_in_gap = True
        return result

    def finish(self, *, has_returned: bool) -> None:
        end = time.monotonic_ns()
        for write in self._writes:
            write()
        # A recording that began or ended during the call has only a part of it.
        if has_returned and self._writes and len(recorders := {x.recorder for x in self._trips}) == 1:
            seconds = partial(_seconds, recorder := recorders.pop())
            trips = tuple((log.compilation, number) for log, number in self._trips.items())
            gaps = tuple((seconds(began), seconds(ended)) for began, ended in self._gaps)
            caller = threading.current_thread().name
            recorder.write(ModelCall(seconds(self._start), seconds(end), caller, trips, gaps))


@contextmanager
def one_call() -> Iterator[None]:
    """Records the runs inside the block as the segments of one call."""
    token, has_returned = _call.set(log := _CallLog()), False
    try:
        yield
        has_returned = True
    finally:
        _call.reset(token)
        log.finish(has_returned=has_returned)


def _is_kept(number: int, first: int) -> bool:
    """Tells whether a number is among the first few, or else is 0 or a power of two."""
    return number < first or not number & (number - 1)


def _seconds(recorder: Recorder, nanoseconds: int) -> float:
    return round(nanoseconds / 1e9 - recorder.epoch, 9)


def find_ceilings(stored: Cache, threads: int) -> Ceilings:
    """Returns the best rates that were ever measured here. Other work only lowers them."""
    target = find_target("native")
    key = make_key(repr(target), str(threads))
    rates, when = json.loads(stored.get("ceilings", key) or b"[{}, 0]")
    if abs(time.time() - when) > _CEILINGS_LAST:
        rates = {name: max(rate, rates.get(name, 0)) for name, rate in _measure(target, threads).items()}
        stored.put("ceilings", key, json.dumps([rates, time.time()]).encode())
    return Ceilings("cpu", threads, rates.pop("float32"), rates.pop("bytes"), rates)
