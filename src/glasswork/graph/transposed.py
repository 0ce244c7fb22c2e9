"""The transpose of a convolution, which is also the gradient of its input, as plain convolutions.

    place p, tap t   ->   element stride * p + dilation * t

Element `stride * q + r` is reached only by the taps of *phase* r, so each phase is a convolution of its own.
Phases with equally many taps share one contraction. None is filled up with taps of zero, which would cost
time and carry a NaN to elements that it never reaches.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import gcd
from typing import NamedTuple

from glasswork.graph.movement import narrow
from glasswork.ir import ops
from glasswork.ir.index import Dim, ceil_div
from glasswork.ir.node import Node, constant
from glasswork.ir.types import split_spec


class Stride(NamedTuple):
    """One axis of the convolution: its three letters, and the steps of its places and of its taps."""

    place: str
    tap: str
    phase: str  # empty for a stride of 1, which has only one
    stride: int
    dilation: int


class _Phases(NamedTuple):
    """Neighbouring phases, whose taps are neighbours too."""

    width: int
    first_tap: int
    taps: Dim  # in each phase


def transposed(x: Node, weights: Node, spec: str, axes: Sequence[Stride]) -> Node:
    """Returns each place's products with the taps, added up where they land.

    In `spec`, `x` has the axes' places, `weights` has their taps, and the result has their places and phases.
    Along each place the result counts strides, up to the one that holds the last tap of the last place.
    """
    left, right, result = split_spec(spec)
    extents = dict(zip(left + right, x.shape + weights.shape, strict=True))
    reach = {a.place: ceil_div((extents[a.tap] - 1) * a.dilation + 1, a.stride) - 1 for a in axes}
    padded = ops.pad(x, [(reach.get(letter, 0),) * 2 for letter in left])
    extents |= {place: extents[place] + extra for place, extra in reach.items()}

    def block(chosen: Sequence[_Phases]) -> Node:
        if len(chosen) < len(axes):
            axis = axes[len(chosen)]
            parts = [block([*chosen, each]) for each in _phases(axis, extents[axis.tap])]
            return ops.concat(parts, result.index(axis.phase))
        if any(each.taps == 0 for each in chosen):
            widths = {axis.phase: each.width for axis, each in zip(axes, chosen, strict=True)}
            return ops.full([(extents | widths)[letter] for letter in result], constant(0, x.dtype))
        signal, taps, sweeps = padded, weights, []
        for axis, each in zip(axes, chosen, strict=True):
            at, gap = left.index(axis.place), axis.dilation // gcd(axis.stride, axis.dilation)
            span = (each.taps - 1) * gap
            start = reach[axis.place] - each.first_tap * axis.dilation // axis.stride - span
            signal = narrow(signal, at, start, extents[axis.place] + span)
            taps = _taps_by_phase(taps, right.index(axis.tap), axis, each)
            sweeps.append((at, each.taps, 1, gap))
        letters = "".join(axis.tap for axis in axes), "".join(axis.phase for axis in axes)
        windows = ops.window(signal, *zip(*sweeps, strict=True))
        return ops.contract(windows, taps, f"{left}{letters[0]},{right}{letters[1]}->{result}")

    return block([])


def _phases(axis: Stride, size: Dim) -> Iterator[_Phases]:
    if axis.stride == 1:
        yield _Phases(1, 0, size)
        return
    assert isinstance(size, int)
    taps = [[t for t in range(size) if t * axis.dilation % axis.stride == r] for r in range(axis.stride)]
    for (count, _), run in groupby(taps, lambda own: (len(own), own if axis.dilation > 1 else None)):
        first, *others = run
        yield _Phases(1 + len(others), first[0] if first else 0, count)


def _taps_by_phase(weights: Node, at: int, axis: Stride, phases: _Phases) -> Node:
    """Returns the weights with each phase's taps in reverse along the axis `at`, and the phases appended."""
    if not axis.phase:
        return ops.flip(weights, [at])
    step = axis.stride // gcd(axis.stride, axis.dilation)
    used = narrow(weights, at, phases.first_tap, (phases.taps - 1) * step + phases.width)
    return ops.flip(ops.window(used, [at], [phases.width], [step], [1]), [at])
