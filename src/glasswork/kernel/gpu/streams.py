"""Chooses the default tactic of a memory-bound kernel: elementwise work, reductions, stages on rows.

Each stage's vector axis is the one along which most of its bytes lie side by side. The threads of a group are
then divided between the points of the shared axes and the work inside one point, such as a softmax's row.
Rows get as few threads as keep the loads coalesced and the device full, since combining results costs time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import lcm, prod

from glasswork.ir.index import Dim, Var, bounds, grain, variables
from glasswork.ir.target import GpuLimits
from glasswork.kernel.blocks import accurate_split, round_up
from glasswork.kernel.estimates import least, typical, typical_points, typical_stride
from glasswork.kernel.footprint import ALIGNMENT, reducing_threads, workspace_bytes
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, codes_of, is_packed_at_load, is_plain_load
from glasswork.kernel.space import picking_tile
from glasswork.kernel.tactic import MAX_SIZE, Size, StageTactic, Tactic, cuttable

GROUP_SIZE = 256  # enough to hide a barrier's wait, and few enough for several groups on a unit
THREADS_PER_UNIT = 1024  # that it takes to hide the latency of memory
_LEAST_RUN = 8  # threads side by side: with a vector each, they read a whole line of the cache
_STEPS = 8  # vectors of a row for each thread, where there are rows enough
_SHORT_SUM = 16  # steps. It would take as long to combine the results of several threads.
_LONG_SUM = 64  # steps. A second launch takes about as long.
_LONG_SCAN = 256  # steps. A scan by several threads reads its row twice.
_UNKNOWN_LENGTH = 1 << 22  # of a symbolic axis that is all the work that a kernel has
_REUSES = 4  # results for which a thread uses one value of an operand
_TYPICAL_UNITS = 32  # A middling GPU is assumed where the target's units are not at hand.


def simple_tactic(kernel: Kernel, gpu: GpuLimits) -> Tactic:
    """Returns a tactic with one launch, for a kernel of the compiler's own making."""
    return _Streams(kernel, gpu, _TYPICAL_UNITS).tactic()


def streaming_tactic(kernel: Kernel, gpu: GpuLimits, units: int) -> Tactic:
    streams = _Streams(kernel, gpu, units)
    return streams.with_cuts(streams.tactic())


def power_at_most(n: float) -> int:
    return 1 << max(1, int(n)).bit_length() - 1


def group_size(gpu: GpuLimits) -> int:
    return power_at_most(min(GROUP_SIZE, gpu.max_threads))


