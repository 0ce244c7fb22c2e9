"""Sizes blocks and chunks so that they hold whole tiles, divide evenly, and are worth a task."""

from __future__ import annotations

from collections.abc import Sequence
from math import lcm, prod

from glasswork.ir.index import Var, bounds
from glasswork.ir.op import Op
from glasswork.kernel.estimates import arithmetic, typical, typical_points
from glasswork.kernel.kernel import Kernel, Stage, axes_of
from glasswork.kernel.packing import transposed_axis
from glasswork.kernel.tactic import MAX_SIZE, Size, StageTactic

LEAST_WORK = 1 << 15  # operations in a task: about a microsecond, several times the cost of claiming it
# Additions in a row before a sum moves to a second level, which keeps its error near a pairwise sum's.
_LONGEST_SUM, LONGEST_DOT = 256, 8192


def work(kernel: Kernel) -> int:
    """Estimates the operations at one shared point. A multiply-add on reused operands counts less."""
    work = 0.0
    for stage in kernel.stages:
        axes = {*kernel.shared, *stage.axes, *stage.reduced}
        streams = any(axes <= axes_of(operand) for operand in stage.operands)
        step = 2.0 + arithmetic(stage.operands)
        if stage.is_contraction and not streams:
            step = min(4, max(x.dtype.accumulator.itemsize for x in stage.operands)) / 16
        reducing = typical_points(stage.reduced) * step if stage.reduction else 0
        work += typical_points(stage.axes) * (reducing + 3 + arithmetic([stage.value]))
    return max(1, int(work))


def fill(kernel: Kernel, axes: Sequence[Var], stages: Sequence[StageTactic], wanted: int) -> dict[str, Size]:
    """Returns a block of about `wanted` points in whole tiles, filling the axes in turn and evenly."""
    block: dict[str, Size] = {}
    steps = [block_step(kernel, axis, stages) for axis in axes]
    for k, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        size = even_part(axis, min(max(wanted // prod(steps[k + 1 :]), 1), MAX_SIZE // 2), step)
        is_whole = bounds(axis.extent)[1] <= size
        if is_whole or size > 1:
            block[axis.name] = "all" if is_whole else size
        wanted = wanted // typical(axis.extent) if is_whole else 1
    return block


def even_part(axis: Var, size: int, step: int) -> int:
    """Returns a multiple of `step` near `size` that cuts the axis into as many parts, more evenly."""
    size, extent = round_up(size, step), axis.extent
    return round_up(-(-extent // -(-extent // size)), step) if isinstance(extent, int) else size


def accurate_split(stage: Stage, how: StageTactic) -> dict[str, int]:
    """Returns the longest chunks that keep a sum's error small."""
    reduction = stage.reduction
    if reduction is None or stage.is_ordered or reduction.kind is not Op.ADD:
        return {}
    if not reduction.result.dtype.is_float:
        return {}
    exact = typical_points(stage.block_axes)
    return split_within(stage, how, LONGEST_DOT * exact if stage.is_contraction else _LONGEST_SUM)


def split_within(stage: Stage, how: StageTactic, room: float) -> dict[str, int]:
    """Returns chunks of the reduced axes in which each accumulator takes at most about `room` steps."""
    split = {}
    room = max(1, room / typical_points(stage.block_axes))
    for axis in (axis for axis in reversed(stage.reduced) if axis not in stage.block_axes):
        chains = how.width(axis.name) if axis.name == how.vector else 1
        length = bounds(axis.extent)[1] / chains
        if length > room:
            split[axis.name] = even_part(axis, int(room) * chains, how.width(axis.name))
        room = max(1, room / max(1, length))
    return split


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def block_step(kernel: Kernel, axis: Var, stages: Sequence[StageTactic]) -> int:
    """Returns the least block that every stage's tiles fill, and the squares of a transposition too."""
    widths = [how.width(axis.name) for how in stages]
    for stage, how in zip(kernel.stages, stages, strict=True):
        kept = (*kernel.shared, *stage.axes)
        if how.defer and transposed_axis(stage, kept, how.vector, how.lanes) == axis:
            widths.append(how.lanes)
    return lcm(*widths)
