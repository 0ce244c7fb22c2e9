"""Convolutions of (batch, channels, *space) tensors, each as one contraction with the channels last.

    permute -> pad -> window -> contract "nxycuv,mcuv->nxym" -> add the bias -> permute

The permutes of two convolutions in a row cancel.
"""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.errors import ShapeError, UnsupportedError
from glasswork.graph.broadcasting import along, coerce, describe
from glasswork.graph.movement import narrow, pad, pad_axis, replaced, spread
from glasswork.graph.windows import Sweep, channels_first, channels_last, windows
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, product
from glasswork.ir.node import Node

_PLACES, _TAPS = "xyz", "uvw"


def convolve(
    x: Node, weights: Node, bias: Node | None, sweeps: Sequence[Sweep], groups: int, assume: Assumptions
) -> Node:
    """`weights` is (output channels, input channels of a group, *taps)."""
    _check_ranks(x, weights, sweeps, groups, assume)
    outputs, inputs = weights.shape[:2]
    if not assume.equal(x.shape[1], inputs * groups) or not assume.equal(outputs % groups, 0):
        raise ShapeError(_misfit(x, weights, groups, assume))
    x = channels_last(coerce(x, replaced(x.shape, 1, inputs * groups)))
    return _finish(_correlate(x, weights, sweeps, groups, assume), bias, assume)


def convolve_transposed(
    x: Node, weights: Node, bias: Node | None, sweeps: Sequence[Sweep], groups: int, assume: Assumptions
) -> Node:
    """`weights` is (input channels, output channels of a group, *taps). A sweep's padding is cut off.

    With stride s, output s*q + r sees only the taps r, r + s, r + 2s... So each phase r is a plain
    convolution of the input, and the phases are computed as extra output channels, then interleaved.
    """
    _check_ranks(x, weights, sweeps, groups, assume)
    inputs, outputs = weights.shape[0], weights.shape[1] * groups
    if not assume.equal(x.shape[1], inputs) or not assume.equal(inputs % groups, 0):
        raise ShapeError(_misfit(x, weights, groups, assume))
    x = channels_last(coerce(x, replaced(x.shape, 1, inputs)))
    taps = [-(-s.span // s.stride) for s in sweeps]
    plain = [Sweep(n, before=n - 1, after=n - 1) for n in taps]
    phases = _correlate(x, _phase_weights(weights, sweeps, taps, groups), plain, groups, assume)
    y = _interleave(phases, [s.stride for s in sweeps], groups, outputs)
    surplus = [n * s.stride - s.span for n, s in zip(taps, sweeps, strict=True)]
    widths = [(-s.before, -s.after - extra) for s, extra in zip(sweeps, surplus, strict=True)]
    return _finish(pad(y, [(0, 0), *widths, (0, 0)], 0, assume), bias, assume)


def _check_ranks(x: Node, weights: Node, sweeps: Sequence[Sweep], groups: int, assume: Assumptions) -> None:
    if len(sweeps) > len(_PLACES):
        raise UnsupportedError(f"convolutions have up to 3 spatial axes, but this one has {len(sweeps)}")
    sizes = tuple(s.size for s in sweeps)
    if not sweeps or x.rank != weights.rank or weights.shape[2:] != sizes or groups < 1:
        raise ShapeError(_misfit(x, weights, groups, assume))


def _misfit(x: Node, weights: Node, groups: int, assume: Assumptions) -> str:
    return (
        f"weights of shape {describe(weights.shape, assume)} in {groups} group(s) "
        f"do not fit an input of shape {describe(x.shape, assume)}"
    )


def _correlate(x: Node, weights: Node, sweeps: Sequence[Sweep], groups: int, assume: Assumptions) -> Node:
    """The contraction itself, from channels last to channels last."""
    outputs, inputs, *sizes = weights.shape
    extents = {"g": groups, "m": outputs // groups, "c": inputs}
    # Depthwise is the case in which only g is left.
    letters = "mc" if groups == 1 else "".join(c for c, n in extents.items() if n != 1)
    read, written = letters.replace("m", ""), letters.replace("c", "")
    x = ops.reshape(x, [*x.shape[:-1], *(extents[c] for c in read)])
    weights = ops.reshape(weights, [*(extents[c] for c in letters), *sizes])
    places, taps = _PLACES[: len(sweeps)], _TAPS[: len(sweeps)]
    spec = f"n{places}{read}{taps},{letters}{taps}->n{places}{written}"
    y = ops.contract(windows(x, sweeps, 0, assume), weights, spec)
    return ops.reshape(y, [*y.shape[: 1 + len(sweeps)], outputs])


def _finish(y: Node, bias: Node | None, assume: Assumptions) -> Node:
    return channels_first(y if bias is None else y + along(bias, y.rank - 1, y.shape, assume))


def _phase_weights(weights: Node, sweeps: Sequence[Sweep], taps: Sequence[int], groups: int) -> Node:
    """Weights for `_correlate`, whose output channels are (group, *phases, channel)."""
    inputs, outputs = weights.shape[0] // groups, weights.shape[1]
    for axis, (sweep, count) in enumerate(zip(sweeps, taps, strict=True), 2):
        weights = _spread_taps(weights, axis, sweep, count * sweep.stride)
    pairs = [n for count, sweep in zip(taps, sweeps, strict=True) for n in (count, sweep.stride)]
    weights = ops.reshape(weights, [groups, inputs, outputs, *pairs])
    tap_axes, phase_axes = range(3, weights.rank, 2), range(4, weights.rank, 2)
    weights = ops.permute(ops.flip(weights, tap_axes), [0, *phase_axes, 2, 1, *tap_axes])
    return ops.reshape(weights, [groups * product(s.stride for s in sweeps) * outputs, inputs, *taps])


def _spread_taps(weights: Node, axis: int, sweep: Sweep, length: int) -> Node:
    """Zeros between dilated taps, and after them up to `length`."""
    return pad_axis(
        narrow(spread(weights, axis, sweep.dilation), axis, 0, sweep.span), axis, 0, length - sweep.span
    )


def _interleave(y: Node, strides: Sequence[int], groups: int, channels: Dim) -> Node:
    batch, *space, _ = y.shape
    y = ops.reshape(y, [batch, *space, groups, *strides, channels // groups])
    group_axis = 1 + len(space)
    pairs = [a for k in range(1, group_axis) for a in (k, group_axis + k)]
    y = ops.permute(y, [0, *pairs, group_axis, y.rank - 1])
    return ops.reshape(y, [batch, *(n * s for n, s in zip(space, strides, strict=True)), channels])
