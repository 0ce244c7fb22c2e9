"""What the workers for the CPU and for a GPU have in common: answering requests, and judging a result."""

from __future__ import annotations

import os
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from glasswork.errors import Error
from glasswork.ir.dtype import Array, DType
from glasswork.support.comparison import Tolerance, compare
from glasswork.tuner.measure.messages import receive, send


class WrongError(Exception):
    pass


class Expected:
    def __init__(self, want: bytes, dtype: str, tolerance: Sequence[float]) -> None:
        self.nbytes, self._tolerance = len(want), Tolerance(*tolerance)
        self._want = np.frombuffer(want, DType[dtype].numpy)
        self._passed = np.frombuffer(want, np.uint8)  # Most tactics give the same bits as the last.

    def check(self, got: Array) -> None:
        """Of an output's bytes."""
        if not np.array_equal(got, self._passed):
            if problem := compare(got.view(self._want.dtype), self._want, self._tolerance).problem:
                raise WrongError(f"its result is wrong: {problem}")
            self._passed = got.copy()  # The next candidate's first tasks write to this very buffer.


def serve(make_worker: Callable[..., object]) -> None:
    """The first message holds the worker's arguments, and each later one calls a method of it."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError):
        worker = make_worker(*receive(requests))
        while True:
            method, seconds, *arguments = receive(requests)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                reply = [getattr(worker, method)(*arguments), None]
            except (WrongError, Error, MemoryError, OSError, RuntimeError) as error:
                reply = [None, str(error) or type(error).__name__]
            signal.setitimer(signal.ITIMER_REAL, 0)
            send(replies, reply)
    os._exit(0)
