"""Draws random legal tactics on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import lcm, prod
from random import Random

from glasswork.ir.choices import StaleChoiceError
from glasswork.ir.index import Var
from glasswork.ir.target import GpuLimits
from glasswork.kernel.estimates import arithmetic, typical
from glasswork.kernel.gpu.streams import weights_of
from glasswork.kernel.kernel import Kernel, Stage, is_plain_load
from glasswork.kernel.legality import check
from glasswork.kernel.tactic import Size, StageTactic, Tactic, cuttable

_BUDGET = 200  # instructions in a tile, lane by lane, so that it compiles about as fast as a default one
_LARGEST_GROUP = 128  # Larger groups would test nothing new, and run slowly where a CPU emulates them.
_MOST_COPIED = 16  # elements of a chunk for each thread


def random_gpu_tactic(kernel: Kernel, gpu: GpuLimits, random: Random) -> Tactic:
    """Draws until a tactic keeps to the device's limits, as most do, and as one with one thread does."""
    while True:
        with suppress(StaleChoiceError):
            check(tactic := _draw(kernel, gpu, random), kernel, gpu)
            return tactic


def _draw(kernel: Kernel, gpu: GpuLimits, random: Random) -> Tactic:
    size = min(gpu.max_threads, _LARGEST_GROUP)
    stages = tuple(_random_stage(kernel, stage, size, random) for stage in kernel.stages)
    block: dict[str, Size] = {}
    for axis in kernel.shared:
        step = lcm(*(how.width(axis.name) for how in stages))
        block[axis.name] = "all" if random.random() < 0.2 else step * random.choice((1, 1, 1, 2, 3))
    for axis in cuttable(kernel):
        if random.random() < 0.3:
            block[axis.name] = _random_part(axis, stages[0], random)
    return Tactic(stages, block, tuple(random.sample(sorted(block), len(block))))


def _random_stage(kernel: Kernel, stage: Stage, size: int, random: Random) -> StageTactic:
    kept = (*kernel.shared, *stage.axes)
    threads = _random_threads(kept if stage.is_scatter else (*kept, *stage.reduced), size, random)
    if stage.is_sort:
        return StageTactic(threads=threads)
    candidates = kept if stage.is_ordered else (*kept, *stage.reduced)
    vector = random.choice(candidates).name if candidates and random.random() < 0.85 else None
    lanes = random.choice((1, 2, 4, 4, 8)) if vector else 1
    tiled = (*kept, *(stage.reduced[-1:] if stage.is_ordered else stage.reduced))
    order = tuple(random.sample([axis.name for axis in kept], len(kept)))
    how = StageTactic(vector, lanes, _random_tile(tiled, stage, lanes, random), order, threads=threads)
    pack = tuple(k for k in weights_of(kernel, stage) if random.random() < 0.6)
    loads = [k for k, x in enumerate(stage.operands) if stage.is_contraction and is_plain_load(x)]
    share = tuple(k for k in loads if random.random() < 0.7)
    if prod(how.width(axis.name) for axis in tiled) > _MOST_COPIED * prod(threads.values()):
        share = ()
    split = {
        axis.name: how.width(axis.name) * random.randint(1, 3) if share else _random_part(axis, how, random)
        for axis in stage.reduced
        if not stage.is_ordered and random.random() < 0.4
    }
    image = tuple(k for k in pack if random.random() < 0.5)
    return replace(how, split=split, pack=pack, prefetch=random.random() < 0.5, share=share, image=image)


def _random_part(axis: Var, how: StageTactic, random: Random) -> int:
    width = how.width(axis.name)
    return width * max(1, typical(axis.extent) // (16 * width)) * random.randint(1, 4)


def _random_threads(axes: Sequence[Var], size: int, random: Random) -> dict[str, int]:
    """Draws at most about twice the threads that an axis can use, or large kernels would mostly idle."""
    threads: dict[str, int] = {}
    for axis in random.sample(axes, len(axes)):
        most = min(size // prod(threads.values()), 2 * typical(axis.extent))
        threads[axis.name] = 1 << random.randrange(max(1, most).bit_length())
    return {name: count for name, count in threads.items() if count > 1}


def _random_tile(axes: Sequence[Var], stage: Stage, lanes: int, random: Random) -> dict[str, int]:
    tile: dict[str, int] = {}
    cost = lanes * (1 + len(stage.loads) + arithmetic([*stage.operands, stage.value]))
    for axis in random.sample(axes, len(axes)):
        size = random.choice((1, 1, 2, 3, 4))
        if size > 1 and cost * size * prod(tile.values()) <= _BUDGET:
            tile[axis.name] = size
    return tile
