"""Spreads the fetching of the next panel of weights over all the work on the present one.

Weights come from main memory and are used for a while, by every tile of rows in turn. Left to itself, the
first tile waits for memory and the others leave it idle. So each step of each tile asks for its small share
of what comes next. A panel that only one tile uses is simply fetched a page ahead, since the hardware's own
prefetcher starts afresh on each page.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from glasswork.ir.index import Dim, flatten, row_major, substitute, variables
from glasswork.ir.op import Op
from glasswork.kernel.estimates import typical
from glasswork.kernel.kernel import Stage
from glasswork.kernel.tactic import StageTactic

CACHE_LINE = 64
_PAGE = 4096
# More than this in one step would crowd out the step's own loads.
_MOST_LINES = 12


def prefetches(
    stage: Stage, how: StageTactic, panels: Mapping[str, Dim], capacity: Mapping[str, Dim]
) -> list[tuple[str, Dim]]:
    """The buffers and indices to ask for at each step of the reduction, in terms of the stage's axes."""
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
