"""Runs a table of compiled kernels on a pool of native threads, with the GIL released.

A kernel is `i32 @kernel(ptr %args, ptr %scratch, i64 %task)`. It returns 0, or a positive code after
storing a detail in the first eight bytes of its scratch memory. Every task of a step runs exactly once,
and a step starts only when the one before has finished. However `Driver.run` ends, no thread touches
the caller's memory afterwards. The native half, and how the pool works, is in driver.ll.
"""

import ctypes
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from glasswork.devices.cpu.llvm import Library
from glasswork.ir.dtype import Array
from glasswork.support.memory import address
from glasswork.support.system.host import unpinned
from glasswork.support.system.threads import MONOTONIC_CLOCK, SIG_SETMASK, on_fork

MAX_THREADS = 512  # seats in the pool; a call that asks for more gets this many

_CONSTANTS = {
    "MAX_THREADS": MAX_THREADS,
    # Python handles Ctrl-C only when native code returns to it.
    "SLICE_NS": 100_000_000,
    # A waiting thread keeps its core for this long, which covers the usual gap between two steps...
    "SPIN_NS": 30_000,
    # ...and stays awake for this long within a call, after which the cost of waking is a few percent.
    "YIELD_NS": 1_000_000,
    # A worker stays awake for this long after a call, in case another follows at once.
    "LINGER_NS": 50_000,
    # A claim takes the tasks that are left in a share, divided by this. Other threads can steal the rest.
    "CLAIM_DIVISOR": 2,
    "CLOCK_MONOTONIC": MONOTONIC_CLOCK,
    "SIG_SETMASK": SIG_SETMASK,
}

# Positions in driver.ll's %Call, whose fields 7 to 13 are its own and start at zero.
_STEPS_STARTED, _CODE, _DETAIL = 7, 12, 13
_FRESH_STATE = bytes(8 * 7)


class CpuLaunch(NamedTuple):
    """Describes one step: a kernel's address, and its arguments, each `slots[slot] + offset`."""

    function: int
    tasks: int
    args: Sequence[tuple[int, int]]


class Failure(NamedTuple):
    """Holds what the lowest failing task of the first failing step reported."""

    step: int
    code: int
    detail: int


class Table:
    """Packs launches as driver.ll's %Step. It never changes, so many threads may run it at once."""

    def __init__(self, launches: Iterable[CpuLaunch]) -> None:
        launches = list(launches)
        self._pairs = array("q", [word for launch in launches for pair in launch.args for word in pair])
        self._rows = array("q")
        pairs_at = self._pairs.buffer_info()[0]
        for function, tasks, args in launches:
            self._rows.extend((function, tasks, pairs_at, len(args)))
            pairs_at += 16 * len(args)
        self.address = self._rows.buffer_info()[0]
        self.steps = len(launches)
        self.slots = max(self._pairs[::2], default=-1) + 1
        self.useful_threads = min(MAX_THREADS, max((launch.tasks for launch in launches), default=0))
        self.room_for_args = bytes(8 * max((len(launch.args) for launch in launches), default=0))


def driver_source() -> str:
    """Returns the driver's LLVM IR, for any target. `Driver` takes its object code."""
    text = Path(__file__).with_name("driver.ll").read_text(encoding="utf-8")
    return Template(text).substitute(_CONSTANTS)


class Driver:
    """Wraps the native driver and its pool, whose threads are made when a call first needs them."""

    def __init__(self, object_code: bytes) -> None:
        code = Library(object_code, "run", "count_seats", "forget_workers")
        self._run_slice = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(code.address)
        self._count_seats = ctypes.PYFUNCTYPE(ctypes.c_int64)(code.find("count_seats"))
        # The hook also keeps the code mapped for good, which the pool's threads need.
        on_fork(after_in_child=lambda: ctypes.PYFUNCTYPE(None)(code.find("forget_workers"))())

    def run(
        self,
        table: Table,
        slots: Sequence[int],
        scratch: int,
        scratch_stride: int,
        threads: int,
        times: Array | None = None,
        spans: Array | None = None,
    ) -> Failure | None:
        """Runs the steps in order, and stops after one that fails.

        Thread k of `threads` has the scratch memory at `scratch + k * scratch_stride`. If another call
        has the pool, this one works alone. `times`, an int64 array, receives each step's nanoseconds.
        `spans`, int64 zeros of the shape (steps, threads, 2), receives when each thread began and ended its
        part in each step, as `time.monotonic_ns` counts.
        """
        if len(slots) < table.slots:
            raise ValueError(f"the table reads {table.slots} slots, but {len(slots)} were given")
        times_at = 0 if times is None else _times_address(times, table.steps)
        threads = min(threads, table.useful_threads)
        call = array(
            "q", [table.address, table.steps, threads, scratch, scratch_stride, times_at, len(slots)]
        )
        call.frombytes(_FRESH_STATE)
        call.extend((0, 0) if spans is None else _spans_fields(spans, table.steps, threads))
        call.fromlist(list(slots))
        call.frombytes(table.room_for_args)
        if threads > 1 and threads > self._count_seats():
            with unpinned():  # The pool grows in this call.
                self._finish(call.buffer_info()[0])
        else:
            self._finish(call.buffer_info()[0])
        return Failure(call[_STEPS_STARTED] - 1, call[_CODE], call[_DETAIL]) if call[_CODE] else None

    def _finish(self, call: int) -> None:
        while self._run_slice(call):
            pass  # Python runs its signal handlers here, while no worker holds a task.


def _spans_fields(spans: Array, steps: int, threads: int) -> tuple[int, int]:
    rows, width, ends = spans.shape
    if (
        spans.dtype != "int64"
        or rows < steps
        or width < max(threads, 1)
        or ends != 2
        or not spans.flags.carray
    ):
        raise ValueError(f"spans must be a writable, contiguous int64 array of {steps} x {threads} x 2")
    return address(spans), width


def _times_address(times: Array, steps: int) -> int:
    if times.dtype != "int64" or times.size < steps or not times.flags.carray:
        raise ValueError(f"times must be a writable, contiguous int64 array of at least {steps} elements")
    return address(times)
