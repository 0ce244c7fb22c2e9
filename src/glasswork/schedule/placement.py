"""Gives every value that a plan reads or writes a buffer and a layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

from glasswork.ir.choices import Choices
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.program.slots import Home, Slot
from glasswork.schedule.drafts import Draft
from glasswork.schedule.embedding import Host
from glasswork.schedule.grouping import Group
from glasswork.schedule.layout import (
    LAYOUT,
    Layout,
    Order,
    choose_order,
    ordered_layout,
    plain_layout,
    summed_axes,
)

_SETTLED = "It shares the buffer of a pad or concatenation, whose layout an earlier value in it has settled."
_UPDATED = "It is updated in place, and keeps the layout of the value that it updates."
_HANDED_OVER = "Outputs, and the values that custom steps take, are in row-major order."


class Placement:
    def __init__(
        self,
        names: Mapping[Node, str],
        weights: Mapping[Node, Slot],
        origins: Mapping[Node, Node],
        hosts: Mapping[Node, Host],
    ) -> None:
        """A value in `origins` lies in the buffer of the value that it maps to, and so does a guest."""
        self._names, self._weights, self._origins, self._hosts = names, weights, origins, hosts
        self._guests: dict[Node, list[Node]] = defaultdict(list)
        for guest, host in hosts.items():
            self._guests[host.value].append(guest)
        self.slots: dict[Node, Slot] = {}
        self.layouts: dict[Node, Layout] = {}
        self.aliases: dict[str, str] = {}  # for an output that is left in an input's buffer, that input
        self.copies: list[tuple[Slot, Node]] = []  # outputs that are not computed where the caller gets them

    def place_outputs(self, outputs: Mapping[str, Node], stored: Collection[Node]) -> None:
        for name, node in outputs.items():
            slot, origin = Slot(Home.OUTPUT, name, node.type.nbytes), self._origins.get(node, node)
            if node in stored and origin.op is Op.INPUT and origin.attrs["name"] not in self.aliases.values():
                self.aliases[name] = origin.attrs["name"]
            elif origin in stored and origin not in self.slots:
                self.slots[origin], self.layouts[origin] = slot, plain_layout(node)
            elif node.size != 0:
                self.copies.append((slot, node))

    def place_plainly(self, nodes: Iterable[Node]) -> None:
        """Lays the nodes out in row-major order, as all that enters or leaves the compiler must be."""
        for node in nodes:
            origin = self._origins.get(node, node)
            if origin not in self.slots:
                home = Home.INPUT if origin.op is Op.INPUT else Home.ARENA
                name = origin.attrs["name"] if home is Home.INPUT else self._names[origin]
                self.slots[origin] = self._weights.get(origin, Slot(home, name, node.type.nbytes))
                self.layouts[origin] = plain_layout(node)
            self.slots[node], self.layouts[node] = self.slots[origin], self.layouts[origin]

    def place_results(self, drafts: Sequence[Draft], groups: Sequence[Group], choices: Choices) -> None:
        shared = {d.target: axes for g in groups for d, axes in g.shared.items() if d.target in g.temporaries}
        last = summed_axes(drafts)
        whole: dict[Node, Layout] = {}  # of temporaries too, to guide the layouts that follow from them
        for node, same in groupby(drafts, key=lambda draft: draft.target):
            parts, name = list(same), self._names[node]
            others = [read.value for draft in parts for read in draft.reads if read.value not in whole]
            self.place_plainly(others)
            whole |= {value: self.layouts[value] for value in others}
            if node in self.slots or node in self._origins:
                self.place_plainly([node])
                if node in self._hosts or node in self._guests:
                    choices.rule_out(name, LAYOUT, None, _SETTLED)
                else:
                    choices.rule_out(name, LAYOUT, None, _UPDATED if node in self._origins else _HANDED_OVER)
            elif node in shared:
                order = choose_order(parts, whole, name, choices, last.get(node))
                whole[node] = ordered_layout(node, order, padded=True)
                own = [k for k in order if all(parts[0].index[k] != axis.expr for axis in shared[node])]
                self.layouts[node] = ordered_layout(node, own, padded=False)
            else:
                self._place_in_arena(node, choose_order(parts, whole, name, choices, last.get(node)))

    def _place_in_arena(self, node: Node, order: Order) -> None:
        """Places a value. The first guest placed settles the layout of its host and the other guests."""
        while host := self._hosts.get(node):
            moved = iter(axis for k in order if (axis := host.axes[k]) is not None)
            node, order = (
                host.value,
                tuple(next(moved) if k in host.axes else k for k in range(host.value.rank)),
            )
        self.layouts[node] = layout = ordered_layout(node, order, padded=True)
        self.slots[node] = Slot(Home.ARENA, self._names[node], layout.size * node.dtype.itemsize)
        placed = [node]
        for outer in placed:
            for guest in self._guests[outer]:
                _, corner, axes = self._hosts[guest]
                around = self.layouts[outer]
                strides = tuple(0 if axis is None else around.strides[axis] for axis in axes)
                self.layouts[guest] = Layout(strides, around.size, around.offset(corner))
                self.slots[guest] = self.slots[outer]
                placed.append(guest)
