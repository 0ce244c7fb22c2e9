"""Where the windows of a convolution or a pool lie, and the channels-last view of them that both use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from glasswork.errors import ShapeError
from glasswork.graph.broadcasting import describe
from glasswork.graph.movement import move_axis
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, Operand


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one spatial axis, and the padding at that axis's ends."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise ShapeError(
                "a window's size, stride and dilation must be positive, "
                f"but they are {self.size}, {self.stride} and {self.dilation}"
            )

    @property
    def span(self) -> int:
        """The distance from the first tap to the last, inclusive."""
        return (self.size - 1) * self.dilation + 1


def channels_last(x: Node) -> Node:
    return move_axis(x, 1, x.rank - 1)


def channels_first(x: Node) -> Node:
    return move_axis(x, x.rank - 1, 1)


def windows(x: Node, sweeps: Sequence[Sweep], fill: Operand, assume: Assumptions) -> Node:
    """Turns (batch, *space, *channels) into (batch, *places, *channels, *taps)."""
    axes = range(1, 1 + len(sweeps))
    if not all(assume.at_most(0, width) for s in sweeps for width in (s.before, s.after)):
        raise ShapeError("the padding round a window cannot be negative")
    widths = [(0, 0), *((s.before, s.after) for s in sweeps), *[(0, 0)] * (x.rank - axes.stop)]
    padded = ops.pad(x, widths, fill)
    space, spans = padded.shape[1 : axes.stop], tuple(s.span for s in sweeps)
    if not all(map(assume.at_most, spans, space)):
        raise ShapeError(f"a window of {spans} does not fit in {describe(space, assume)}, padding included")
    sizes, strides, dilations = zip(*((s.size, s.stride, s.dilation) for s in sweeps), strict=True)
    return ops.window(padded, axes, sizes, strides, dilations)
