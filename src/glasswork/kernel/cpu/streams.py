"""Chooses blocks for a large elementwise kernel that reads in another order than it writes.

strips   for a transposition: a task takes part of each of some rows
runs     for whole rows that change places: a task reads them as they lie, and deals them out to a few
         places at a time
"""

from __future__ import annotations

from dataclasses import replace

from glasswork.ir.index import Var, grain, stride
from glasswork.ir.target import Target
from glasswork.kernel.blocks import fill
from glasswork.kernel.estimates import (
    CACHE_LINE,
    arithmetic,
    interleaved_copies,
    least_points,
    typical_points,
    typical_stride,
)
from glasswork.kernel.kernel import Kernel, Stage, axes_of, is_plain_load
from glasswork.kernel.tactic import StageTactic, Tactic, can_stream

# A task reads runs that the hardware can follow, and what it writes stays in L2 until the lines beside it do.
_STRIP_LENGTH, _STRIP_ROWS = 512, 128
_BEYOND_CACHES = 64 << 20  # bytes. The next kernel might find a smaller result in the last level.
_LIGHT_WORK, _MOST_SQUARES = 2, 4  # so that a tile of several squares is still quick to compile
_SHORT_ROW = 1024  # bytes. It ends before the hardware has begun to prefetch it.
_MOST_STREAMS = 16  # that the hardware follows at once
_BYTES_PER_STREAM = 8192  # in one task


def outgrows_l2(kernel: Kernel, target: Target) -> bool:
    (stage,) = kernel.stages
    nbytes = typical_points(kernel.shared) * stage.value.dtype.itemsize
    return not stage.reduction and nbytes > target.cores * target.l2_bytes


def is_worth_streaming(kernel: Kernel, stage: Stage, how: StageTactic) -> bool:
    """Tells whether the stage is bound by memory, and fills whole lines of an output beyond the caches.

    Beside a polynomial there is time to fetch the lines, which is quicker than a burst of streamed stores.
    """
    axes, line = (*kernel.shared, *stage.axes), CACHE_LINE // stage.value.dtype.itemsize
    vector = how.vector_among(axes)
    return (
        vector is not None
        and can_stream(kernel, stage)
        and least_points(axes) * stage.value.dtype.itemsize >= _BEYOND_CACHES
        and how.width(vector.name) % line == 0
        and grain(stage.index - vector.expr) % line == 0
        and stride(stage.index, vector) == 1
        and all(interleaved_copies(each) == 1 for each in kernel.stages)
    )


def by_streams(kernel: Kernel, how: StageTactic, target: Target) -> tuple[Tactic, str] | None:
    """Returns a tactic in strips or runs and its reason, or None if the kernel is of another kind."""
    vector = how.vector_among(kernel.shared)
    if vector is None or not outgrows_l2(kernel, target):
        return None
    if tactic := _by_strips(kernel, how, vector):
        return tactic, "It transposes more than fits L2, so each task takes a strip whose lines stay there."
    if tactic := _by_runs(kernel, how, vector):
        return tactic, "It moves more short rows than fit L2, so each task reads a run of them as they lie."
    return None


def _by_strips(kernel: Kernel, how: StageTactic, vector: Var) -> Tactic | None:
    (stage,) = kernel.stages
    along = next(
        (axis for axis in kernel.shared if axis != vector and how.tile == {axis.name: how.lanes}), None
    )
    if along is None:
        return None
    if arithmetic([stage.value]) <= _LIGHT_WORK:  # A line that is half written may not stay in the cache.
        squares = min(CACHE_LINE // (how.lanes * stage.value.dtype.itemsize), _MOST_SQUARES)
        how = replace(how, tile={**how.tile, vector.name: max(1, squares)})
    block = fill(kernel, [along], [how], _STRIP_LENGTH) | fill(kernel, [vector], [how], _STRIP_ROWS)
    order = (along.name, vector.name)
    return Tactic((replace(how, order=order[::-1], prefetch=True),), block, order)


def _by_runs(kernel: Kernel, how: StageTactic, vector: Var) -> Tactic | None:
    (stage,) = kernel.stages
    rows = [axis for axis in kernel.shared if axis != vector]
    sources = [x for x in stage.loads if is_plain_load(x) and axes_of(x) >= set(kernel.shared)]
    if len(sources) != 1 or not rows or not isinstance(vector.extent, int):
        return None
    index, row_bytes = sources[0].attrs["index"], vector.extent * sources[0].dtype.itemsize
    read, written = (min(rows, key=lambda axis: typical_stride(at, axis)) for at in (index, stage.index))
    is_dense = stride(index, vector) == 1 and stride(index, read) == vector.extent
    if read == written or row_bytes > _SHORT_ROW or not is_dense:
        return None
    block = fill(kernel, [vector], [how], vector.extent) | fill(kernel, [read], [how], _MOST_STREAMS)
    block |= fill(kernel, [written], [how], _BYTES_PER_STREAM // row_bytes)
    order = (read.name, written.name)
    return Tactic((replace(how, order=(*order[::-1], vector.name)),), block, order)
