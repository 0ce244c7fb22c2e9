"""Finds the updates that can be made in the buffer of the value that they update.

An update starts with a copy of its base. If nothing reads the base afterwards, and its buffer is the plan's
to change, the copy is dropped and the two values share one buffer. So a key-value cache is never copied.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.schedule.grouping import Group


def update_in_place(
    groups: Sequence[Group], changeable: Container[Node]
) -> tuple[list[Group], dict[Node, Node]]:
    """Returns the groups still needed, and for each update made in place the first value in its buffer."""
    last_reader = {read.value: each for each in groups for draft in each.shared for read in draft.reads}
    needed, origins, started = [], dict[Node, Node](), set[Node]()
    for each in groups:
        *others, draft = each.shared
        node = draft.target
        is_copy = node.op in (Op.UPDATE, Op.SCATTER) and node not in started and not others
        started.add(node)
        if is_copy and (base := node.inputs[0]) in changeable and last_reader.get(base) is each:
            origins[node] = origins.get(base, base)
        else:
            needed.append(each)
    return needed, origins
