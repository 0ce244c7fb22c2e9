"""Finds the contractions in which a few rows read a long input, as a token's queries read a cache.

Such a stage waits for memory and not for arithmetic, and its tactic is chosen for that.
"""

from __future__ import annotations

from collections.abc import Iterable

from glasswork.ir.index import Var
from glasswork.ir.node import Node
from glasswork.kernel.estimates import typical_points
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, codes_of, is_plain_load

MOST_DOT_ROWS = 8  # With more rows, summing across lanes for each result costs more than packing does.


def has_few_readers(operand: Node, axes: Iterable[Var]) -> bool:
    """Tells whether loops over these axes use each element of the operand only a few times."""
    return typical_points(set(axes) - axes_of(operand)) <= MOST_DOT_ROWS


def cache_axis(kernel: Kernel, stage: Stage) -> Var | None:
    """Returns a stage's own or reduced axis of any length, if an input with few readers lies along it."""
    own = (*stage.axes, *stage.reduced)
    for codes in map(codes_of, stage.operands if stage.is_contraction else ()):
        is_input = is_plain_load(codes) and kernel.buffer(codes.attrs["buffer"]).role is Role.INPUT
        long = [axis for axis in own if axis in axes_of(codes) and not isinstance(axis.extent, int)]
        if is_input and long and has_few_readers(codes, (*kernel.shared, *own)):
            return long[0]
    return None
