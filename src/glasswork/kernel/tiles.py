"""Chooses each stage's vector axis and register tile, by a small model of a core.

The model counts cycles for a core that starts two vector loads and two multiply-adds in each. It has only to
rank the candidates, which differ by whole factors: idle lanes, strided access, and loads per multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from glasswork.ir.index import Dim, Var, stride, variables
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.ir.types import LARGEST_MIX
from glasswork.kernel.estimates import (
    BYTES_PER_CYCLE,
    TYPICAL_EXTENT,
    arithmetic,
    least_points,
    shares,
    typical,
    typical_points,
    typical_stride,
)
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, indices_in, is_plain_load
from glasswork.kernel.packing import FLATTEST_SQUARE, LARGEST_SQUARE, is_packed_at_load, transposed_axis
from glasswork.kernel.tactic import StageTactic

# Cycles
_PER_INSTRUCTION = 0.5
_FMA_LATENCY = 4
_PER_STRIDED_LANE = 1.5
_PER_TRANSPOSED_VECTOR = 4
_PER_ALTERNATE_VECTOR = 2.5  # of every second element
_FOLD_LANES = 12
# What a load costs a tile even when there is a port to spare, since it often comes from L2.
_VECTOR_DRAG, _BROADCAST_DRAG = 0.5, 0.15
_UNEVEN_SHARES = 0.2  # the part of an uneven share that is lost, although other cores take it over

ROWS_PER_PANEL = 64  # with fewer, a core would use up a panel faster than memory delivers the next
_FMAS_PER_ITERATION = 48  # enough to hide a loop's own instructions; more only slows compiling
_INSTRUCTIONS_PER_ITERATION = 48  # the same, where there is no contraction
_LARGEST_EPILOGUE_IN_REGISTERS = 8  # a longer one would spill the tile, and is slow to compile per copy
_ROWS_THAT_REPAY_PACKING = 32
_FEW_TAPS = 3  # a reduced axis this short is not worth a loop
_STENCIL_TAPS = 9  # along an axis, at the most
# Stages share their blocks, and these have a small common multiple.
_SHARED_ROWS = (1, 2, 3, 4, 6, 8, 12)
_SHARED_WIDTHS = (2, 3, 4, 1)  # in order of preference


class _Candidate(NamedTuple):
    cycles: float
    how: StageTactic


class _Rated(NamedTuple):
    """A contraction's tile: so many vectors wide, and so many points high along the axis `rows`."""

    cycles: float  # for one step of the whole reduction
    wide: int
    high: int
    rows: Var | None = None


def choose_tiles(kernel: Kernel, target: Target) -> list[StageTactic]:
    """Temporaries are laid out along the vector axis, so all stages use one shared axis, or none does."""
    # Stages that agree on their width can take a block of one tile, whose temporaries stay in L1.
    widths = _SHARED_WIDTHS if len(kernel.stages) > 1 else (None,)
    plans = [
        [_Model(kernel, stage, target, wide).best(axis) for stage in kernel.stages]
        for axis in reversed(kernel.shared)
        for wide in widths
        if wide is None or wide == 1 or typical(axis.extent) > (wide - 1) * target.vector_bytes // 4
    ]
    plans.append([_Model(kernel, stage, target).best_of_own() for stage in kernel.stages])
    return [candidate.how for candidate in min(plans, key=lambda plan: sum(c.cycles for c in plan))]


