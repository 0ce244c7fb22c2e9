"""Makes up data for one kernel at one set of sizes, with the result that every tactic must give."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np

from glasswork.errors import BoundsError
from glasswork.ir.dtype import Array, DType
from glasswork.ir.index import Dim, bounds, evaluate
from glasswork.ir.op import Op
from glasswork.kernel.estimates import flops
from glasswork.kernel.kernel import Buffer, Kernel, Role, points
from glasswork.program.domain import Sizes
from glasswork.support.comparison import FACTORS
from glasswork.tuner.measure.guards import POISON
from glasswork.tuner.measure.messages import Answer, Contents
from glasswork.tuner.measure.trusted import run_kernel

_PERIOD = 65521  # elements after which a buffer repeats: a prime, so that no wrong stride can hide in it
_LARGEST_INTEGER = 100


class UntestableError(Exception):
    """No data was found on which the kernel runs to its end."""


@dataclass(frozen=True, eq=False)
class Fixture:
    kernel: Kernel
    sizes: Sizes
    buffers: Sequence[Contents]
    answers: Sequence[Answer]

    @property
    def flops(self) -> int:
        return evaluate(flops(self.kernel), self.sizes)


def make_fixture(kernel: Kernel, nbytes: Sequence[Dim], sizes: Sizes) -> Fixture:
    """Makes a fixture, with data of both signs unless that gives NaN, which would hide any fault."""
    nodes = [node for stage in kernel.stages for node in stage.nodes]
    tables = [evaluate(node.attrs["extent"], sizes) for node in nodes if node.op is Op.CHECK]
    fixture = None
    for is_signed, integers in product((True, False), (min([*tables, _LARGEST_INTEGER]), 2, 1)):
        try:
            fixture, is_finite = _attempt(kernel, nbytes, sizes, is_signed, max(integers, 1))
        except BoundsError:
            continue
        if is_finite:
            break
    if fixture is None:
        raise UntestableError("no made-up data keeps its indices within their tables")
    return fixture


def nearby_fixture(kernel: Kernel, nbytes: Sequence[Dim], sizes: Sizes) -> Fixture | None:
    """Returns a fixture with each symbol off by one, since a round size never runs a remainder's code.

    It is None if the kernel has no symbols, or its plan's guards would rule those sizes out.
    """
    axes = [*kernel.shared, *(axis for stage in kernel.stages for axis in (*stage.axes, *stage.reduced))]
    for step in (-1, 1) if kernel.symbols else ():
        nearby = dict(sizes)
        for symbol in kernel.symbols:
            low, high = bounds(symbol.expr)
            size = sizes[symbol.name]
            nearby[symbol.name] = next((n for n in (size + step, size - step) if low <= n <= high), size)
        with suppress(IndexError, ZeroDivisionError, UntestableError):
            if all(evaluate(dim, nearby) > 0 for dim in (*nbytes, *(axis.extent for axis in axes))):
                return make_fixture(kernel, nbytes, nearby)
    return None


def tolerance_for(want: Array, dtypes: Iterable[DType]) -> tuple[float, ...]:
    """Returns the tolerance of `--check` for the least exact type that the values passed through."""
    if not DType.of(want.dtype).is_float:
        return ()
    factor = max(FACTORS[dtype] for dtype in (*dtypes, DType.of(want.dtype)) if dtype.is_float)
    return factor, factor * float(np.abs(want[np.isfinite(want)]).max(initial=0))


def _attempt(
    kernel: Kernel, nbytes: Sequence[Dim], sizes: Sizes, is_signed: bool, integers: int
) -> tuple[Fixture, bool]:
    random = np.random.default_rng(0)
    nodes = [node for stage in kernel.stages for node in stage.nodes]
    read = {node.attrs["buffer"] for node in nodes if node.op is Op.LOAD}
    read -= {stage.buffer for stage in kernel.stages[:-1]}
    contents, arrays = [], {}
    for buffer, size in zip(kernel.parameters, (evaluate(n, sizes) for n in nbytes), strict=True):
        length = size // buffer.dtype.itemsize
        pattern = _poison(buffer.dtype)
        if buffer.name in read:  # An output too, if it is updated in place.
            pattern = _data(buffer, min(length, _PERIOD), random, is_signed, integers)
        arrays[buffer.name] = np.tile(pattern, -(-length // max(1, pattern.size)))[:length]
        is_weight = buffer.role is Role.WEIGHT
        contents.append(Contents(buffer.name, buffer.dtype.name, size, pattern.tobytes(), is_weight))
    run_kernel(kernel, arrays, sizes)
    answers, is_finite = [], True
    for output in (buffer for buffer in kernel.parameters if buffer.role is Role.OUTPUT):
        want = arrays[output.name]
        written = want[want != _poison(output.dtype)[0]]
        tolerance = tolerance_for(written, {node.dtype for node in nodes if node.op is not Op.LOAD})
        answers.append(Answer(output.name, want.tobytes(), tolerance or _near_ties(kernel, output, sizes)))
        is_finite &= bool(np.isfinite(written).all())
    return Fixture(kernel, sizes, contents, answers), is_finite


def _near_ties(kernel: Kernel, output: Buffer, sizes: Sizes) -> tuple[float, ...]:
    """Returns the tolerance of codes that are rounded after an inexact sum, and of the sums of such codes.

    The order of that sum may tip a value that lies half way between two codes.
    """
    is_inexact = is_tipped = False
    for stage in kernel.stages:
        is_tipped |= is_inexact and any(node.op is Op.ROUND for node in stage.nodes)
        if is_tipped and stage.buffer == output.name:
            return 0, evaluate(points(stage.reduced), sizes)
        if stage.reduction and stage.reduction.kind is Op.ADD:
            is_inexact |= any(node.dtype.is_float for node in stage.inner)
    return ()


def _poison(dtype: DType) -> Array:
    return np.full(4096, POISON, np.uint8).view(dtype.numpy)


def _data(buffer: Buffer, length: int, random: np.random.Generator, is_signed: bool, integers: int) -> Array:
    """Draws data. Floats are small multiples of a power of two, so most sums are exact in any order.

    A comparison or a rounding that follows such a sum then comes out the same under every tactic.
    """
    if not buffer.dtype.is_float:
        return random.integers(2 if buffer.dtype is DType.bool else integers, size=length).astype(
            buffer.dtype.numpy
        )
    signs = random.choice((-1, 1) if is_signed else (1,), length)
    scale = 128 if buffer.role is Role.WEIGHT else 16  # so that a layer's sums do not saturate its activation
    values: Array = (signs * random.integers(1, 17, length) / scale).astype(buffer.dtype.numpy)
    return values
