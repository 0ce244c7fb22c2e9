"""What this machine can do at best, measured at more length than a trace can afford."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.models import Array
from glasswork.devices.cpu import ceilings
from glasswork.ir.target import Target

TRIALS = 10
FMA_STEPS = 20_000_000  # about a tenth of a second, against which starting the threads is nothing
READ_BYTES = 1 << 30  # well beyond a last-level cache


def multiply_add_rate(target: Target, threads: int, trials: int = TRIALS) -> float:
    return ceilings.multiply_add_rate(target, threads, FMA_STEPS, trials)


def read_rate(target: Target, threads: int) -> float:
    return ceilings.read_rate(target, threads, READ_BYTES, TRIALS)


def copy(source: Array, destination: Array, pool: ThreadPoolExecutor, threads: int) -> Array:
    """The C library's `memmove`, on an equal share for each thread."""
    list(pool.map(np.copyto, *(np.array_split(x.reshape(-1), threads) for x in (destination, source))))
    return destination
