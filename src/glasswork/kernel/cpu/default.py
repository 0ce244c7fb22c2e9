"""Chooses the default tactic on a CPU, from the kernel and the target's description alone.

`tiles` settles what goes on in the registers, `panels` the blocks of a large contraction, and `streams`
those of a large permutation. This module settles the rest: blocks that fit the caches and give every core
several tasks, and the order of the loops.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from glasswork.ir.choices import Forms
from glasswork.ir.index import stride, variables
from glasswork.ir.target import Target
from glasswork.kernel.blocks import LEAST_WORK, accurate_split, fill, split_within, work
from glasswork.kernel.cpu.caches import cache_axis
from glasswork.kernel.cpu.masks import horizon
from glasswork.kernel.cpu.panels import by_panels
from glasswork.kernel.cpu.prefetch import result_lines
from glasswork.kernel.cpu.streams import by_streams, is_worth_streaming, outgrows_l2
from glasswork.kernel.cpu.tiles import Tiling, ranked_tilings
from glasswork.kernel.estimates import (
    arithmetic,
    interleaved_copies,
    least_points,
    typical,
    typical_bytes,
    typical_points,
)
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, is_packed_at_load, is_plain_load
from glasswork.kernel.packing import gathered_weights
from glasswork.kernel.tactic import StageTactic, Tactic

_TASKS_PER_CORE = 8  # so that a core that falls behind leaves little for the others to wait on
_SHORTEST_CHUNK = 64  # steps, which repay a tile's trip to memory between chunks
# With more tiles across a cache's rows, each reads too little of a row for the hardware to follow.
_MOST_PASSES = 2
_ROWS_PER_PACK = 128  # each task packs its operands anew, and needs this many rows to repay that

_EVEN_BLOCKS = (
    f"Blocks aim at {_TASKS_PER_CORE} tasks for each core, as far as each task is worth starting and its "
    "scratch memory fits the cache."
)
_SKIPS = " A causal mask hides the later keys from a block of rows, so its task skips them."


def default_cpu_tactic(kernel: Kernel, target: Target, held: Forms = frozenset()) -> Tactic:
    return tactic_from_tiles(kernel, target, ranked_tilings(kernel, target, held)[0])[0]


def tactic_from_tiles(kernel: Kernel, target: Target, tiling: Tiling) -> tuple[Tactic, str]:
    """Returns the whole tactic that has these tiles, and the reason for its blocks."""
    tactic, reason = _in_blocks(kernel, target, [each.how for each in tiling])
    stages = tuple(map(partial(_with_epilogue_hints, kernel), kernel.stages, tactic.stages))
    return replace(tactic, stages=stages), reason


def _with_epilogue_hints(kernel: Kernel, stage: Stage, how: StageTactic) -> StageTactic:
    """Sets `stream`, `turn` and `claim`. Only a contraction's tile takes long enough for claims to arrive."""
    claim = stage.is_contraction and bool(result_lines(kernel, stage, how))
    turn = bool(gathered_weights(kernel, stage, how))
    return replace(how, claim=claim, turn=turn, stream=is_worth_streaming(kernel, stage, how))


def _in_blocks(kernel: Kernel, target: Target, tiles: Sequence[StageTactic]) -> tuple[Tactic, str]:
    stages = [_with_loops(kernel, *pair) for pair in zip(kernel.stages, tiles, strict=True)]
    if len(stages) > 1:
        stages = [_in_chunks(kernel, *pair, target) for pair in zip(kernel.stages, stages, strict=True)]
        stages = _with_prefetching(kernel, stages, target)
    elif found := by_panels(kernel, stages[0], target) or by_streams(kernel, stages[0], target):
        return found
    elif outgrows_l2(kernel, target) and interleaved_copies(kernel.stages[0]) > 1:
        stages = [replace(stages[0], prefetch=True)]  # Its loads are too far apart to overlap by themselves.
    outward = sorted(kernel.shared, key=lambda axis: axis.name == stages[-1].vector)[::-1]
    block = fill(kernel, outward, stages, _points_per_task(kernel, stages, target))
    last_seen = horizon(kernel)
    cut = {axis for axis in kernel.shared if block.get(axis.name) != "all"}
    skip = last_seen is not None and not cut.isdisjoint(variables(last_seen.place))
    return Tactic(tuple(stages), block, skip=skip), _EVEN_BLOCKS + _SKIPS * skip