def spread(counts: Mapping[str, int], threads: int) -> dict[str, int]:
    """Deals threads to axes with so many tiles, in turn. Each takes the most that it can keep mostly busy."""
    taken: dict[str, int] = {}
    for slack in (1.15, 1.5, 2):
        for name, count in counts.items():
            held = taken.get(name, 1)
            options = [held << k for k in range((threads // prod(taken.values())).bit_length())]
            taken[name] = max((n for n in options if round_up(count, n) < slack * count), default=held)
    return {name: n for name, n in taken.items() if n > 1}


def whole_tiles(axes: Sequence[Var], stages: Sequence[StageTactic]) -> dict[str, Size]:
    """Returns the least block that the tiles of every stage fill."""
    sizes = {axis.name: lcm(*(how.width(axis.name) for how in stages)) for axis in axes}
    return {name: size for name, size in sizes.items() if size > 1}


def weights_of(kernel: Kernel, stage: Stage) -> tuple[int, ...]:
    """Returns the operands that can be packed at load."""
    numbered = enumerate(stage.operands if stage.is_contraction else ())
    return tuple(k for k, x in numbered if is_packed_at_load(kernel, stage, x))


class _Streams:
    def __init__(self, kernel: Kernel, gpu: GpuLimits, units: int) -> None:
        self.kernel, self.gpu, self.units = kernel, gpu, units
        self.size, self.wanted = group_size(gpu), units * THREADS_PER_UNIT
        self.is_static = all(isinstance(axis.extent, int) for axis in kernel.shared)

    def tactic(self) -> Tactic:
        kernel = self.kernel
        stages = self._vectors()
        if len(stages) == 1:
            stages = [self._with_tile(kernel.stages[0], stages[0])]
        while True:
            tactic = self._with_threads(stages)
            pairs = zip(kernel.stages, tactic.stages, strict=True)
            needed = max(workspace_bytes(*pair, kernel.shared, tactic.threads) for pair in pairs)
            if needed <= self.gpu.shared_bytes or self.size == 1:
                return tactic
            self.size //= 2

    def with_cuts(self, tactic: Tactic) -> Tactic:
        """Cuts a long reduction into tasks, if the results alone are too few to keep the units busy."""
        stage, how = self.kernel.stages[0], tactic.stages[0]
        tasks = prod(-(-typical(axis.extent) // how.width(axis.name)) for axis in self.kernel.shared)
        steps = {axis: -(-self._length(axis) // how.width(axis.name)) for axis in cuttable(self.kernel)}
        depth = prod(steps.values())
        if depth <= _LONG_SUM or tasks >= self.units:
            return tactic
        room, block = max(_SHORT_SUM, power_at_most(depth * tasks // (2 * self.units))), dict(tactic.block)
        for axis in reversed(stage.reduced):
            if steps[axis] > room or not isinstance(axis.extent, int):
                block[axis.name] = min(room, MAX_SIZE // how.width(axis.name)) * how.width(axis.name)
            room = max(1, room // steps[axis])
        return replace(tactic, block=block)

    def _length(self, axis: Var) -> int:
        """Guesses an axis's length. A symbolic one that is nearly all the work is taken to be long."""
        kernel = self.kernel
        if axis in kernel.shared:
            is_the_work = len(kernel.shared) == 1 and not any(x.axes or x.reduced for x in kernel.stages)
        else:
            has_few_points = self.is_static and typical_points(kernel.shared) < self.size
            is_the_work = has_few_points and not any(stage.is_contraction for stage in kernel.stages)
        if is_the_work:
            return int(min(bounds(axis.extent)[1], max(least(axis.extent), _UNKNOWN_LENGTH)))
        return typical(axis.extent)

    def _tiles(self, axes: Sequence[Var], how: StageTactic) -> dict[str, int]:
        """Counts the tiles along each axis, in the order in which the axes get threads."""
        ordered = sorted(axes, key=lambda axis: axis.name == how.vector)[::-1]
        return {axis.name: max(1, -(-self._length(axis) // how.width(axis.name))) for axis in ordered}

    def _accesses(self, stage: Stage) -> list[tuple[Dim, int]]:
        """Returns each index with the bytes that it reaches. Packable weights count with the result's."""
        axes = {*self.kernel.shared, *stage.axes, *stage.reduced}
        packed = [codes_of(stage.operands[k]) for k in weights_of(self.kernel, stage)]
        places = [(stage.index, stage.value.dtype)]
        places += [(x.attrs["index"], x.dtype) for x in stage.loads if x not in packed]
        sizes = [typical_points(axes & variables(index)) * dtype.itemsize for index, dtype in places]
        sizes[0] += sum(typical_points(axes & axes_of(x)) * x.dtype.itemsize for x in packed)
        return [(index, size) for (index, _), size in zip(places, sizes, strict=True)]

    def _densest(self, stage: Stage, axes: Sequence[Var]) -> Var | None:
        accesses = self._accesses(stage)

        def merit(axis: Var) -> tuple[float, bool]:
            steps = [(typical_stride(index, axis), size) for index, size in accesses]
            # Neighbours along a very short axis soon run into the next one, which then matters more.
            dense = sum(size / step for step, size in steps if step) * min(
                1, typical(axis.extent) / _LEAST_RUN
            )
            return dense, steps[0][0] == 1

        picked = picking_tile(stage, axes)
        allowed = [x for x in axes if x.name not in picked and not (stage.is_ordered and x in stage.reduced)]
        return max(reversed(allowed), key=merit, default=None)

    def _vectors(self) -> list[StageTactic]:
        """Chooses the vector axes. Temporaries lie along a shared one, so all stages use it or none does."""
        kernel = self.kernel
        main = max(kernel.stages, key=lambda stage: sum(size for _, size in self._accesses(stage)))
        across = self._densest(main, [*kernel.shared, *main.axes, *main.reduced])
        if across in kernel.shared:
            return [self._along(across, stage, kernel.stages) for stage in kernel.stages]
        return [self._along(self._densest(x, [*x.axes, *x.reduced]), x, [x]) for x in kernel.stages]

    def _along(self, axis: Var | None, stage: Stage, alike: Sequence[Stage]) -> StageTactic:
        pack = weights_of(self.kernel, stage)
        how = StageTactic(pack=pack, image=pack if self.gpu.prefers_images else ())
        if axis is None or stage.is_sort:
            return how
        widest = max(x.dtype.itemsize for each in alike for x in (each.value, *each.loads))
        lanes = ALIGNMENT // max(2, widest)
        while grain(axis.extent) % lanes:
            lanes //= 2
        return replace(how, vector=axis.name, lanes=lanes)

    def _with_tile(self, stage: Stage, how: StageTactic) -> StageTactic:
        shared = self.kernel.shared
        is_ample = prod(map(self._length, shared)) >= _REUSES * how.lanes * self.wanted // 4
        others = [axis for axis in reversed(shared) if axis.name != how.vector]
        if stage.is_ordered:
            return how
        if tile := picking_tile(stage, shared):
            return replace(how, tile=tile)
        if (
            (crossed := self._crossed(stage, how))
            and how.lanes > 1
            and grain(crossed.extent) % how.lanes == 0
        ):
            return replace(how, tile={crossed.name: how.lanes})
        if stage.is_contraction:  # The larger operand is read once for a few results.
            axes = {*shared, *stage.reduced}
            large, small = sorted(stage.operands, key=lambda x: -typical_points(axes & axes_of(x)))
            for operand, pays in ((large, True), (small, is_ample)):
                reused = next((axis for axis in others if axis not in axes_of(operand)), None)
                if reused and pays and least(reused.extent) > 1:
                    return replace(how, tile={reused.name: _even_tile(typical(reused.extent))})
        if stage.reduction is None and how.vector and how.lanes == 1 and is_ample:
            count = self._tiles(shared, how)[how.vector]  # Several loads at once make up for narrow ones.
            return replace(how, tile={how.vector: _REUSES} if count >= _REUSES * self.size else {})
        return how

    def _crossed(self, stage: Stage, how: StageTactic) -> Var | None:
        """Returns the axis along which a transposing stage reads, if it writes along the vector axis."""
        shared = self.kernel.shared
        whole = [x.attrs["index"] for x in stage.loads if is_plain_load(x) and axes_of(x) >= {*shared}]
        dense = (axis for index in whole for axis in shared if typical_stride(index, axis) == 1)
        return None if stage.reduction else next((axis for axis in dense if axis.name != how.vector), None)

    def _with_threads(self, stages: Sequence[StageTactic]) -> Tactic:
        kernel, pairs = self.kernel, list(zip(self.kernel.stages, stages, strict=True))
        lead = max(stages, key=lambda how: how.vector is not None)
        outer = self._tiles(kernel.shared, lead)
        inner = [self._tiles(self._inner_axes(stage), how) for stage, how in pairs]
        inside = self._threads_inside(outer, max(prod(tiles.values()) for tiles in inner), lead)
        points = self._points_in_group(prod(outer.values()), inside, lead.vector in outer)
        if len(pairs) == 1 and (crossed := self._crossed(*pairs[0])) and lead.vector:
            square = {lead.vector: min(outer[lead.vector], _LEAST_RUN), crossed.name: outer[crossed.name]}
            outer = square | {name: count for name, count in outer.items() if name not in square}
        across = spread(outer, points)
        done = []
        for (stage, how), tiles in zip(pairs, inner, strict=True):
            how = replace(how, threads=across | spread(tiles, inside))
            if stage.is_ordered and not stage.is_sort and reducing_threads(stage, how) < _LEAST_RUN:
                kept = {
                    name: n for name, n in how.threads.items() if name not in self._tiles(stage.reduced, how)
                }
                how = replace(how, threads=kept)
            done.append(replace(how, split=accurate_split(stage, how)))
        return Tactic(tuple(done), whole_tiles(kernel.shared, done))

    def _points_in_group(self, points: int, inside: int, is_coalescing: bool) -> int:
        """Returns the points for one group, fewer than fill it if a small kernel then gets more units."""
        fewest = max(2 * self.gpu.subgroup // inside, _LEAST_RUN if is_coalescing else 1)
        enough = power_at_most(points // self.units) if self.is_static else self.size
        return min(self.size // inside, max(fewest, enough))

    def _inner_axes(self, stage: Stage) -> list[Var]:
        """Returns the axes inside one shared point that threads can share, with the stage's own innermost."""
        is_short_scan = (
            stage.is_ordered and not stage.is_sort and prod(map(self._length, stage.reduced)) < _LONG_SCAN
        )
        return [*(() if stage.is_scatter or is_short_scan else stage.reduced), *stage.axes]

    def _threads_inside(self, outer: Mapping[str, int], depth: int, lead: StageTactic) -> int:
        """Returns the threads for one shared point, in which the longest stage has `depth` tiles."""
        points, most = prod(outer.values()), min(self.size, power_at_most(2 * depth - 1))
        to_fill = power_at_most(2 * self.wanted // points)
        if lead.vector and lead.vector in outer:
            run = min(_LEAST_RUN, power_at_most(2 * outer[lead.vector] - 1))
            inside = min(to_fill, power_at_most(depth // 4), self.size // run) if depth > _SHORT_SUM else 1
        else:
            subgroup = max(self.gpu.subgroup, _LEAST_RUN)
            inside = max(subgroup, power_at_most(depth // _STEPS), min(to_fill, power_at_most(depth // 2)))
        held = sum(
            typical(x.size) * x.dtype.itemsize for x in self.kernel.buffers if x.role is Role.TEMPORARY
        )
        while inside < most and held * self.size // inside > self.gpu.shared_bytes // 2:
            inside *= 2
        return max(1, min(inside, most))


def _even_tile(extent: int) -> int:
    """Returns a tile of about `_REUSES` copies that leaves little of the extent over."""
    return min(range(2, 2 * _REUSES), key=lambda n: (round_up(extent, n), abs(n - _REUSES)))
