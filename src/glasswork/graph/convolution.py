"""Convolutions of (batch, channels, *space) tensors, each as one contraction with the channels last.

    permute -> pad -> window -> contract "nxycuv,mcuv->nxym" -> add the bias -> permute

The permutes of two convolutions in a row cancel.
"""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.errors import ShapeError, UnsupportedError
from glasswork.graph.broadcasting import along, coerce, describe
from glasswork.graph.movement import move_axis, pad, replaced
from glasswork.graph.transposed import Stride, transposed
from glasswork.graph.windows import Sweep, channels_first, channels_last, windows
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.types import split_spec

_PLACES, _TAPS, _PHASES = "xyz", "uvw", "pqr"


def convolve(
    x: Node, weights: Node, bias: Node | None, sweeps: Sequence[Sweep], groups: int, assume: Assumptions
) -> Node:
    """Returns the convolution with `weights` of shape (output channels, inputs of a group, *taps)."""
    _check_ranks(x, weights, sweeps, groups, assume)
    outputs, inputs = weights.shape[:2]
    if not assume.equal(x.shape[1], inputs * groups) or not assume.equal(outputs % groups, 0):
        raise ShapeError(_misfit(x, weights, groups, assume))
    x = channels_last(coerce(x, replaced(x.shape, 1, inputs * groups)))
    x, weights, spec = _operands(x, weights, groups)
    y = ops.contract(windows(x, sweeps, 0, assume), weights, spec)
    return _finish(ops.reshape(y, [*y.shape[: 1 + len(sweeps)], outputs]), bias, assume)


def convolve_transposed(
    x: Node, weights: Node, bias: Node | None, sweeps: Sequence[Sweep], groups: int, assume: Assumptions
) -> Node:
    """Returns the transposed convolution, less padding. `weights` is (inputs, outputs of a group, *taps)."""
    _check_ranks(x, weights, sweeps, groups, assume)
    inputs, outputs = weights.shape[0], weights.shape[1] * groups
    if not assume.equal(x.shape[1], inputs) or not assume.equal(inputs % groups, 0):
        raise ShapeError(_misfit(x, weights, groups, assume))
    x = channels_last(coerce(x, replaced(x.shape, 1, inputs)))
    x, weights, spec = _operands(x, _outputs_first(weights, groups), groups)
    axes = [
        Stride(place, tap, phase * (sweep.stride > 1), sweep.stride, sweep.dilation)
        for sweep, place, tap, phase in zip(sweeps, _PLACES, _TAPS, _PHASES, strict=False)
    ]
    left, right, result = split_spec(spec)
    result = result.replace("m", "") + "".join(axis.phase for axis in axes) + "m" * ("m" in result)
    phases = transposed(x, weights, f"{left[: -len(axes)]},{right}->{result}", axes)
    y = _interleave(phases, sweeps, groups, outputs)
    widths = [(-s.before, -s.after - -s.span % s.stride) for s in sweeps]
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


def _operands(x: Node, weights: Node, groups: int) -> tuple[Node, Node, str]:
    """Returns both with an axis of groups if they need one, and the spec of the windows' contraction."""
    outputs, inputs, *sizes = weights.shape
    extents = {"g": groups, "m": outputs // groups, "c": inputs}
    # Depthwise is the case in which only g is left.
    letters = "mc" if groups == 1 else "".join(c for c, n in extents.items() if n != 1)
    read, written = letters.replace("m", ""), letters.replace("c", "")
    x = ops.reshape(x, [*x.shape[:-1], *(extents[c] for c in read)])
    weights = ops.reshape(weights, [*(extents[c] for c in letters), *sizes])
    places, taps = _PLACES[: len(sizes)], _TAPS[: len(sizes)]
    return x, weights, f"n{places}{read}{taps},{letters}{taps}->n{places}{written}"


def _finish(y: Node, bias: Node | None, assume: Assumptions) -> Node:
    return channels_first(y if bias is None else y + along(bias, y.rank - 1, y.shape, assume))


def _outputs_first(weights: Node, groups: int) -> Node:
    """Returns a transposed convolution's weights in the order of a plain one's."""
    inputs, outputs, *sizes = weights.shape
    grouped = move_axis(ops.reshape(weights, [groups, inputs // groups, outputs, *sizes]), 2, 1)
    return ops.reshape(grouped, [groups * outputs, inputs // groups, *sizes])


def _interleave(y: Node, sweeps: Sequence[Sweep], groups: int, channels: Dim) -> Node:
    (batch, *space), strides = y.shape[: 1 + len(sweeps)], [sweep.stride for sweep in sweeps]
    y = ops.reshape(y, [batch, *space, groups, *strides, channels // groups])
    group_axis = 1 + len(space)
    pairs = [a for k in range(1, group_axis) for a in (k, group_axis + k)]
    y = ops.permute(y, [0, *pairs, group_axis, y.rank - 1])
    return ops.reshape(y, [batch, *(n * s for n, s in zip(space, strides, strict=True)), channels])
