"""Random numbers as integer arithmetic on a counter, so that a kernel makes them where they are used.

An element depends only on the key, a u32[2], and on its row-major place. So the bits are the same on every
device and thread count. Each draw needs a key of its own, from `fold_in`.

The generator is Threefry-2x32, of Salmon, Moraes, Dror and Shaw.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from glasswork.errors import DTypeError, InputError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, product
from glasswork.ir.node import Node, constant, elementwise, make
from glasswork.ir.op import Op

# The fewest in which its authors know of no statistical flaw. Their default of 20 would nearly fill a stage,
# and a generator that is cut in two by the scheduler has to store its words.
ROUNDS = 13
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_PRECISION = {DType.bf16: 8, DType.f16: 11, DType.f32: 24, DType.f64: 53}


def threefry(key: Node, first: Node, second: Node) -> tuple[Node, Node]:
    """Returns two random words from the two words of a counter."""
    k0, k1 = (ops.reshape(ops.slice_(key, [k], [1]), ()) for k in range(2))
    keys = (k0, k1, k0 ^ k1 ^ _PARITY)
    first, second = first + k0, second + k1
    for done in range(1, ROUNDS + 1):
        turn = _ROTATIONS[(done - 1) % len(_ROTATIONS)]
        first = first + second
        second = (second << turn | second >> 32 - turn) ^ first
        if done % 4 == 0:
            count = done // 4
            first, second = first + keys[count % 3], second + keys[(count + 1) % 3] + count
    return first, second


def fold_in(key: Node, n: Node) -> Node:
    """Returns a new key, which differs for each integer scalar `n`."""
    # The top bit is flipped, so that no draw from `key` reaches this counter.
    both = _joined(*_at(key, ops.cast(n, DType.i64) ^ DType.i64.lowest))
    return ops.cast(both >> ops.cast(ops.iota(2) * 32, DType.u64), DType.u32)


def random_bits(key: Node, shape: Sequence[Dim]) -> Node:
    """Returns a random u32 for each element."""
    return _words(key, shape)[1]


def uniform(key: Node, shape: Sequence[Dim], dtype: DType) -> Node:
    """Returns floats in [0, 1) that are multiples of the gap between the floats just below 1."""
    _need_floats("uniform", dtype)
    if dtype is DType.f64:
        bits, signed = _joined(*_words(key, shape)), DType.i64
    else:
        bits, signed = random_bits(key, shape), DType.i32
    steps = ops.bitcast(bits >> signed.bits - _PRECISION[dtype], signed)  # CPUs convert signed words faster
    return ops.cast(ops.cast(steps, dtype.accumulator) * 2.0 ** -_PRECISION[dtype], dtype)


def normal(key: Node, shape: Sequence[Dim], dtype: DType) -> Node:
    """Returns normal numbers by the Box-Muller transform of two words. No value is beyond 6.8."""
    _need_floats("normal", dtype)
    turn, share = ((ops.cast(word, dtype.accumulator) + 0.5) * 2.0**-32 for word in _words(key, shape))
    return ops.cast(ops.sqrt(-2 * ops.log(share)) * make(Op.COS, turn * (2 * math.pi)), dtype)


def gumbel(key: Node, shape: Sequence[Dim]) -> Node:
    """Returns float32 noise. Added to logits, it makes each the largest with the chance of its softmax."""
    share = (ops.cast(random_bits(key, shape) >> 9, DType.f32) + 0.5) * 2.0**-23  # It is never 0 or 1.
    return -ops.log(-ops.log(share))


def integers(key: Node, shape: Sequence[Dim], low: int, high: int, dtype: DType) -> Node:
    """Returns integers in [low, high). No two values' chances differ by more than 2^-64."""
    if not dtype.is_integer:
        raise DTypeError(f"random integers need an integer type, but got {dtype.value}")
    if not dtype.lowest <= low < high <= dtype.highest + 1:
        raise InputError(f"expected a range of {dtype.value} that is not empty, but got {low} up to {high}")
    bits = _joined(*_words(key, shape))
    if high - low < 1 << 64:
        bits = elementwise(Op.REM, bits, high - low)
    return ops.cast(bits, dtype) + constant(low, dtype)


def _need_floats(name: str, dtype: DType) -> None:
    if not dtype.is_float:
        raise DTypeError(f"{name} random numbers need a floating-point type, but got {dtype.value}")


def _words(key: Node, shape: Sequence[Dim]) -> tuple[Node, Node]:
    return _at(key, ops.reshape(ops.iota(product(shape)), shape))


def _at(key: Node, counter: Node) -> tuple[Node, Node]:
    return threefry(key, ops.cast(counter, DType.u32), ops.cast(counter >> 32, DType.u32))


def _joined(low: Node, high: Node) -> Node:
    return ops.cast(high, DType.u64) << 32 | ops.cast(low, DType.u64)
