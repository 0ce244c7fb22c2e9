"""Draws random legal tactics on a CPU. They test the compiler, so most are far from fast."""

from __future__ import annotations

from collections.abc import Sequence
from math import lcm, prod
from random import Random

from glasswork.ir.index import Var
from glasswork.kernel.cpu.masks import horizon
from glasswork.kernel.estimates import arithmetic, typical
from glasswork.kernel.kernel import Kernel, Stage
from glasswork.kernel.packing import gathered_weights
from glasswork.kernel.tactic import Size, StageTactic, Tactic, can_stream, packable, word_sizes

# Instructions in a random tile, its remainders counted, so that it compiles about as fast as a default one.
_BUDGET = 400
# Scratch memory has room for a whole block, however short a symbolic axis turns out to be.
_LARGEST_SYMBOLIC_BLOCK = 256


def random_tactic(kernel: Kernel, random: Random) -> Tactic:
    stages = tuple(_random_stage(kernel, stage, random) for stage in kernel.stages)
    block = {axis.name: _random_block(axis, stages, random) for axis in kernel.shared}
    return Tactic(
        stages, block, _shuffled(kernel.shared, random), bool(horizon(kernel)) and random.random() < 0.7
    )


def _random_block(axis: Var, stages: Sequence[StageTactic], random: Random) -> Size:
    step = lcm(*(how.width(axis.name) for how in stages))  # the least that is legal, and not `block_step`
    if random.random() < 0.3:
        return "all"
    size = step * random.choice((1, 1, 2, 3, 8))
    if isinstance(axis.extent, int) or size <= _LARGEST_SYMBOLIC_BLOCK:
        return size
    return step if step <= _LARGEST_SYMBOLIC_BLOCK else "all"


def _random_stage(kernel: Kernel, stage: Stage, random: Random) -> StageTactic:
    if stage.is_sort:
        return StageTactic()
    kept = (*kernel.shared, *stage.axes)
    candidates = (*kept, *stage.foldable)
    vector = random.choice(candidates).name if candidates and random.random() < 0.85 else None
    lanes = random.choice((2, 4, 8, 16)) if vector else 1
    tiled = (*kept, *(stage.reduced[-1:] if stage.is_ordered else stage.reduced))
    words = {} if any(x.name == vector for x in stage.reduced) else word_sizes(kernel, stage)
    dot = {
        axis: random.choice((2, most))
        for axis, most in words.items()
        if most > 1 and axis != vector and random.random() < 0.8
    }
    how = StageTactic(vector, lanes, _random_tile(tiled, stage, lanes, random), dot=dot)
    in_any_order = stage.reduction is not None and not stage.is_ordered
    split = {
        axis.name: how.width(axis.name) * max(1, typical(axis.extent) // 16) * random.randint(1, 4)
        for axis in stage.reduced
        if in_any_order and axis not in stage.block_axes and random.random() < 0.25
    }
    return StageTactic(
        vector,
        lanes,
        how.tile,
        order=_shuffled(kept, random),
        split=split,
        pack=tuple(k for k in packable(stage) if random.random() < 0.5),
        prefetch=random.random() < 0.5,
        defer=in_any_order and random.random() < 0.3,
        claim=in_any_order and random.random() < 0.5,
        stream=can_stream(kernel, stage) and random.random() < 0.3,
        dot=dot,
        turn=bool(gathered_weights(kernel, stage, how)) and random.random() < 0.7,
    )


def _random_tile(axes: Sequence[Var], stage: Stage, lanes: int, random: Random) -> dict[str, int]:
    tile: dict[str, int] = {}
    cost = 2 + 2 * len(stage.loads) + arithmetic([*stage.operands, stage.value])
    for name in _shuffled(axes, random):
        size = random.choice((1, 1, 2, 3, 5, lanes))
        if size > 1 and cost * prod(2 * copies for copies in (*tile.values(), size)) <= _BUDGET:
            tile[name] = size
    return tile


def _shuffled(axes: Sequence[Var], random: Random) -> tuple[str, ...]:
    return tuple(random.sample([axis.name for axis in axes], len(axes)))
