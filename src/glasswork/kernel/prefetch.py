"""What a stage asks the caches for ahead of time, if its tactic says to prefetch.

    packed weights      the next panel, spread over all the work on the present one
    one of many stages  the rows that the other stages will read next, while this one keeps the core busy
    a transposition     the squares a little further on, whose rows are too far apart for the hardware to see

An index may lie outside its buffer: a prefetch never faults.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import TypeAlias

from glasswork.ir.index import Dim, Var, flatten, row_major, stride, substitute, variables
from glasswork.ir.op import Op
from glasswork.kernel.estimates import typical
from glasswork.kernel.kernel import Kernel, Role, Stage, is_plain_load
from glasswork.kernel.tactic import StageTactic

Places: TypeAlias = "list[tuple[str, Dim]]"  # buffers and indices

CACHE_LINE = 64
_PAGE = 4096
# More than this in one step would crowd out the step's own loads.
_MOST_LINES = 12
STRIP = 64  # elements of each row that a transposition reads before it moves on to other rows
_SQUARES_AHEAD = 2
_FEW_ROWS = 256  # With no more, it looks ahead to the next strips, and not to the next rows.


def next_panel(
    stage: Stage, how: StageTactic, panels: Mapping[str, Dim], capacity: Mapping[str, Dim]
) -> Places:
    """For each step of the reduction.

    Weights come from main memory and are used for a while, by every tile of rows in turn. Left to itself, the
    first tile waits for memory and the others leave it idle. A panel that only one tile uses is simply
    fetched a page ahead, since the hardware's own prefetcher starts afresh on each page.
    """
    found = []
    for operand in stage.operands:
        if operand.op is not Op.LOAD or operand.attrs["buffer"] not in panels:
            continue
        buffer, index = operand.attrs["buffer"], operand.attrs["index"]
        extents = {a: typical(capacity.get(a.name, a.extent)) for a in (*stage.axes, *stage.reduced)}
        tiles = {axis: -(-extent // how.width(axis.name)) for axis, extent in extents.items()}
        own = [axis for axis in stage.axes if axis in variables(index)]
        steps = [axis for axis in extents if axis not in own]
        in_use = prod(how.width(axis.name) for axis in own) * prod(extents[axis] for axis in stage.reduced)
        # After a chunk comes the same chunk of the task's next panel, if it has several.
        distance = panels[buffer] if any(tiles[axis] > 1 for axis in own) else in_use
        if all(tiles[axis] == 1 for axis in stage.axes if axis not in own):
            distance = _PAGE // operand.dtype.itemsize
        counts = [tiles[axis] for axis in steps]
        number = flatten([axis.expr // how.width(axis.name) for axis in steps], row_major(counts))
        share = -(-in_use // max(1, prod(counts)))
        origin = {a: a.expr // how.width(a.name) * how.width(a.name) if a in own else 0 for a in extents}
        start = substitute(index, origin) + distance + number * share
        lines = range(0, share, CACHE_LINE // operand.dtype.itemsize)[:_MOST_LINES]
        found += [(buffer, start + line) for line in lines]
    return found


def next_squares(stage: Stage, how: StageTactic) -> Places:
    """For each tile."""
    vector = next((axis for axis in stage.axes if axis.name == how.vector), None)
    if vector is None or stage.reduction:
        return []
    width = how.width(vector.name)
    is_short = typical(vector.extent) <= _FEW_ROWS
    steps = ((x, stride(x.attrs["index"], vector)) for x in stage.loads if is_plain_load(x))
    return [
        (
            x.attrs["buffer"],
            x.attrs["index"] + step * k + _SQUARES_AHEAD * (STRIP if is_short else step * width),
        )
        for x, step in steps
        if step is not None and step not in (0, 1)
        for k in range(width)
    ]


def next_rows(kernel: Kernel, number: int, how: StageTactic, next_task: Sequence[tuple[Var, int]]) -> Places:
    """For each tile of a stage: what later stages read in this task, and earlier ones in the next.

    `next_task` has the shared axes that are cut into blocks, with their sizes, from the one that moves first.
    """
    host, found = kernel.stages[number], []
    for k, stage in enumerate(kernel.stages if not host.reduction and len(kernel.stages) > 1 else ()):
        for x in stage.loads:
            buffer, index = x.attrs["buffer"], x.attrs["index"]
            moves = [(axis, size) for axis, size in next_task if axis in variables(index)]
            if is_plain_load(x) and kernel.buffer(buffer).role is Role.INPUT and moves:
                ahead = substitute(
                    index, {axis: axis.expr + size * (k <= number) for axis, size in moves[:1]}
                )
                line = CACHE_LINE // x.dtype.itemsize
                found += [
                    (buffer, at) for at in _in_step(ahead, (*stage.axes, *stage.reduced), host, how, line)
                ]
    return list(dict.fromkeys(found))


def _in_step(index: Dim, own: Sequence[Var], host: Stage, how: StageTactic, line: int) -> Iterator[Dim]:
    """The lines to fetch in each tile of the host, if it has a loop as long as one over `index`."""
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
