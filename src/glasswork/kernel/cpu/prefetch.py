"""Works out what a stage prefetches, if its tactic says to.

    a contraction       what its operands need next, spread evenly over the steps of the reduction
    one of many stages  the rows that the other stages will touch next, while this one keeps the core busy
    a transposition     the squares a little further on, whose rows are too far apart for the hardware to see
    any other stage     the lines a little further on

If its tactic says to claim, each tile of a reduction also asks for the lines that it will store.

An index may lie outside its buffer: a prefetch never faults.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import TypeAlias

from glasswork.ir.index import (
    Dim,
    Var,
    ceil_div,
    flatten,
    product,
    row_major,
    stride,
    substitute,
    unflatten,
    variables,
)
from glasswork.ir.node import Node
from glasswork.kernel.cpu.caches import has_few_readers
from glasswork.kernel.estimates import CACHE_LINE, typical
from glasswork.kernel.kernel import Kernel, Role, Stage, is_plain_load, load
from glasswork.kernel.packing import dealt_axis
from glasswork.kernel.tactic import StageTactic

Places: TypeAlias = "Sequence[tuple[str, Dim]]"  # buffers and indices

_PAGE = 4096
# More than this in one step would crowd out the step's own loads.
_MOST_LINES = 12
_FEW_TILES = 2  # A symbolic axis is assumed this short, so that few rows still fetch a whole panel.
_SQUARES_AHEAD = 16  # Main memory answers in about the time that so many squares take.
_LINES_AHEAD = 16  # about what a polynomial gets through while main memory answers


class Lookahead:
    """Finds the prefetches for one step of a contraction whose axes cover one task's part of it."""

    def __init__(
        self, stage: Stage, how: StageTactic, capacity: Mapping[str, Dim], whole: Mapping[str, Dim]
    ) -> None:
        """For each axis that is cut, `capacity` has the most that a part holds, and `whole` the sum."""
        self.stage, self.how, self.whole = stage, how, whole
        rank = {name: k for k, name in enumerate(how.order)}
        self.loops = [*sorted(stage.axes, key=lambda axis: rank.get(axis.name, -1)), *stage.reduced]
        self.lengths = {axis: typical(capacity.get(axis.name, axis.extent)) for axis in self.loops}
        self.tiles = {axis: -(-length // how.width(axis.name)) for axis, length in self.lengths.items()}

    def next_panel(self, operand: Node, panel: Dim) -> Places:
        """Returns prefetches of packed weights, which come from main memory and serve every tile of rows.

        Left to itself, the first tile waits for memory and the others leave it idle. A panel that only one
        tile uses is simply fetched a page ahead, since the hardware's prefetcher starts afresh on each page.
        Panels that lie in several streams are left to the hardware.
        """
        if dealt_axis(self.stage, self.how, operand) is not None:
            return []
        index, width = operand.attrs["index"], self.how.width
        own = [axis for axis in self.stage.axes if axis in variables(index)]
        steps = [axis for axis in self.loops if axis not in own]
        summed = variables(index).intersection(self.stage.reduced)
        in_use = prod(width(axis.name) for axis in own) * prod(self.lengths[a] for a in summed)
        # After a chunk comes the same chunk of the task's next panel, if it has several.
        distance = panel if any(self.tiles[axis] > 1 for axis in own) else in_use
        if all(self.tiles[axis] == 1 for axis in self.stage.axes if axis not in own):
            distance = _PAGE // operand.dtype.itemsize
        origin = {a: a.expr // width(a.name) * width(a.name) if a in own else 0 for a in self.loops}
        # Rows that are a symbol may be few, and then each step has more to fetch.
        open_ended = [axis for axis in steps if variables(self.whole.get(axis.name, axis.extent))][-1:]
        counts = [ceil_div(a.extent, width(a.name)) if a in open_ended else self.tiles[a] for a in steps]
        fewest = prod(min(self.tiles[a], _FEW_TILES) if a in open_ended else self.tiles[a] for a in steps)
        line = CACHE_LINE // operand.dtype.itemsize
        share, lines = ceil_div(in_use, _at_least_one(product(counts))), -(-in_use // max(1, fewest) // line)
        start = substitute(index, origin) + distance + self._step_number(steps, counts) * share
        spacing = share // lines if open_ended else line
        return [(operand.attrs["buffer"], start + k * spacing) for k in range(min(lines, _MOST_LINES))]

    def next_source(self, operand: Node) -> Places:
        """Returns prefetches of an input that tasks pack: its next chunk, or the next task's columns.

        Several panels are copied in runs that are long enough for the hardware to fetch.
        """
        index = operand.attrs["index"]
        used = [axis for axis in reversed(self.loops) if axis in variables(index) and self.lengths[axis] > 1]
        ahead = next((axis for axis in used if axis.name in (*self.how.split, self.how.vector)), None)
        if len(used) != 2 or ahead is None or any(self.tiles[x] > 1 for x in used if x in self.stage.axes):
            return []
        outer, inner = sorted(used, key=lambda axis: stride(index, axis) == 1)
        line = CACHE_LINE // operand.dtype.itemsize
        lines = -(-self.lengths[inner] // line)
        # Each tile takes part of one column of lines, since dividing in each step would slow a narrow core.
        # Rows with more lines than there are tiles are long enough for the hardware to fetch the rest.
        *tiles, depth = self.loops
        counts = [self.tiles[axis] for axis in tiles]
        runs = max(1, prod(counts) // lines)
        pause = 1 << max(1, self.tiles[depth] * runs // self.lengths[outer]).bit_length() - 1
        length = -(-self.tiles[depth] // pause)
        run, column = unflatten(self._step_number(tiles, counts), (runs + 1, lines))
        along = depth.expr // self.how.width(depth.name) // pause
        at = {outer: run * length + along, inner: column * line}
        return [(operand.attrs["buffer"], substitute(index, at | {ahead: at[ahead] + self.lengths[ahead]}))]

    def next_tile(self, operand: Node) -> Places:
        """Returns prefetches of rows that stream past several panels, whose tiles each fetch a next row.

        Some cores prefetch only into L1, where all the next rows at once could push out those in use.
        """
        index, width = operand.attrs["index"], self.how.width
        rows = self._tiled_axes(index)
        if len(rows) != 1:
            return []
        across = self.loops[len(self.stage.axes) - 1]
        if across in variables(index) or self.tiles[across] <= 1:
            return []
        (row,), height = rows, width(rows[0].name)
        first = row.expr + height + across.expr // width(across.name)
        turns = range(0, height, self.tiles[across])[:_MOST_LINES]
        return [(operand.attrs["buffer"], substitute(index, {row: first + k})) for k in turns]

    def next_page(self, operand: Node) -> Places:
        """Returns prefetches a page ahead in a long input that few rows read, such as a cache of keys."""
        index, line = operand.attrs["index"], CACHE_LINE // operand.dtype.itemsize
        used = [axis for axis in self.loops if axis in variables(index) and self.lengths[axis] > 1]
        long = [axis for axis in used if variables(self.whole.get(axis.name, axis.extent))]
        if len(long) != 1 or not has_few_readers(operand, self.loops):
            return []
        offsets = {0}
        for axis in used[used.index(long[0]) :]:
            if not isinstance(step := stride(index, axis), int):
                return []
            offsets = {
                (x + k * step) // line * line for x in offsets for k in range(self.how.width(axis.name))
            }
        ahead = index + _PAGE // operand.dtype.itemsize
        return [(operand.attrs["buffer"], ahead + k) for k in sorted(offsets)[: 2 * _MOST_LINES]]

    def next_run(self, operand: Node) -> Places:
        """Returns prefetches of the next tile's rows beside weights, which another core may have written.

        They must be one run in memory, which takes fewer instructions than a request for each row.
        """
        index, width = operand.attrs["index"], self.how.width
        rows = self._tiled_axes(index)
        if len(rows) != 1 or rows[0].name == self.how.vector or len(self.stage.reduced) != 1:
            return []
        (row,), (depth,), line = rows, self.stage.reduced, CACHE_LINE // operand.dtype.itemsize
        pitch, height = stride(index, row), width(row.name)
        if stride(index, depth) != 1 or not isinstance(pitch, int) or pitch > self.lengths[depth] + line:
            return []
        start = substitute(index, {row: row.expr + height, depth: depth.expr * height})
        lines = range(0, height * width(depth.name), line)[:_MOST_LINES]
        return [(operand.attrs["buffer"], start + k) for k in lines]

    def _tiled_axes(self, index: Dim) -> list[Var]:
        return [x for x in self.stage.axes if x in variables(index) and self.how.width(x.name) > 1]

    def _step_number(self, loops: Sequence[Var], counts: Sequence[Dim]) -> Dim:
        return flatten([axis.expr // self.how.width(axis.name) for axis in loops], row_major(counts))


def _at_least_one(count: Dim) -> Dim:
    """Raises a constant count to 1. Generated code does the same for a symbolic one."""
    return max(1, count) if isinstance(count, int) else count


def next_squares(stage: Stage, how: StageTactic) -> Places:
    """Returns what each tile of a transposition prefetches: the squares a little further on."""
    vector = how.vector_among(stage.axes)
    if vector is None or stage.reduction:
        return []
    steps = ((x, stride(x.attrs["index"], vector)) for x in stage.loads if is_plain_load(x))
    return [
        (x.attrs["buffer"], x.attrs["index"] + step * k + _SQUARES_AHEAD * how.lanes)
        for x, step in steps
        if step is not None and step not in (0, 1)
        for k in range(how.width(vector.name))
    ]


def next_lines(stage: Stage, how: StageTactic) -> Places:
    """Returns each tile's prefetches further along the tensors that it reads or writes in order."""
    axes = {axis for axis in stage.axes if axis.extent != 1}
    found = []
    for vector in (axis for axis in axes if axis.name == how.vector):
        for x in filter(is_plain_load, (*stage.loads, _written(stage))):
            index, line = x.attrs["index"], CACHE_LINE // x.dtype.itemsize
            if stride(index, vector) == 1 and variables(index) >= axes:
                starts = range(0, how.width(vector.name), line)
                found += [(x.attrs["buffer"], index + _LINES_AHEAD * line + start) for start in starts]
    return found


def result_lines(kernel: Kernel, stage: Stage, how: StageTactic) -> Places:
    """Returns where each row of a tile stores its results, if they lie side by side in an output.

    Memory is reused, so another core often holds those lines. The stores would wait for them in turn.
    """
    vector = how.vector_among((*stage.axes, *kernel.shared))
    if vector is None or stage.is_ordered or how.split or kernel.buffer(stage.buffer).role is not Role.OUTPUT:
        return []
    starts = range(0, how.width(vector.name), CACHE_LINE // stage.value.dtype.itemsize)
    return [(stage.buffer, stage.index + k) for k in starts] if stride(stage.index, vector) == 1 else []


def _written(stage: Stage) -> Node:
    """Returns a load of what the stage stores, since a store has to fetch its line too."""
    return load(stage.buffer, stage.index, stage.value.dtype)


def next_rows(kernel: Kernel, number: int, how: StageTactic, next_task: Sequence[tuple[Var, int]]) -> Places:
    """Returns each tile's prefetches: what later stages touch, and earlier ones read in the next task.

    `next_task` has the shared axes that are cut into blocks, with their sizes, from the one that moves first.
    """
    host, found = kernel.stages[number], []
    for k, stage in enumerate(kernel.stages if not host.reduction and len(kernel.stages) > 1 else ()):
        for x in (*stage.loads, *([_written(stage)] if k > number else [])):
            buffer, index = x.attrs["buffer"], x.attrs["index"]
            moves = [(axis, size) for axis, size in next_task if axis in variables(index)]
            if is_plain_load(x) and kernel.buffer(buffer).role in (Role.INPUT, Role.OUTPUT) and moves:
                ahead = substitute(
                    index, {axis: axis.expr + size * (k <= number) for axis, size in moves[:1]}
                )
                line = CACHE_LINE // x.dtype.itemsize
                own, rows = (*stage.axes, *stage.reduced), how.vector_among(kernel.shared)
                lines = list(_in_step(ahead, own, host, how, line))
                if not lines and rows and rows in variables(index):
                    lines = list(_across_lanes(ahead, own, rows, host, how, line))
                found += [(buffer, at) for at in lines]
    return list(dict.fromkeys(found))


def _across_lanes(
    index: Dim, own: Sequence[Var], rows: Var, host: Stage, how: StageTactic, line: int
) -> Iterator[Dim]:
    """Yields a line to fetch in each step of the host's loop, from short rows that take one lane each."""
    match [axis for axis in own if axis in variables(index)], host.axes:
        case [within], [loop] if stride(index, within) == 1 and isinstance(within.extent, int):
            lines, height = max(1, -(-within.extent // line)), how.width(rows.name)
            for step in range(min(how.width(loop.name), _MOST_LINES)):
                row, column = (loop.expr + step) // lines % height, (loop.expr + step) % lines
                yield substitute(index, {rows: rows.expr + row, within: column * line})


def _in_step(index: Dim, own: Sequence[Var], host: Stage, how: StageTactic, line: int) -> Iterator[Dim]:
    """Yields the lines for each of the host's tiles to fetch, if it has a loop as long as `index`'s."""
    used = [axis for axis in own if axis in variables(index)]
    for loop in host.axes:
        match used:
            case [axis] if axis.extent == loop.extent and stride(index, axis) == 1:
                starts = range(0, how.width(loop.name), line)
                yield from (substitute(index, {axis: loop.expr + start}) for start in starts)
                return
            case [_, _]:
                axis, within = sorted(used, key=lambda axis: stride(index, axis) == 1)
                length = within.extent
                if axis.extent == loop.extent and isinstance(length, int) and length <= _MOST_LINES * line:
                    for row in range(how.width(loop.name))[:_MOST_LINES]:
                        for start in range(0, length, line):
                            yield substitute(index, {axis: loop.expr + row, within: start})
                    return
