"""The default tactic, from the kernel and the description of the target alone.

`tiles` settles what goes on in the registers. This module settles the rest: blocks that fit the caches and
give every core several tasks, the order of the loops, and the chunks of long reductions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import lcm, prod

from glasswork.ir.index import Var, bounds
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.kernel.estimates import arithmetic, least_points, typical, typical_points, typical_stride
from glasswork.kernel.kernel import Kernel, Stage, axes_of
from glasswork.kernel.packing import is_packed_at_load
from glasswork.kernel.tactic import MAX_SIZE, Size, StageTactic, Tactic
from glasswork.kernel.tiles import ROWS_PER_PANEL, choose_tiles

_TASKS_PER_CORE = 8  # so that a core that falls behind leaves little for the others to wait on
_LEAST_WORK = 1 << 15  # operations in a task: about a microsecond, several times the cost of claiming it
_ROWS_PER_PACK = 128  # each task packs its operands anew, and needs this many rows to repay that
# Additions in a row before a sum moves to a second level, which keeps its error near a pairwise sum's.
_LONGEST_SUM, _LONGEST_DOT = 256, 8192


def default_tactic(kernel: Kernel, target: Target) -> Tactic:
    tiles = choose_tiles(kernel, target)
    stages = [_with_loops(kernel, *pair) for pair in zip(kernel.stages, tiles, strict=True)]
    if len(stages) == 1 and (tactic := _by_panels(kernel, stages[0], target)):
        return tactic
    outward = sorted(kernel.shared, key=lambda axis: axis.name == stages[-1].vector)[::-1]
    return Tactic(tuple(stages), _fill(outward, stages, _points_per_task(kernel, stages, target)))


def _with_loops(kernel: Kernel, stage: Stage, how: StageTactic) -> StageTactic:
    kept = [axis.name for axis in (*kernel.shared, *stage.axes)]
    order = (how.vector,) if how.vector in kept[:-1] else ()
    return replace(how, order=order, split=accurate_split(stage, how))


def accurate_split(stage: Stage, how: StageTactic) -> dict[str, int]:
    """The longest chunks that keep a sum's error small."""
    reduction = stage.reduction
    if reduction is None or stage.is_ordered or reduction.kind is not Op.ADD:
        return {}
    if not reduction.result.dtype.is_float:
        return {}
    room: float = _LONGEST_DOT if stage.is_contraction else _LONGEST_SUM
    split = {}
    for axis in reversed(stage.reduced):
        chains = how.width(axis.name) if axis.name == how.vector else 1
        length = bounds(axis.extent)[1] / chains
        if length > room:
            split[axis.name] = _round_up(int(room) * chains, how.width(axis.name))
        room = max(1, room / max(1, length))
    return split


def _points_per_task(kernel: Kernel, stages: Sequence[StageTactic], target: Target) -> int:
    count = typical_points(kernel.shared)
    wanted = max(
        least_points(kernel.shared) // (target.cores * _TASKS_PER_CORE), _LEAST_WORK // _work(kernel)
    )
    held = sum(typical(buffer.size) * buffer.dtype.itemsize for buffer in kernel.buffers)
    for stage, how in zip(kernel.stages, stages, strict=True):
        if how.split or how.defer:
            held += typical_points(stage.axes) * stage.value.dtype.accumulator.itemsize
        for operand in (stage.operands[number] for number in how.pack):
            if is_packed_at_load(kernel, stage, operand):
                continue
            used = axes_of(operand)
            sharers = min(_ROWS_PER_PACK, typical_points(set(kernel.shared) - used))
            held += typical_points(used & {*stage.axes, *stage.reduced}) * operand.dtype.itemsize // sharers
            columns = typical_points(axis for axis in kernel.shared if axis.name == how.vector)
            wanted = max(wanted, min(_ROWS_PER_PACK * columns, count // target.cores))
    return min(wanted, target.l2_bytes // 4 // held) if held else wanted


def _work(kernel: Kernel) -> int:
    """At one shared point. A multiply-add counts for little if its operands are used again."""
    work = 0.0
    for stage in kernel.stages:
        axes = {*kernel.shared, *stage.axes, *stage.reduced}
        streams = any(axes <= axes_of(operand) for operand in stage.operands)
        step = 0.25 if stage.is_contraction and not streams else 2 + arithmetic(stage.operands)
        reducing = typical_points(stage.reduced) * step if stage.reduction else 0
        work += typical_points(stage.axes) * (reducing + 3 + arithmetic([stage.value]))
    return max(1, int(work))


def _by_panels(kernel: Kernel, how: StageTactic, target: Target) -> Tactic | None:
    """For a contraction with a large right side: each task takes one panel of it past many rows.

    The rows stay in L2 from task to task, and each panel is read from memory once for all of them.
    """
    (stage,) = kernel.stages
    vector = next((axis for axis in kernel.shared if axis.name == how.vector), None)
    if vector is None or not stage.is_contraction:
        return None
    panelled, other = sorted(stage.operands, key=lambda operand: vector not in axes_of(operand))
    if vector in axes_of(other):
        return None
    rows = [axis for axis in reversed(kernel.shared) if axis not in axes_of(panelled) and axis != vector]
    depth, columns = typical_points(stage.reduced), typical(vector.extent)
    height = typical_points(rows[:1]) * least_points(rows[1:])
    itemsize, room = panelled.dtype.itemsize, target.l2_bytes // 2
    if depth * columns * itemsize <= room and height >= columns:
        return None
    row_bytes = depth * itemsize
    if rows and other.op is Op.LOAD:  # Windows overlap, so their rows take less room than they read.
        row_bytes = min(row_bytes, typical_stride(other.attrs["index"], rows[0]) * itemsize) or row_bytes
    panels = -(-columns // how.width(vector.name))
    # Cores that keep to their own rows, layer after layer, seldom have to fetch what another one wrote.
    parts = max(min(target.cores, height // ROWS_PER_PANEL), -(-2 * target.cores // panels))
    wanted = min(target.l2_bytes * 3 // 4 // row_bytes, -(-height // parts))
    block = _fill(rows, [how], max(wanted, 1))
    per_panel = _work(kernel) * how.width(vector.name) * min(height, max(wanted, 1))
    others = [axis for axis in reversed(kernel.shared) if axis not in rows and axis != vector]
    block |= _fill([vector, *others], [how], how.width(vector.name) * max(1, _LEAST_WORK // per_panel))
    order = tuple(axis.name for axis in (*reversed(rows), vector))
    is_weight = is_packed_at_load(kernel, stage, panelled)
    return Tactic((replace(how, order=order[:-1], prefetch=is_weight),), block, order)


def _fill(axes: Sequence[Var], stages: Sequence[StageTactic], wanted: int) -> dict[str, Size]:
    """A block of about `wanted` points in whole tiles, taking the axes in turn, and cut into even parts."""
    block: dict[str, Size] = {}
    steps = [lcm(*(how.width(axis.name) for how in stages)) for axis in axes]
    for k, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        extent = axis.extent
        size = _round_up(min(max(wanted // prod(steps[k + 1 :]), 1), MAX_SIZE // 2), step)
        if isinstance(extent, int):
            size = _round_up(-(-extent // -(-extent // size)), step)
        is_whole = bounds(extent)[1] <= size
        if is_whole or size > 1:
            block[axis.name] = "all" if is_whole else size
        wanted = wanted // typical(extent) if is_whole else 1
    return block


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step
