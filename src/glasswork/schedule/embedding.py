"""Finds the stored values that can lie inside the pad or the concatenation that would otherwise copy them.

    x = relu(...);  p = pad(x);  y = conv(p) + x        x is written into p's buffer, and y reads it there

A value with no other reader needs none of this: it is inlined into its part of the buffer. Either way, the
draft that writes the inside of a pad takes the borders along, so that they need no step of their own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from glasswork.ir.choices import Choices
from glasswork.ir.index import Shape, as_var, bounds
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.kernel import is_plain_load
from glasswork.schedule.drafts import Draft

EMBED = "embed"

_SAVES_COPY = "Written straight into the pad or concatenation that holds it, it needs no copy."
_OWN_BUFFER = (
    "It or its pad or concatenation needs a buffer of its own, for an output, custom step or update."
)


class Host(NamedTuple):
    """Says where a value lies in a larger one."""

    value: Node
    corner: Shape
    axes: tuple[int | None, ...]  # the host's axis for each of the guest's, unless its extent is 1


def embed(
    drafts: Sequence[Draft], pinned: Container[Node], names: Mapping[Node, str], choices: Choices
) -> tuple[list[Draft], dict[Node, Host]]:
    """Returns the drafts still needed, and each guest's host. No `pinned` value is a guest or a host."""
    stored = {draft.target for draft in drafts}
    updates = [node for node in stored if node.op in (Op.UPDATE, Op.SCATTER)]
    stored -= {*updates, *(node.inputs[0] for node in updates)}  # They may come to share a buffer too.
    needed, hosts = [], dict[Node, Host]()
    for draft in drafts:
        guest, host = _copied(draft) or (None, None)
        if guest is None or host is None or guest not in stored or guest in hosts:
            needed.append(draft)
        elif guest in pinned or draft.target in pinned or draft.target not in stored:
            choices.rule_out(names[guest], EMBED, False, _OWN_BUFFER)
            needed.append(draft)
        elif choices.switch(names[guest], EMBED, True, _SAVES_COPY):
            hosts[guest] = host
        else:
            needed.append(draft)
    return _with_borders(needed, hosts), hosts


def _with_borders(drafts: Sequence[Draft], hosts: Mapping[Node, Host]) -> list[Draft]:
    """Gives each pad's borders to the first draft that writes inside it, and is sure to have a task."""
    waiting: dict[Node, list[Draft]] = defaultdict(list)
    for border in filter(_is_border, drafts):
        waiting[border.target].append(border)
    carriers = {}
    for draft in drafts:
        if (
            not _is_border(draft)
            and draft.condition is None
            and all(bounds(extent)[0] >= 1 for extent in draft.shape)
        ):
            borders = tuple(x for node in _outward(draft.target, hosts) for x in waiting.pop(node, ()))
            carriers[draft] = replace(draft, borders=borders) if borders else draft
    return [carriers.get(x, x) for x in drafts if not _is_border(x) or x.target in waiting]


def _is_border(draft: Draft) -> bool:
    is_constant = draft.value.op is Op.CONSTANT and not draft.reduction and draft.condition is None
    return draft.target.op is Op.PAD and is_constant


def _outward(node: Node, hosts: Mapping[Node, Host]) -> Iterator[Node]:
    yield node
    while node in hosts:
        node = hosts[node].value
        yield node


def _copied(draft: Draft) -> tuple[Node, Host] | None:
    """Returns the value that a part is a whole copy of, in any order of axes."""
    if draft.target.op not in (Op.PAD, Op.CONCAT) or draft.reduction or not is_plain_load(draft.value):
        return None
    if any(node.op is Op.FALLBACK for node in draft.members):
        return None
    ((guest, at),) = draft.reads
    moving = [index for index in at if index != 0]
    own = [index for index in draft.index if index != 0]
    if len(moving) != len(own) or set(moving) != set(own) or not all(map(as_var, own)):
        return None
    axes = tuple(None if index == 0 else draft.index.index(index) for index in at)
    if guest.shape != tuple(1 if axis is None else draft.shape[axis] for axis in axes):
        return None
    return guest, Host(draft.target, draft.corner, axes)
