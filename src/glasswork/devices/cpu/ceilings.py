"""Measures this machine's peak rates of multiply-adds from registers and reads from main memory.

Each is a small LLVM IR loop at the host's widest vectors, run on several threads at once. Noise only ever
slows such a loop, so the ceiling is its best trial.
"""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from glasswork.codegen.dots import PMADDUBSW, PMADDWD
from glasswork.devices.cpu.llvm import compile_object, load
from glasswork.ir.dtype import Array, DType
from glasswork.ir.target import Target
from glasswork.support.system.host import unpinned

Loop = Callable[[Array, Array, int], None]  # (sums, data, steps)

_SPARE_REGISTERS = 4  # for the factor and for products; all the others hold sums, to hide the latency
_BRIEF_STEPS = 1_000_000  # some milliseconds
_READ_STREAMS = 4  # per thread: one stream alone does not keep enough cache misses in flight


def measure_briefly(target: Target, threads: int) -> dict[str, float]:
    """Returns the bytes per second, and the operations per second in `float32` and in integers."""
    rates = {"float32": multiply_add_rate(target, threads, _BRIEF_STEPS, trials=8)}
    rates |= {x.value: dot_rate(target, x, threads, _BRIEF_STEPS, trials=8) for x in dot_types(target)}
    return rates | {"bytes": read_rate(target, threads, nbytes=256 << 20, trials=4)}


def dot_types(target: Target) -> list[DType]:
    """Returns the integers for which the target has a dot product, even if only of small bytes."""
    has_bytes = 4 in (target.dot_size(DType.u8, DType.i8, is_small=True), target.dot_size(DType.i8, DType.i8))
    return [DType.i16] * (target.dot_size(DType.i16, DType.i16) == 2) + [DType.i8] * has_bytes


def dot_rate(target: Target, dtype: DType, threads: int, steps: int, trials: int) -> float:
    chains, factor = (
        target.registers - _SPARE_REGISTERS,
        np.ones(target.vector_bytes * 8 // dtype.bits, dtype.numpy),
    )
    loop, shape = dot_loop(target, dtype, chains), (chains, target.vector_bytes // 4)
    return (
        2
        * factor.size
        * chains
        * steps
        * threads
        / _best_time(loop, shape, [factor] * threads, steps, trials)
    )


def multiply_add_rate(target: Target, threads: int, steps: int, trials: int) -> float:
    lanes, chains = target.vector_bytes // 4, target.registers - _SPARE_REGISTERS
    loop = multiply_add_loop(target, chains)
    factor = np.full(lanes, 1e-20, np.float32)  # so small that the sums never overflow
    seconds = _best_time(loop, (chains, lanes), [factor] * threads, steps, trials)
    return 2 * lanes * chains * steps * threads / seconds


def read_rate(target: Target, threads: int, nbytes: int, trials: int) -> float:
    """Returns the bytes read per second. `nbytes` should be well beyond the last level of cache."""
    lanes = target.vector_bytes // 4
    steps = nbytes // (threads * _READ_STREAMS * target.vector_bytes)
    # Ones, since untouched pages of zeros all share one frame, which would stay in the cache.
    data = np.ones((threads, _READ_STREAMS, steps, lanes), np.float32)
    loop = read_loop(target, _READ_STREAMS)
    return data.nbytes / _best_time(loop, (_READ_STREAMS, lanes), list(data), steps, trials)


def _best_time(
    loop: Loop, sums_shape: tuple[int, int], shares: Sequence[Array], steps: int, trials: int
) -> float:
    times = []
    with unpinned(), ThreadPoolExecutor(len(shares)) as pool:
        for _ in range(trials):
            began = time.perf_counter()
            list(pool.map(lambda share: loop(np.ones(sums_shape, np.float32), share, steps), shares))
            times.append(time.perf_counter() - began)
    return min(times)


def multiply_add_loop(target: Target, chains: int) -> Loop:
    """Returns a loop that does `sums[n] += sums[n] * data` on each step."""
    vector = _vector_type(target)
    body = [
        f"%next{n} = call {vector} @llvm.fmuladd({vector} %sum{n}, {vector} %factor, {vector} %sum{n})"
        for n in range(chains)
    ]
    return _build_loop(target, chains, [f"%factor = load {vector}, ptr %data, align 4"], body)


def dot_loop(target: Target, dtype: DType, chains: int) -> Loop:
    """Returns a loop in which each lane of `sums[n]` gains the dot product of its words with `data`'s."""
    sums, words = _vector_type(target, "i32"), f"<{target.vector_bytes * 8 // dtype.bits} x i{dtype.bits}>"
    bits, body = target.vector_bytes * 8, []
    for n in range(chains):
        body.append(f"%words{n} = bitcast {sums} %sum{n} to {words}")
        operands = f"{words} %words{n}, {words} %factor"
        if target.is_arm or target.has_vnni:
            on_x86 = f"x86.avx512.{'vpdpbusd' if dtype is DType.i8 else 'vpdpwssd'}.{bits}"
            name = "aarch64.neon.sdot" if target.is_arm else on_x86
            body.append(f"%next{n} = call {sums} @llvm.{name}({sums} %sum{n}, {operands})")
        elif dtype is DType.i8:  # Pairs of products add up in 16 bits, and a kernel seldom widens them.
            halves = f"<{bits // 16} x i16>"
            body.append(f"%dot{n} = call {halves} @llvm.{PMADDUBSW[bits]}({operands})")
            body.append(f"%old{n} = bitcast {sums} %sum{n} to {halves}")
            body.append(f"%new{n} = add {halves} %old{n}, %dot{n}")
            body.append(f"%next{n} = bitcast {halves} %new{n} to {sums}")
        else:
            body.append(f"%dot{n} = call {sums} @llvm.{PMADDWD[bits]}({operands})")
            body.append(f"%next{n} = add {sums} %sum{n}, %dot{n}")
    return _build_loop(target, chains, [f"%factor = load {words}, ptr %data, align 1"], body, "i32")


def read_loop(target: Target, streams: int) -> Loop:
    """Returns a loop that does `sums[n] += data[n, step]` on each step."""
    vector = _vector_type(target)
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
    return _build_loop(target, streams, entry, body)


def _build_loop(target: Target, count: int, entry: list[str], body: list[str], lane: str = "float") -> Loop:
    """Compiles a loop that carries `count` vectors in registers. `body` makes each %nextN from its %sumN."""
    vector, sums = _vector_type(target, lane), range(count)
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


def _vector_type(target: Target, lane: str = "float") -> str:
    return f"<{target.vector_bytes // 4} x {lane}>"