class _Model:
    def __init__(self, kernel: Kernel, stage: Stage, target: Target, wide: int | None = None) -> None:
        """`wide` is the number of vectors in a tile, if that is settled."""
        self.kernel, self.stage, self.target, self.wide = kernel, stage, target, wide
        self.kept = (*kernel.shared, *stage.axes)
        self.outputs, self.depth = typical_points(self.kept), typical_points(stage.reduced)

    def best_of_own(self) -> _Candidate:
        axes = [*reversed(self.stage.axes), *(() if self.stage.is_ordered else reversed(self.stage.reduced))]
        return min(map(self.best, [*axes, None]), key=lambda candidate: candidate.cycles)

    def best(self, vector: Var | None) -> _Candidate:
        lanes = self._lanes(vector) if vector else 1
        vector = vector if lanes > 1 else None
        if vector and self.stage.is_sort:
            return _Candidate(math.inf, StageTactic())
        if vector is None or vector not in self.kept:
            return self._plain(vector, lanes)
        cycles, how = (self._contraction if self.stage.is_contraction else self._plain)(vector, lanes)
        return _Candidate(cycles * self._idleness(vector, lanes), how)

    def _idleness(self, vector: Var, lanes: int) -> float:
        """A symbolic axis may well be a batch of one, unless rows of the result or of a sum are as long."""
        result = self.kernel.stages[-1] if vector in self.kernel.shared else self.stage
        lengths = {axis.extent for stage in self.kernel.stages for axis in stage.reduced}
        if isinstance(vector.extent, int) or stride(result.index, vector) == 1 or vector.extent in lengths:
            return 1
        return max(1, lanes / least_points([vector]))

    def _lanes(self, axis: Var) -> int:
        width = max(x.dtype.accumulator.itemsize for x in (self.stage.value, *self.stage.operands))
        width = max(width, *(min(node.dtype.itemsize, 4) for node in self.stage.nodes))
        return min(self.target.vector_bytes // width, 1 << (typical(axis.extent) - 1).bit_length())

    def _axes(self, operand: Node) -> set[Var]:
        is_temporary = operand.op is Op.LOAD and self._is_temporary(operand.attrs["buffer"])
        return {*axes_of(operand), *(self.kernel.shared if is_temporary else ())}

    def _is_temporary(self, buffer: str) -> bool:
        return self.kernel.buffer(buffer).role is Role.TEMPORARY

    def _is_strided(self, node: Node, vector: Var | None) -> bool:
        if vector is None or node.op is not Op.LOAD:
            return False
        gathers = any(vector in axes_of(offset) for offset in node.inputs)
        return gathers or stride(node.attrs["index"], vector) not in (0, 1)

    def _square(self, node: Node, lanes: int, among: Sequence[Var]) -> Var | None:
        """An axis along which a strided load can be read whole and transposed."""
        if not is_plain_load(node) or lanes > LARGEST_SQUARE:
            return None
        index = node.attrs["index"]
        return next((a for a in among if stride(index, a) == 1 and typical(a.extent) >= lanes), None)

    def _cycles(self, roots: Sequence[Node], vector: Var | None, lanes: int, square: Var | None) -> float:
        """For one vector of some expressions."""
        cycles = arithmetic(roots) * _PER_INSTRUCTION
        for node, share in shares(roots).items():
            if vector and self._is_strided(node, vector):
                cycles += share * self._strided_cycles(node, vector, lanes, square)
            elif node.op is Op.LOAD:
                cycles += share * _PER_INSTRUCTION
        return cycles

    def _strided_cycles(self, load: Node, vector: Var, lanes: int, square: Var | None) -> float:
        if square is not None and self._square(load, lanes, [square]):
            return _PER_TRANSPOSED_VECTOR
        is_alternate = is_plain_load(load) and stride(load.attrs["index"], vector) == 2
        return _PER_ALTERNATE_VECTOR if is_alternate else _PER_STRIDED_LANE * lanes

    def _store_cycles(self, vector: Var | None, lanes: int, square: Var | None) -> float:
        if vector and (along := self._transposed(vector, lanes)):
            filled = min(lanes, typical(along.extent)) / lanes
            return (
                3 + _PER_TRANSPOSED_VECTOR + self._cycles([self.stage.value], along, lanes, vector)
            ) / filled
        store = 2 * _PER_STRIDED_LANE * lanes if self._scatters(vector) else 1
        return store + self._cycles([self.stage.value], vector, lanes, square)

    def _scatters(self, vector: Var | None) -> bool:
        return vector is not None and stride(self.stage.index, vector) not in (0, 1)

    def _transposed(self, vector: Var, lanes: int) -> Var | None:
        return transposed_axis(self.stage, self.kept, vector.name, lanes)

    def _plain(self, vector: Var | None, lanes: int) -> _Candidate:
        stage = self.stage
        count = -(-typical(vector.extent) // lanes) if vector else 1
        share = count / typical(vector.extent) if vector else 1
        strided = [x for x in stage.loads if self._is_strided(x, vector) and not stage.reduction]
        square = next(filter(None, (self._square(x, lanes, self.kept) for x in strided)), None)
        work = arithmetic(stage.operands or [stage.value]) + 1
        copies = self.wide or 1 << max(1, min(4, count, _INSTRUCTIONS_PER_ITERATION // work)).bit_length() - 1
        step = self._cycles(stage.operands, vector, lanes, None) + _PER_INSTRUCTION * len(stage.operands)
        if self.wide and stage.reduction:  # Each copy waits for its own last result.
            step = max(step, _FMA_LATENCY / copies)
        if vector in stage.reduced:
            finish = _FOLD_LANES + self._store_cycles(None, 1, None)
        else:
            finish = share * self._store_cycles(vector, lanes, square)
        cycles = self.outputs * (self.depth * share * step + finish)
        if stage.is_contraction:  # A weight that is read as it lies is held beside other plans' packed copy.
            cycles += 2 * self._reading_cycles() * self.depth
        if picking := self._picking_axes():
            is_lost = vector is not None and vector.name in picking  # Every lane then computes every option.
            tile = {name: size for name, size in picking.items() if not is_lost}
            how = _tactic(vector, lanes, tile) if vector else StageTactic(tile=tile)
            return _Candidate(cycles * (math.prod(picking.values()) if is_lost else 1), how)
        if vector is None:
            return _Candidate(cycles, StageTactic())
        how = _tactic(vector, lanes, {square.name: lanes} if square else {vector.name: copies})
        return _Candidate(cycles, replace(how, defer=self._transposed(vector, lanes) is not None))

    def _picking_axes(self) -> dict[str, int]:
        """A tile in which each copy knows its option, and shares the work that the options have in common."""
        picks = [] if self.stage.is_ordered else [node for node in self.stage.nodes if node.op is Op.PICK]
        found = {
            axis.name: len(node.inputs)
            for node in picks
            for axis in self.kept
            if variables(node.attrs["index"]) == {axis}
        }
        return found if math.prod(found.values()) <= LARGEST_MIX**2 else {}

    def _contraction(self, vector: Var, lanes: int) -> _Candidate:
        axes = [self._axes(operand) for operand in self.stage.operands]
        pack, packing_cycles = self._packing(vector, lanes, axes)
        vectors = -(-typical(vector.extent) // lanes)
        lines = self.outputs // typical(vector.extent)
        tiles = self._rated_tiles(vector, vectors, lines, axes)
        step, wide, high, rows = min(tiles, key=lambda tile: tile.cycles)
        tile = {vector.name: wide} | ({rows.name: high} if rows else {}) | self._unrolling(wide * high, rows)
        tile = self._stencil(vector, axes) or tile
        is_long = arithmetic([self.stage.value]) > _LARGEST_EPILOGUE_IN_REGISTERS
        square = rows if not is_long and high <= lanes <= FLATTEST_SQUARE * high else None
        finish = self._store_cycles(vector, lanes, square) * vectors * lines
        if not any(vector in axes_of(x) for x in self._weights()):  # Only panels can be fetched ahead.
            finish += self._reading_cycles() * self.depth
        how = replace(_tactic(vector, lanes, tile), pack=pack, defer=is_long or self._scatters(vector))
        return _Candidate(step * self.depth + finish + packing_cycles, how)

    def _stencil(self, vector: Var, axes: Sequence[set[Var]]) -> dict[str, int]:
        """Where each channel has a window of its own, a patch with its taps unrolled shares its loads."""
        image, taps = max(axes, key=len), self.stage.reduced
        places = [axis for axis in reversed(self.kept) if axis in image - min(axes, key=len)]
        is_stencil = all(vector in used for used in axes) and len(taps) == 2 <= len(places)
        if not is_stencil or self.wide or not all(typical(axis.extent) <= _STENCIL_TAPS for axis in taps):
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
        reading = self._reading_cycles()
        if reading and any(used >= set(self.kept) for used in axes) and not all(vector in x for x in axes):
            # With one row, all tiles wait for memory alike. The panels that many rows would take let a
            # decoder's two plans, for the prompt and for each token, share one copy of the weights.
            many = self._rate(
                vectors, TYPICAL_EXTENT, TYPICAL_EXTENT, [(True, False), (False, True)], reading
            )
            wide = min(many, key=lambda tile: tile.cycles).wide
            uses = [(vector in used, False) for used in axes]
            yield from (tile for tile in self._rate(vectors, 1, lines, uses, reading) if tile.wide == wide)
            return
        for rows in self._row_axes(vector, axes):
            uses = [(vector in used, rows in used) for used in axes]
            tiles = self._rate(vectors, typical(rows.extent) if rows else 1, lines, uses, reading)
            yield from (tile._replace(rows=rows) for tile in tiles)

    def _rate(
        self, vectors: int, rows: int, lines: int, uses: Sequence[tuple[bool, bool]], reading: float
    ) -> Iterator[_Rated]:
        """`uses` says of each operand whether it varies across a tile, and whether down it."""
        for wide, high in self._tiles(vectors, rows, uses):
            step = sum(
                across * down * _step_cycles(width, height, uses)
                for width, across in _cover(vectors, wide)
                for height, down in _cover(rows, high)
            )
            imbalance = self._imbalance(vectors, wide, rows, high, lines)
            fetching = reading * (1 + _excess(vectors, wide, 1))  # The last panel is fetched in full too.
            yield _Rated((step * lines / rows + fetching) * imbalance, wide, high)

    def _row_axes(self, vector: Var, axes: Sequence[set[Var]]) -> Iterator[Var | None]:
        """A symbolic one may be short, so it is passed over if an axis further in can serve as well."""
        yield None
        served = set()
        for axis in reversed(self.kept):
            role = tuple(axis in used for used in axes)
            if all(role) and axis in self.kernel.shared and len(self.kernel.stages) > 1:
                continue  # A tile along it would reuse nothing, and make every task larger.
            if axis != vector and (isinstance(axis.extent, int) or role not in served):
                yield axis
                if typical(axis.extent) > _FEW_TAPS:
                    served.add(role)

    def _reading_cycles(self) -> float:
        """To fetch the weights, for each step of the reduction. With few rows it is most of the time."""
        nbytes = sum(typical_points(axes_of(x)) * x.dtype.itemsize for x in self._weights())
        return nbytes / BYTES_PER_CYCLE / self.depth

    def _weights(self) -> list[Node]:
        return [x for x in self.stage.operands if is_packed_at_load(self.kernel, self.stage, x)]

    def _imbalance(self, vectors: int, wide: int, rows: int, high: int, lines: int) -> float:
        """Cores share out the rows if there are many, and else the panels."""
        cores = self.target.cores
        if self.wide:
            return 1
        if rows >= 2 * ROWS_PER_PANEL:
            return 1 + _UNEVEN_SHARES * _excess(rows, high, min(cores, rows // ROWS_PER_PANEL))
        return 1 + _excess(vectors, wide, cores) if 1 < lines < 2 * ROWS_PER_PANEL else 1

    def _tiles(self, vectors: int, rows: int, uses: Sequence[tuple[bool, bool]]) -> Iterator[tuple[int, int]]:
        """Those that fit the registers, beside the operand that is held and the one that streams past."""
        spare = 1 + (not self.target.has_fma) + 3 * self.target.is_arm  # It loads scalars in pairs.
        is_alone = sum(stage.is_contraction for stage in self.kernel.stages) == 1
        for wide in [min(vectors, self.wide)] if self.wide else range(1, min(vectors, 8) + 1):
            for high in range(1, min(rows, 16) + 1):
                held = min(_count_values(wide, high, use) for use in uses)
                fits = wide * high + min(held, wide, high) + spare <= self.target.registers
                if fits and (is_alone or high in _SHARED_ROWS):
                    yield wide, high

    def _packing(self, vector: Var, lanes: int, axes: Sequence[set[Var]]) -> tuple[tuple[int, ...], float]:
        """The operands to pack, and what that costs in each run."""
        pack, cycles = [], 0.0
        for number, (operand, used) in enumerate(zip(self.stage.operands, axes, strict=True)):
            if not is_plain_load(operand) or (self.wide and self._is_temporary(operand.attrs["buffer"])):
                continue
            own = [axis for axis in (*self.kept, *self.stage.reduced) if axis in used]
            is_window = _overlaps(operand.attrs["index"])
            if is_packed_at_load(self.kernel, self.stage, operand) and not is_window:
                pack.append(number)
            elif self._is_strided(operand, vector):
                pack.append(number)
                each = 1 + self._cycles([operand], vector, lanes, self._square(operand, lanes, own))
                cycles += typical_points(own) / lanes * each * self._repeats(used)
            elif vector in used - axes[1 - number] and not is_window and self._is_reused(used):
                pack.append(number)
        return tuple(pack), cycles

    def _repeats(self, used: set[Var]) -> int:
        """How many tasks pack the same part of an operand. Temporaries keep the tasks of a group short."""
        rows = typical_points(axis for axis in self.kernel.shared if axis not in used)
        return -(-rows // _ROWS_THAT_REPAY_PACKING) if len(self.kernel.stages) > 1 else 1

    def _is_reused(self, used: set[Var]) -> bool:
        return typical_points(axis for axis in self.kept if axis not in used) >= _ROWS_THAT_REPAY_PACKING

    def _unrolling(self, fmas: int, rows: Var | None) -> dict[str, int]:
        """None where the steps would share loads, or Arm would pair them: either holds more registers."""
        if not self.stage.reduced or (self.target.is_arm and 2 * fmas > self.target.registers):
            return {}
        axis = self.stage.reduced[-1]
        for index in indices_in(self.stage.operands):
            step, row = typical_stride(index, axis), typical_stride(index, rows) if rows else 0
            if step and 0 < row < step * typical(axis.extent) and 0 in (row % step, step % row):
                return {}
        extent = typical(axis.extent)
        copies = min(4, max(1, _FMAS_PER_ITERATION // fmas))
        return {axis.name: extent if extent <= _FEW_TAPS else 1 << copies.bit_length() - 1}


def _tactic(vector: Var, lanes: int, tile: dict[str, int]) -> StageTactic:
    return StageTactic(vector.name, lanes, {name: size for name, size in tile.items() if size > 1})


def _overlaps(index: Dim) -> bool:
    """Whether two axes step alike, as those of a window do. Packing would then multiply the data."""
    steps = [stride(index, axis) for axis in variables(index)]
    return len(set(steps)) < len(steps)


def _cover(extent: int, size: int) -> list[tuple[int, int]]:
    """The sizes of the tiles that cover an extent, and how many there are of each."""
    return [(size, extent // size), *([(extent % size, 1)] if extent % size else [])]


def _excess(extent: int, size: int, cores: int) -> float:
    """By what fraction one core's share of an axis grows when it is rounded up to whole tiles."""
    share = extent / cores
    return math.ceil(share / size) * size / share - 1


def _count_values(wide: int, high: int, use: tuple[bool, bool]) -> int:
    return (wide if use[0] else 1) * (high if use[1] else 1)


def _step_cycles(wide: int, high: int, uses: Sequence[tuple[bool, bool]]) -> float:
    loads = [_count_values(wide, high, use) for use in uses]
    drag = sum(n * (_VECTOR_DRAG if use[0] else _BROADCAST_DRAG) for n, use in zip(loads, uses, strict=True))
    return max(wide * high * _PER_INSTRUCTION, sum(loads) * _PER_INSTRUCTION, _FMA_LATENCY) + drag
