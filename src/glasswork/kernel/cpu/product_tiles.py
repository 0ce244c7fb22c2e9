"""Chooses a contraction's register tile, for a vector axis that its result has, and what to pack."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from glasswork.ir.index import Dim, Var, stride, variables
from glasswork.ir.node import Node
from glasswork.kernel.cpu.caches import MOST_DOT_ROWS
from glasswork.kernel.cpu.costs import FMA_LATENCY, PER_INSTRUCTION, Candidate, Costs, vector_tactic
from glasswork.kernel.estimates import (
    CACHE_LINE,
    COLLIDING_BYTES,
    TYPICAL_EXTENT,
    arithmetic,
    least_points,
    typical,
    typical_points,
    typical_stride,
)
from glasswork.kernel.kernel import axes_of, codes_of, indices_in, is_packed_at_load, is_plain_load, loads_in
from glasswork.kernel.packing import FLATTEST_SQUARE
from glasswork.kernel.space import MOST_ROWS, MOST_VECTORS
from glasswork.kernel.tactic import StageTactic, packable

# What a load costs a tile, in cycles, even when there is a port to spare, since it often comes from L2.
_VECTOR_DRAG, _BROADCAST_DRAG = 0.5, 0.15
_JUMPING = 1.1  # what it costs if each step takes its broadcasts from another cache line
_UNEVEN_SHARES = 0.2  # the part of an uneven share that is lost, although other cores take it over

ROWS_PER_PANEL = 64  # with fewer, a core would use up a panel faster than memory delivers the next
_FMAS_PER_ITERATION = 48  # enough to hide a loop's own instructions; more only slows compiling
_LARGEST_EPILOGUE_IN_REGISTERS = 8  # a longer one would spill the tile, and is slow to compile per copy
_ROWS_THAT_REPAY_PACKING = 32
_COLUMNS_THAT_REPAY_PACKING = 256  # of rows, which are copied an element at a time
# Cycles. A copy that outgrows L1 and is read just once makes two trips, and no arithmetic hides the first.
_PER_UNREPAID_VECTOR = 24
_PER_GATHERED_ELEMENT = 1  # cycle
_MOST_CODES = 4  # in a byte
_WORDS_IN_A_RUN = 4  # Their 32 products with signed bytes are as many as two 16-bit sums can hold.
_FEW_TAPS = 3  # a reduced axis this short is not worth a loop
_LONG_OWN_AXIS = 32  # From this length on, a stage's own axis serves as rows, which keeps tasks small.
_COLLIDING_ROWS = 6  # leaves L1 some ways for the panel
_STENCIL_TAPS = 9  # More taps along an axis would be too many to unroll.
# Stages share their blocks, and these have a small common multiple.
_SHARED_ROWS = (1, 2, 3, 4, 6, 8, 12)


class _Rated(NamedTuple):
    """Describes a contraction's tile: `wide` vectors across, and `high` points along the axis `rows`."""

    cycles: float  # for one step of the whole reduction
    wide: int
    high: int
    rows: Var | None = None

    def tactic(self, vector: Var, lanes: int) -> StageTactic:
        down = {self.rows.name: self.high} if self.rows else {}
        return vector_tactic(vector, lanes, {vector.name: self.wide} | down)


