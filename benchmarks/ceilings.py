"""What this machine can do at best: multiply-adds from registers, reads from main memory, and plain copies.

The first two are each a small LLVM IR loop at the host's widest vectors, run on several threads at once.
Noise only ever slows such a loop, so the ceiling is its best trial.
"""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.models import Array
from glasswork.devices.cpu.llvm import compile_object, load
from glasswork.ir.target import Target

Loop = Callable[[Array, Array, int], None]  # (sums, data, steps)

TRIALS = 10
FMA_STEPS = 20_000_000  # about a tenth of a second, against which starting the threads is nothing
SPARE_REGISTERS = 4  # for the factor and for products; all the others hold sums, to hide the latency
READ_BYTES = 1 << 30  # well beyond a last-level cache
READ_STREAMS = 4  # per thread: one stream alone does not keep enough cache misses in flight


def multiply_add_rate(target: Target, threads: int, trials: int = TRIALS) -> float:
    lanes, chains = target.vector_bytes // 4, target.registers - SPARE_REGISTERS
    loop = multiply_add_loop(target, chains)
    factor = np.full(lanes, 1e-20, np.float32)  # so small that the sums never overflow
    seconds = best_time(loop, (chains, lanes), [factor] * threads, FMA_STEPS, trials)
    return 2 * lanes * chains * FMA_STEPS * threads / seconds


def read_rate(target: Target, threads: int) -> float:
    lanes = target.vector_bytes // 4
    steps = READ_BYTES // (threads * READ_STREAMS * target.vector_bytes)
    # Ones, since untouched pages of zeros all share one frame, which would stay in the cache.
    data = np.ones((threads, READ_STREAMS, steps, lanes), np.float32)
    return data.nbytes / best_time(read_loop(target, READ_STREAMS), (READ_STREAMS, lanes), list(data), steps)


def copy(source: Array, destination: Array, pool: ThreadPoolExecutor, threads: int) -> Array:
    """The C library's `memmove`, on an equal share for each thread."""
    list(pool.map(np.copyto, *(np.array_split(x.reshape(-1), threads) for x in (destination, source))))
    return destination


def best_time(
    loop: Loop, sums_shape: tuple[int, int], shares: Sequence[Array], steps: int, trials: int = TRIALS
) -> float:
    times = []
    with ThreadPoolExecutor(len(shares)) as pool:
        for _ in range(trials):
            began = time.perf_counter()
            list(pool.map(lambda share: loop(np.ones(sums_shape, np.float32), share, steps), shares))
            times.append(time.perf_counter() - began)
    return min(times)


def multiply_add_loop(target: Target, chains: int) -> Loop:
    """On each step, `sums[n] += sums[n] * data`."""
    vector = vector_type(target)
    body = [
        f"%next{n} = call {vector} @llvm.fmuladd({vector} %sum{n}, {vector} %factor, {vector} %sum{n})"
        for n in range(chains)
    ]
    return build_loop(target, chains, [f"%factor = load {vector}, ptr %data, align 4"], body)


def read_loop(target: Target, streams: int) -> Loop:
    """On each step, `sums[n] += data[n, step]`."""
    vector = vector_type(target)
    entry, body = [], []
    for n in range(streams):
        entry += [
            f"%offset{n} = mul i64 %steps, {n}",
            f"%stream{n} = getelementptr {vector}, ptr %data, i64 %offset{n}",
        ]
        body += [
            f"%address{n} = getelementptr {vector}, ptr %stream{n}, i64 %step",
            f"%value{n} = load {vector}, ptr %address{n}, align 4",
            f"%next{n} = fadd {vector} %sum{n}, %value{n}",
        ]
    return build_loop(target, streams, entry, body)


def build_loop(target: Target, count: int, entry: list[str], body: list[str]) -> Loop:
    """Compiles a loop that carries `count` vectors in registers. `body` makes each %nextN from its %sumN."""
    vector, sums = vector_type(target), range(count)
    lines = [
        "define void @loop(ptr %sums, ptr %data, i64 %steps) nounwind {",
        "entry:",
        *entry,
        *(f"%slot{n} = getelementptr {vector}, ptr %sums, i64 {n}" for n in sums),
        *(f"%first{n} = load {vector}, ptr %slot{n}, align 4" for n in sums),
        "br label %body",
        "body:",
        "%step = phi i64 [0, %entry], [%taken, %body]",
        *(f"%sum{n} = phi {vector} [%first{n}, %entry], [%next{n}, %body]" for n in sums),
        *body,
        "%taken = add i64 %step, 1",
        "%more = icmp ult i64 %taken, %steps",
        "br i1 %more, label %body, label %exit",
        "exit:",
        *(f"store {vector} %next{n}, ptr %slot{n}, align 4" for n in sums),
        "ret void",
        "}",
    ]
    address = load(compile_object("\n".join(lines), target), "loop")
    # A call through ctypes releases the GIL.
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(address)
    return lambda sums, data, steps: function(sums.ctypes.data, data.ctypes.data, steps)


def vector_type(target: Target) -> str:
    return f"<{target.vector_bytes // 4} x float>"
