"""Chooses each stage's vector axis and register tile: those that `costs` finds to take fewest cycles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from glasswork.ir.choices import Forms
from glasswork.ir.index import Var, stride
from glasswork.ir.target import Target
from glasswork.kernel.cpu.caches import MOST_DOT_ROWS
from glasswork.kernel.cpu.costs import FMA_LATENCY, PER_INSTRUCTION, Candidate, Costs, vector_tactic
from glasswork.kernel.cpu.product_tiles import ProductCosts
from glasswork.kernel.estimates import arithmetic, interleaved_copies, least_points, typical
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.tactic import StageTactic, word_sizes

_FOLD_LANES = 12  # It takes about so many cycles to combine a vector's lanes.
_INSTRUCTIONS_PER_ITERATION = 48  # enough to hide a loop's own; more only slows compiling
_COPIES = 4  # enough for the next to start while one waits for its result
_LONG_COLUMN = 32  # A sum down this many rows is long enough to repay a wide tile.
_SECOND_COPY = 4  # A kernel must be this many times as fast to be worth another copy of its weights.
_SHARED_WIDTHS = (2, 3, 4, 1)  # in order of preference

Tiling: TypeAlias = Sequence[Candidate]  # a tile for each stage


def ranked_tilings(kernel: Kernel, target: Target, held: Forms = frozenset()) -> list[Tiling]:
    """Returns the fastest first. Temporaries lie along the vector axis, so all or no stages share it."""
    # Stages that agree on their width can take a block of one tile, whose temporaries stay in L1.
    widths = _SHARED_WIDTHS if len(kernel.stages) > 1 else (None,)
    plans: list[Tiling] = [
        [_Model(kernel, stage, target, wide, held).best(axis) for stage in kernel.stages]
        for axis in reversed(kernel.shared)
        for wide in widths
        if typical(axis.extent) > ((wide or 1) - 1) * target.vector_bytes // 4
    ]
    plans.append([_Model(kernel, stage, target, None, held).best_of_own() for stage in kernel.stages])
    return sorted(plans, key=lambda plan: sum(c.cycles for c in plan))


class _Model(Costs):
    def best_of_own(self) -> Candidate:
        axes = [*reversed(self.stage.axes), *reversed(self.stage.foldable)]
        return min(map(self.best, [*axes, None]), key=lambda candidate: candidate.cycles)

    def best(self, vector: Var | None) -> Candidate:
        cycles, how, rivals = self._fastest(vector)
        return Candidate(cycles if self.suits(how) else cycles * _SECOND_COPY, how, rivals)

    def _fastest(self, vector: Var | None) -> Candidate:
        lanes = self.lanes(vector) if vector else 1
        vector = vector if lanes > 1 else None
        if vector and self.stage.is_sort:
            return Candidate(math.inf, StageTactic())
        if vector is None or vector not in self.kept:
            return self._plain(vector, lanes)
        product = ProductCosts(self.kernel, self.stage, self.target, self.wide, self.held)
        cycles, how, rivals = (product.best if self.stage.is_contraction else self._plain)(vector, lanes)
        return Candidate(cycles * self._idleness(vector, lanes), how, rivals)

    def _idleness(self, vector: Var, lanes: int) -> float:
        """Returns the penalty for idle lanes on a symbolic axis, which may well be a batch of one."""
        result = self.kernel.stages[-1] if vector in self.kernel.shared else self.stage
        lengths = {axis.extent for stage in self.kernel.stages for axis in stage.reduced}
        if isinstance(vector.extent, int) or stride(result.index, vector) == 1 or vector.extent in lengths:
            return 1
        return max(1, lanes / least_points([vector]))

    def _plain(self, vector: Var | None, lanes: int) -> Candidate:
        stage = self.stage
        if vector and (words := self._whole_words(vector)):
            cycles = self.outputs / lanes * (1 + self.cycles([stage.value], vector, lanes, None))
            return Candidate(cycles, replace(vector_tactic(vector, lanes, {}), dot=words))
        strided = [x for x in stage.loads if self.is_strided(x, vector) and not stage.reduction]
        square = next(filter(None, (self.square(x, lanes, self.kept) for x in strided)), None)
        cycles = self._plain_cycles(vector, lanes, square)
        picking = self.picking
        if vector is None:
            return Candidate(cycles, StageTactic(tile=picking))
        if vector.name in picking:  # Every lane then computes every option.
            return Candidate(cycles * math.prod(picking.values()), vector_tactic(vector, lanes, {}))
        tile = picking or ({square.name: lanes} if square else self._plain_tile(vector, lanes))
        is_transposed = self.transposed(vector, lanes) is not None
        return Candidate(cycles, replace(vector_tactic(vector, lanes, tile), defer=is_transposed))

    def _whole_words(self, vector: Var) -> dict[str, int]:
        """Returns the short axis whose results fill a word for each lane, as the channels of a pixel may."""
        words = {} if self.stage.reduction else word_sizes(self.kernel, self.stage)
        step = stride(self.stage.index, vector)
        return {
            axis: self.extents[axis]
            for axis, most in words.items()
            if step == self.extents[axis] in (2, most) and most > 1
        }

    def _plain_tile(self, vector: Var, lanes: int) -> dict[str, int]:
        """Returns an elementwise tile. Polynomials need several copies, so another axis may add some."""
        copies = interleaved_copies(self.stage)
        if copies == 1:
            wide, rows = self._copies(vector, lanes), self._dot_rows(vector)
            room = max(1, self.target.registers // (2 * math.prod(rows.values())))
            return {vector.name: min(wide, 1 << room.bit_length() - 1) if rows else wide} | rows
        wide = self.wide or min(copies, -(-typical(vector.extent) // lanes))
        others = [axis.name for axis in self.stage.axes if axis != vector]
        return {vector.name: wide} | dict.fromkeys(others[-1:], copies // wide)

    def _dot_rows(self, vector: Var) -> dict[str, int]:
        """Returns the few rows of dot products that can share their loads of the other operand."""
        if not self.stage.is_contraction or vector not in self.stage.reduced:
            return {}
        # Heads that share their keys are such rows too, though each has temporaries of its own.
        heads = [x for x in self.kernel.shared if sum(x in self.axes(y) for y in self.stage.operands) == 1]
        axes = (*self.stage.axes, *(heads if len(self.kernel.stages) > 1 else ()))
        few = [x for x in axes if isinstance(x.extent, int) and x.extent <= MOST_DOT_ROWS]
        return {x.name: self.extents[x.name] for x in few[:1]}

    def _copies(self, vector: Var, lanes: int) -> int:
        work = arithmetic(self.stage.operands or [self.stage.value]) + 1
        most = _COPIES
        if self.depth >= _LONG_COLUMN and vector in self.kernel.shared and not self.stage.is_ordered:
            # Summing down columns, a wide tile reads long runs of each row. Every core still gets a tile.
            share = least_points(self.kernel.shared) // lanes // self.target.cores
            most = max(most, min(self.target.registers // 2, share))
        most = min(most, -(-typical(vector.extent) // lanes), _INSTRUCTIONS_PER_ITERATION // work)
        return self.wide or 1 << max(1, most).bit_length() - 1

    def _plain_cycles(self, vector: Var | None, lanes: int, square: Var | None) -> float:
        stage = self.stage
        share = -(-typical(vector.extent) // lanes) / typical(vector.extent) if vector else 1
        step = self.cycles(stage.operands, vector, lanes, None) + PER_INSTRUCTION * len(stage.operands)
        if self.wide and stage.reduction:  # Each copy waits for its own last result.
            step = max(step, FMA_LATENCY / self.wide)
        if vector and vector in stage.reduced:
            # Rows of dot products share half their loads, and fold their lanes side by side.
            rows = math.prod(self._dot_rows(vector).values())
            step /= min(rows, 2)
            finish = _FOLD_LANES / rows + self.store_cycles(None, 1, None)
        else:
            finish = share * self.store_cycles(vector, lanes, square)
        # A weight that is read as it lies is held beside other plans' packed copy.
        reading = 2 * self.reading_cycles() * self.depth if stage.is_contraction else 0
        return self.outputs * (self.depth * share * step + finish) + reading
