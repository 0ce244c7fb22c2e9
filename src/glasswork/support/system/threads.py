"""Hooks that keep threads and forks from spoiling each other, and constants for the native thread pool."""

import os
import signal
import sys
import time

# The clock that `time.monotonic_ns` reads, so that native code's times and Python's fit on one timeline.
MONOTONIC_CLOCK: int = getattr(time, "CLOCK_UPTIME_RAW" if sys.platform == "darwin" else "CLOCK_MONOTONIC")
SIG_SETMASK = int(signal.SIG_SETMASK)

on_fork = os.register_at_fork
