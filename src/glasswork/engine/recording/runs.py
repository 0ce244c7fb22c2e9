"""Records a program's runs: the first few, and then ever fewer, so that a server's trace stays small."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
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
from glasswork.trace.model import Ceilings, ThreadSpan, TransferSpan

T = TypeVar("T")

_FIRST_RUNS = 16  # After these, only each run whose number is a power of two is kept.
_CEILINGS_LAST = 600  # seconds. Measuring takes a while, but one measurement may meet a busy machine.

_measure = cache(measure_briefly)


class RunLog:
    def __init__(
        self,
        recorder: Recorder,
        compilation: int,
        options: Options,
        sketch: PlanSketch,
        sizes: Mapping[str, int],
    ) -> None:
        self._recorder, self._compilation, self._sketch = recorder, compilation, sketch
        self._cache = Cache(options.cache_folder())
        self._symbols = list(sizes)
        self._plans = {tuple(sizes.values()): 0}  # the number of the recorded plan for each set of sizes
        self._numbers = count()
        self._lock = threading.Lock()

    def run(self, launch: Callable[[RunTimes | None], T], sizes: Mapping[str, int], threads: int) -> T:
        """Records a run of `launch`, which runs the program and fills in the sheet that it is given."""
        number = next(self._numbers)
        if number >= _FIRST_RUNS and number & (number - 1):
            return launch(None)
        sheet = RunTimes(np.zeros((self._sketch.count_steps, threads, 2), np.int64), [])
        start = time.monotonic_ns()
        result = launch(sheet)
        times = self._seconds(start), self._seconds(time.monotonic_ns())
        caller = threading.current_thread().name
        taken = tuple(
            ThreadSpan(step, f"worker {thread}" if thread else caller, *map(self._seconds, ends))
            for step, row in enumerate(sheet.spans.tolist())
            for thread, ends in enumerate(row)
            if ends[0]
        )
        moved = tuple(
            TransferSpan(*x, self._seconds(began), self._seconds(ended))
            for x, began, ended in sheet.crossings
        )
        self._recorder.write(
            records.Ran(self._compilation, self._plan(sizes), number, *times, caller, taken, moved)
        )
        if HOST in self._sketch.devices and self._recorder.is_first((Ceilings, threads)):
            with suppress(MemoryError, RuntimeError):  # They take memory and threads, and are only a guide.
                self._recorder.write(find_ceilings(self._cache, threads))
        return result

    def _plan(self, sizes: Mapping[str, int]) -> int:
        key = tuple(sizes[name] for name in self._symbols)
        with self._lock:
            if key not in self._plans:
                self._plans[key] = len(self._plans)
                self._recorder.write(records.Resized(self._compilation, self._sketch.plan(sizes)))
            return self._plans[key]

    def _seconds(self, nanoseconds: int) -> float:
        return round(nanoseconds / 1e9 - self._recorder.epoch, 9)


def find_ceilings(stored: Cache, threads: int) -> Ceilings:
    """Returns the best rates that were ever measured here. Other work only lowers them."""
    target = find_target("native")
    key = make_key(repr(target), str(threads))
    rates, when = json.loads(stored.get("ceilings", key) or b"[{}, 0]")
    if abs(time.time() - when) > _CEILINGS_LAST:
        rates = {name: max(rate, rates.get(name, 0)) for name, rate in _measure(target, threads).items()}
        stored.put("ceilings", key, json.dumps([rates, time.time()]).encode())
    return Ceilings("cpu", threads, rates.pop("float32"), rates.pop("bytes"), rates)