class ProductCosts(Costs):
    def best(self, vector: Var, lanes: int) -> Candidate:
        axes = [self.axes(operand) for operand in self.stage.operands]
        dot = self.dot(vector)
        self.depth = -(-self.depth // math.prod(dot.values()))  # From here on a step is one instruction.
        pack, packing_cycles = self._packing(vector, lanes, axes, bool(dot))
        vectors = -(-typical(vector.extent) // lanes)
        lines = self.outputs // typical(vector.extent)
        tiles = self._rated_tiles(vector, vectors, lines, axes)
        if not (ranked := sorted(tiles, key=lambda tile: tile.cycles)):
            return Candidate(math.inf, StageTactic())  # The width that the stages share fits no registers.
        suiting = (x for x in ranked if self.suits(replace(x.tactic(vector, lanes), pack=pack)))

        def rivals() -> Iterator[Candidate]:
            for x in ranked:
                yield Candidate(x.cycles * self.depth, self._with_tile(x, vector, lanes, pack).how)

        cycles, how, _ = self._with_tile(next(suiting, ranked[0]), vector, lanes, pack)
        return Candidate(cycles + packing_cycles, how, rivals)

    def _with_tile(self, rated: _Rated, vector: Var, lanes: int, pack: tuple[int, ...]) -> Candidate:
        """Returns the stage's tactic with this tile, and its cycles apart from packing."""
        (step, wide, high, rows), dot = rated, self.dot(vector)
        axes = [self.axes(operand) for operand in self.stage.operands]
        vectors, lines = -(-typical(vector.extent) // lanes), self.outputs // typical(vector.extent)
        tile = (
            {vector.name: wide}
            | ({rows.name: high} if rows else {})
            | self._unrolling(wide * high, rows, dot)
        )
        tile = self._stencil(vector, axes) or tile
        # Requantising looks longer than it is, since the casts round a residual's codes mostly cancel.
        room = _LARGEST_EPILOGUE_IN_REGISTERS * (2 if self.stage.value.dtype.bits == 8 else 1)
        is_long = arithmetic([self.stage.value]) > room
        square = rows if not is_long and high <= lanes <= FLATTEST_SQUARE * high else None
        finish = self.store_cycles(vector, lanes, square) * vectors * lines
        if not any(vector in axes_of(x) for x in self.weights()):  # Only panels can be fetched ahead.
            finish += self.reading_cycles() * self.depth
        how = replace(
            vector_tactic(vector, lanes, tile), pack=pack, defer=is_long or self.scatters(vector), dot=dot
        )
        if any(self.stage.operands.index(x) not in pack for x in self._jumping(vector)):
            step *= _JUMPING
        return Candidate(step * self.depth + finish, how)

    def _stencil(self, vector: Var, axes: Sequence[set[Var]]) -> dict[str, int]:
        """Returns a patch with its taps unrolled, which shares loads in a depthwise filter, or else {}."""
        image, taps = max(axes, key=len), self.stage.reduced
        places = [axis for axis in reversed(self.kept) if axis in image - min(axes, key=len)]
        is_stencil = all(vector in used for used in axes) and len(taps) == 2 <= len(places)
        if not is_stencil or not all(typical(axis.extent) <= _STENCIL_TAPS for axis in taps):
            return {}
        columns, rows = places[:2]
        most = self.target.registers // 4
        count = -(-typical(columns.extent) // most)
        unrolled = taps if self.depth <= _FEW_TAPS**2 else taps[-1:]
        patch = {columns.name: -(-typical(columns.extent) // count), rows.name: min(2, typical(rows.extent))}
        return patch | {axis.name: typical(axis.extent) for axis in unrolled}

    def _rated_tiles(
        self, vector: Var, vectors: int, lines: int, axes: Sequence[set[Var]]
    ) -> Iterator[_Rated]:
        reading = self.reading_cycles()
        if reading and any(used >= set(self.kept) for used in axes) and not all(vector in x for x in axes):
            # With one row, all tiles wait for memory alike. The panels that many rows would take let a
            # decoder's two plans, for the prompt and for each token, share one copy of the weights.
            many = self._rate(
                vectors, TYPICAL_EXTENT, TYPICAL_EXTENT, [(True, False), (False, True)], reading
            )
            wide = min(many, key=lambda tile: tile.cycles, default=_Rated(0, 0, 0)).wide
            uses = [(vector in used, False) for used in axes]
            yield from (
                tile
                for tile in self._rate(vectors, 1, lines, uses, reading)
                if tile.wide == wide or self.held
            )
            return
        for rows in self._row_axes(vector, axes):
            uses = [(vector in used, rows in used) for used in axes]
            tiles = self._rate(vectors, typical(rows.extent) if rows else 1, lines, uses, reading)
            few = min(_COLLIDING_ROWS, self.target.registers // 4)  # Four rows can fill 16 registers.
            most = few if rows and self._collides(rows, vector) else math.inf
            yield from (_Rated(*tile[:3], rows) for tile in tiles if tile.high <= most)

    def _rate(
        self, vectors: int, rows: int, lines: int, uses: Sequence[tuple[bool, bool]], reading: float
    ) -> Iterator[_Rated]:
        """Yields each tile with its cost. `uses` says whether each operand varies across it and down it."""
        for wide, high in self._tiles(vectors, rows, uses):
            step = _covering_cycles(vectors, wide, rows, high, tuple(uses))
            imbalance = self._imbalance(vectors, wide, rows, high, lines)
            fetching = reading * (1 + _excess(vectors, wide, 1))  # The last panel is fetched in full too.
            yield _Rated((step * lines / rows + fetching) * imbalance, wide, high)

    def _row_axes(self, vector: Var, axes: Sequence[set[Var]]) -> Iterator[Var | None]:
        """Yields the candidates for rows. A symbolic axis may be short, so an inner one is preferred."""
        yield None
        served = set()
        needless: set[tuple[bool, ...]] = {(True, True)}  # A tile along an axis of both reuses nothing.
        for axis in reversed(self.kept):
            role = tuple(axis in used for used in axes)
            if role in needless and axis in self.kernel.shared and len(self.kernel.stages) > 1:
                continue  # It would only make every task larger.
            if axis != vector and axis in self.stage.axes and least_points([axis]) >= _LONG_OWN_AXIS:
                needless.add(role)
            if axis != vector and (isinstance(axis.extent, int) or role not in served):
                yield axis
                if typical(axis.extent) > _FEW_TAPS:
                    served.add(role)

    def _tiles(self, vectors: int, rows: int, uses: Sequence[tuple[bool, bool]]) -> Iterator[tuple[int, int]]:
        """Yields the tiles that fit the registers, beside the held operand and the streaming one."""
        is_alone = sum(stage.is_contraction for stage in self.kernel.stages) == 1
        for wide in [min(vectors, self.wide)] if self.wide else range(1, min(vectors, MOST_VECTORS) + 1):
            for high in range(1, min(rows, MOST_ROWS) + 1):
                if not self.fits_registers(wide, high, min([_count_values(wide, high, use) for use in uses])):
                    break
                if is_alone or high in _SHARED_ROWS:
                    yield wide, high

    def _imbalance(self, vectors: int, wide: int, rows: int, high: int, lines: int) -> float:
        """Returns the slowdown from uneven shares of the rows if there are many, and else of the panels."""
        cores = self.target.cores
        if self.wide:
            return 1
        if rows >= 2 * ROWS_PER_PANEL:
            return 1 + _UNEVEN_SHARES * _excess(rows, high, min(cores, rows // ROWS_PER_PANEL))
        shares_panels = 1 < lines < 2 * ROWS_PER_PANEL and len(self.kernel.stages) == 1
        return 1 + _excess(vectors, wide, cores) if shares_panels else 1

    def _unrolling(self, fmas: int, rows: Var | None, dot: Mapping[str, int]) -> dict[str, int]:
        """Returns how to unroll the sum: not where shared or paired loads would hold more registers."""
        if not self.stage.reduced or (self.target.is_arm and 2 * fmas > self.target.registers):
            return {}
        if (halves := self._halves()) or self.multiplies_apart:
            return halves | self._run_of_nibbles(halves, dot)
        axis = self.stage.reduced[-1]
        for index in indices_in(self.stage.operands):
            step, row = typical_stride(index, axis), typical_stride(index, rows) if rows else 0
            overlap = rows and 0 < row < step * typical(axis.extent) and step < row * typical(rows.extent)
            if overlap and 0 in (row % step, step % row):
                return {}
        extent = -(-typical(axis.extent) // dot.get(axis.name, 1))
        copies = min(4, max(1, _FMAS_PER_ITERATION // fmas))
        return {axis.name: extent if extent <= _FEW_TAPS else 1 << copies.bit_length() - 1}

    def _halves(self) -> dict[str, int]:
        """Returns the axis along which codes share a byte, so that a tile loads it once for all of them."""
        shared = (axes_of(x) - axes_of(codes_of(x)) for x in self.stage.operands if loads_in(x))
        axes = [axis for axis in set().union(*shared) if axis in self.stage.reduced]
        return {x.name: self.extents[x.name] for x in axes if self.extents[x.name] <= _MOST_CODES}

    def _run_of_nibbles(self, halves: Mapping[str, int], dot: Mapping[str, int]) -> dict[str, int]:
        """Returns how many words of nibbles to unroll, where only unrolled steps are summed in 16 bits."""
        inner = self.stage.block_axes or self.stage.reduced
        words = [axis.name for axis in inner if axis.name not in {*halves, *dot}]
        if not (self.multiplies_apart and self.has_nibbles and words and 4 in dot.values()):
            return {}
        return {words[-1]: min(self.extents[words[-1]], _WORDS_IN_A_RUN)}

    def _packing(
        self, vector: Var, lanes: int, axes: Sequence[set[Var]], in_words: bool
    ) -> tuple[tuple[int, ...], float]:
        """Returns the operands to pack, and the cycles that this costs in each run."""
        pack, cycles = [], 0.0
        for number in self.packable() if self.wide else packable(self.stage):
            operand, used = self.stage.operands[number], axes[number]
            own = [axis for axis in (*self.kept, *self.stage.reduced) if axis in used]
            codes = codes_of(operand)
            is_window = _overlaps(codes.attrs["index"])
            if (is_weight := is_packed_at_load(self.kernel, self.stage, operand)) and not is_window:
                pack.append(number)
            elif not is_plain_load(operand) and (is_weight or not self.is_strided(codes, vector)):
                continue
            elif self.is_strided(codes, vector) or (in_words and self._is_scattered(operand, vector)):
                pack.append(number)
                each = 1 + self.cycles([operand], vector, lanes, self.square(codes, lanes, own))
                each += _PER_UNREPAID_VECTOR * self._is_read_once(used)
                cycles += typical_points(own) / lanes * each * self._repeats(used)
            elif vector in used - axes[1 - number] and not is_window and self._is_reused(used):
                pack.append(number)
            elif operand in self._jumping(vector) and not is_window and self._has_many_panels(vector):
                pack.append(number)
                cycles += typical_points(own) * _PER_GATHERED_ELEMENT
        return tuple(pack), cycles

    def _is_scattered(self, operand: Node, vector: Var) -> bool:
        """Tells whether the elements of a word, or the words of a vector, do not lie side by side."""
        return vector in self.axes(operand) or stride(operand.attrs["index"], self.stage.reduced[-1]) != 1

    def _repeats(self, used: set[Var]) -> int:
        """Counts the tasks that pack the same part of an operand. Temporaries keep a group's tasks short."""
        rows = typical_points(axis for axis in self.kernel.shared if axis not in used)
        return -(-rows // _ROWS_THAT_REPAY_PACKING) if len(self.kernel.stages) > 1 else 1

    def _is_read_once(self, used: set[Var]) -> bool:
        """Tells whether an operand of any length serves one tile of rows, as a token's keys do."""
        rows = [axis for axis in self.kept if axis not in used]
        is_open = any(not isinstance(axis.extent, int) for axis in used & set(self.stage.axes))
        return is_open and typical_points(rows) <= MOST_DOT_ROWS

    def _is_reused(self, used: set[Var]) -> bool:
        return typical_points(axis for axis in self.kept if axis not in used) >= _ROWS_THAT_REPAY_PACKING

    def _collides(self, rows: Var, vector: Var) -> bool:
        """Tells whether the rows that are read in place all fall into the same sets of L1."""
        steps = (_bytes_apart(x, rows) for x in self._broadcasts(vector))
        return any(step and step % (2 * COLLIDING_BYTES) == 0 for step in steps)

    def _jumping(self, vector: Var) -> list[Node]:
        """Returns the broadcasts that each step takes from a new cache line, and not from a temporary."""
        steps = self.stage.reduced[-1:] if len(self.kernel.stages) == 1 else ()
        return [x for x in self._broadcasts(vector) for axis in steps if _bytes_apart(x, axis) >= CACHE_LINE]

    def _has_many_panels(self, vector: Var) -> bool:
        """Tells whether the weights have enough panels to repay a task for packing its rows."""
        return bool(self.weights()) and typical(vector.extent) >= _COLUMNS_THAT_REPAY_PACKING

    def _broadcasts(self, vector: Var) -> list[Node]:
        """Returns the operands that are read in place, an element at a time."""
        return [
            x
            for x in self.stage.operands
            if is_plain_load(x) and vector not in axes_of(x) and x not in self.weights()
        ]


def _bytes_apart(load: Node, axis: Var) -> int:
    return typical_stride(load.attrs["index"], axis) * load.dtype.itemsize


def _overlaps(index: Dim) -> bool:
    """Tells whether two axes step alike, as a window's do. Packing would then multiply the data."""
    steps = [stride(index, axis) for axis in variables(index)]
    return len(set(steps)) < len(steps)


def _cover(extent: int, size: int) -> list[tuple[int, int]]:
    """Returns the sizes of the tiles that cover an extent, and how many there are of each."""
    return [(size, extent // size), *([(extent % size, 1)] if extent % size else [])]


def _excess(extent: int, size: int, cores: int) -> float:
    """Returns the fraction by which one core's share of an axis grows when rounded up to whole tiles."""
    share = extent / cores
    return math.ceil(share / size) * size / share - 1


def _count_values(wide: int, high: int, use: tuple[bool, bool]) -> int:
    return (wide if use[0] else 1) * (high if use[1] else 1)


@lru_cache(maxsize=1 << 13)
def _covering_cycles(
    vectors: int, wide: int, rows: int, high: int, uses: Sequence[tuple[bool, bool]]
) -> float:
    """Returns the cycles of one step in all the tiles that cover so many vectors and rows."""
    return sum(
        across * down * _step_cycles(width, height, uses)
        for width, across in _cover(vectors, wide)
        for height, down in _cover(rows, high)
    )


@lru_cache(maxsize=1 << 11)
def _step_cycles(wide: int, high: int, uses: Sequence[tuple[bool, bool]]) -> float:
    loads = [_count_values(wide, high, use) for use in uses]
    drag = sum(n * (_VECTOR_DRAG if use[0] else _BROADCAST_DRAG) for n, use in zip(loads, uses, strict=True))
    return max(wide * high * PER_INSTRUCTION, sum(loads) * PER_INSTRUCTION, FMA_LATENCY) + drag