def _with_loops(kernel: Kernel, stage: Stage, how: StageTactic) -> StageTactic:
    """Orders the loops with the vector axis innermost, and a stage's own batch of products outermost."""
    kept = [axis.name for axis in (*kernel.shared, *stage.axes)]
    order: tuple[str, ...] = (how.vector,) if how.vector in kept[:-1] else ()
    batch = [axis.name for axis in stage.axes if all(axis in axes_of(x) for x in stage.operands)]
    if stage.is_contraction and how.vector in kept and set(batch) - {how.vector}:
        order = (*(name for name in kept if name not in (*batch, how.vector)), str(how.vector))
    return replace(how, order=order, split=accurate_split(stage, how))


def _in_chunks(kernel: Kernel, stage: Stage, how: StageTactic, target: Target) -> StageTactic:
    """Chunks the sum so that tiles reading every row of a large input, as in attention, share it in L1."""
    if len(stage.inner) != 2 or len(stage.reduced) != 1 or how.vector is None:
        return how
    (depth,) = stage.reduced
    if cache_axis(kernel, stage) == depth and (vector := how.vector_among(stage.axes)):
        row_bytes = typical(vector.extent) * stage.value.dtype.accumulator.itemsize
        if typical(vector.extent) > _MOST_PASSES * how.width(vector.name):
            return replace(how, split=split_within(stage, how, target.l1_bytes // 2 // row_bytes))
    for x in filter(is_plain_load, stage.operands):
        own = [axis for axis in stage.axes if stride(x.attrs["index"], axis) == 1 and axis.name != how.vector]
        row_bytes = typical_points(own) * x.dtype.itemsize
        is_input = kernel.buffer(x.attrs["buffer"]).role is Role.INPUT and depth in axes_of(x)
        if own and is_input and row_bytes * typical(depth.extent) > target.l2_bytes // 2:
            step_bytes = row_bytes + how.width(how.vector) * x.dtype.itemsize
            steps = max(_SHORTEST_CHUNK, target.l1_bytes * 2 // 3 // step_bytes)
            return replace(how, split=split_within(stage, how, steps))
    return how


def _with_prefetching(kernel: Kernel, stages: Sequence[StageTactic], target: Target) -> list[StageTactic]:
    """Turns prefetching on for large weights, for a cache, and for the longest elementwise stage."""
    plain = [stage for stage in kernel.stages if not stage.reduction]
    longest = max(plain, key=lambda stage: arithmetic([stage.value]), default=None)

    def has_large_weights(stage: Stage) -> bool:
        weights = [x for x in stage.operands if is_packed_at_load(kernel, stage, x)]
        return sum(map(typical_bytes, weights)) > target.l2_bytes // 8

    by_rows = [cache_axis(kernel, stage) in stage.axes for stage in kernel.stages]
    if any(by_rows):
        # The other stages are too short to fetch it ahead, and the next task's part would crowd it out. A sum
        # along the cache has so many loads in flight that prefetches only hold them up.
        return [replace(how, prefetch=flag) for flag, how in zip(by_rows, stages, strict=True)]
    return [
        replace(how, prefetch=stage is longest or (stage.is_contraction and has_large_weights(stage)))
        for stage, how in zip(kernel.stages, stages, strict=True)
    ]


def _points_per_task(kernel: Kernel, stages: Sequence[StageTactic], target: Target) -> int:
    if kernel.chunk:  # The chunks were counted for tasks of one tile.
        return 1
    least = LEAST_WORK // work(kernel)
    wanted = max(least_points(kernel.shared) // (target.cores * _TASKS_PER_CORE), least)
    held = sum(typical(buffer.size) * buffer.dtype.itemsize for buffer in kernel.buffers)
    has_weights = any(is_packed_at_load(kernel, stage, x) for stage in kernel.stages for x in stage.operands)
    if len(stages) > 1 and held and not has_weights:  # Weights are read again for each block.
        wanted = min(wanted, max(least, target.l1_bytes // 2 // held))
    for stage, how in zip(kernel.stages, stages, strict=True):
        if how.split or how.defer:
            held += typical_points(stage.axes) * stage.value.dtype.accumulator.itemsize
        for operand in (stage.operands[number] for number in how.pack):
            used = axes_of(operand)
            if is_packed_at_load(kernel, stage, operand) or used >= set(kernel.shared):
                continue
            sharers = min(_ROWS_PER_PACK, typical_points(set(kernel.shared) - used))
            held += typical_points(used & {*stage.axes, *stage.reduced}) * operand.dtype.itemsize // sharers
            columns = typical_points(axis for axis in kernel.shared if axis.name == how.vector)
            wanted = max(wanted, min(_ROWS_PER_PACK * columns, typical_points(kernel.shared) // target.cores))
    return min(wanted, target.l2_bytes // 4 // held) if held else wanted
