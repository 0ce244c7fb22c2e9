"""Graph -> Schedule: fusion, grouping, layouts and tactics, in that order, each decision through the gate.

What depends on weights alone is scheduled by the same passes, into small plans that run once at load.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby

from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph, UniqueNames
from glasswork.ir.node import Node
from glasswork.ir.op import PARAMETERS, VIEWS, Op
from glasswork.ir.target import Target
from glasswork.ir.text import hash_nodes
from glasswork.ir.types import Type
from glasswork.kernel.packing import PackedWeight, pack_weights
from glasswork.kernel.sample import tactic_space
from glasswork.kernel.text import format_kernel
from glasswork.schedule.assembly import assemble
from glasswork.schedule.drafts import Draft, copy_draft, drafts_of
from glasswork.schedule.fusion import INLINE, RECOMPUTE, fuse
from glasswork.schedule.grouping import GROUP, Group, group
from glasswork.schedule.layout import Layout, choose_order, ordered_layout, plain_layout
from glasswork.schedule.plan import Plan, Schedule, Step
from glasswork.schedule.slots import Check, Home, Slot

SWITCHES = frozenset({INLINE, RECOMPUTE, GROUP})
TACTIC = "tactic"


def schedule(graph: Graph, target: Target, choices: Choices) -> Schedule:
    scheduler = _Scheduler(graph, target, choices)
    return Schedule(_Planner(scheduler, graph.outputs, _static_nodes(graph)).run(), scheduler.prepared)


def _static_nodes(graph: Graph) -> set[Node]:
    static: set[Node] = set()
    for node in graph.nodes:
        is_fixed = node.op not in (Op.INPUT, Op.INDEX) and isinstance(node.size, int)
        moves = node.op is Op.SLICE and not all(isinstance(start, int) for start in node.attrs["starts"])
        pads = node.op is Op.PAD and not all(isinstance(w, int) for w, _ in node.attrs["widths"])
        if is_fixed and not moves and not pads and 0 not in node.shape and static.issuperset(node.inputs):
            static.add(node)
    return static


class _Scheduler:
    """What the main plan and the plans that prepare its weights have in common."""

    def __init__(self, graph: Graph, target: Target, choices: Choices) -> None:
        self.graph, self.target, self.choices = graph, target, choices
        self.prepared: dict[str, Plan | bytes] = {}
        self.anchors = UniqueNames()
        self.weights = {
            node: Slot(Home.WEIGHT, node.attrs["name"], node.type.nbytes)
            for node in graph.nodes
            if node.op is Op.WEIGHT
        }

    def prepare(self, node: Node) -> None:
        key = hash_nodes([node])
        is_literal = node.op is Op.CONSTANT
        self.prepared[key] = node.attrs["bits"] if is_literal else _Planner(self, {key: node}, ()).run()
        self.weights[node] = Slot(Home.PREPARED, key, node.type.nbytes)

    def pack(self, weight: PackedWeight, source: Slot, layer: str) -> Slot:
        key = hashlib.sha256(f"{source} {format_kernel(weight.kernel)}".encode()).hexdigest()
        type = Type(weight.kernel.buffers[0].dtype, (weight.size,))
        slots = source, Slot(Home.OUTPUT, key, type.nbytes)
        self.prepared[key] = Plan((Step(weight.kernel, weight.tactic, slots, (layer,), type),), {key: type})
        return Slot(Home.PREPARED, key, type.nbytes)


class _Planner:
    """Makes one plan."""

    def __init__(self, scheduler: _Scheduler, outputs: Mapping[str, Node], static: Collection[Node]) -> None:
        self.scheduler, self.outputs, self.static = scheduler, outputs, static
        self.graph, self.choices, self.weights = scheduler.graph, scheduler.choices, scheduler.weights
        self.slots: dict[Node, Slot] = {}
        self.layouts: dict[Node, Layout] = {}

    def run(self) -> Plan:
        fusion = fuse(self.graph, list(self.outputs.values()), self.choices, self.weights, self.static)
        for node in fusion.prepared:
            self.scheduler.prepare(node)
        stored = set(fusion.stored)
        copies = self._place_outputs(stored)
        in_memory = _InMemory(stored, self.weights)
        drafts = [draft for node in fusion.stored for draft in drafts_of(node, in_memory)]
        groups = group(drafts, self.slots, self.weights, self.graph.names, self.choices)
        self._place_values(drafts, groups)
        steps = [self._step(each, None) for each in groups]
        for slot, node in copies:
            draft = copy_draft(node)
            self._place_reads(draft)
            steps.append(self._step(Group({draft: draft.axes}), slot))
        return Plan(tuple(steps), {name: node.type for name, node in self.outputs.items()})

    def _place_outputs(self, stored: set[Node]) -> list[tuple[Slot, Node]]:
        """Has outputs computed where the caller gets them. Returns those that have to be copied there."""
        copies = []
        for name, node in self.outputs.items():
            slot = Slot(Home.OUTPUT, name, node.type.nbytes)
            if node in stored and node not in self.slots:
                self.slots[node], self.layouts[node] = slot, plain_layout(node)
            elif node.size != 0:
                copies.append((slot, node))
        return copies

    def _place_reads(self, draft: Draft) -> None:
        for value, _ in draft.reads:
            if value not in self.layouts:  # It comes from outside the plan, or is empty.
                name, home = (value.attrs["name"], Home.INPUT) if value.op is Op.INPUT else ("", Home.ARENA)
                self.slots[value] = self.weights.get(value, Slot(home, name, value.type.nbytes))
                self.layouts[value] = plain_layout(value)

    def _place_values(self, drafts: Sequence[Draft], groups: Sequence[Group]) -> None:
        shared = {d.target: axes for g in groups for d, axes in g.shared.items() if d.target in g.temporaries}
        whole: dict[Node, Layout] = {}  # of temporaries too, to guide the layouts that follow from them
        for node, same in groupby(drafts, key=lambda draft: draft.target):
            parts, name = list(same), self.graph.names[node]
            for draft in parts:
                self._place_reads(draft)
                whole |= {value: self.layouts[value] for value, _ in draft.reads if value not in whole}
            if node in self.layouts:
                continue
            order = choose_order(parts, whole, name, self.choices)
            whole[node] = self.layouts[node] = layout = ordered_layout(node, order, padded=True)
            if node in shared:
                own = [k for k in order if all(parts[0].index[k] != axis.expr for axis in shared[node])]
                self.layouts[node] = ordered_layout(node, own, padded=False)
            else:
                self.slots[node] = Slot(Home.ARENA, name, layout.size * node.dtype.itemsize)

    def _step(self, each: Group, copy_to: Slot | None) -> Step:
        drafts = list(each.shared)
        result = drafts[-1].target
        layout = plain_layout(result) if copy_to else self.layouts[result]
        kernel, reads, checks = assemble(each, self.layouts, layout, self.weights)
        anchor = max(drafts, key=lambda d: (d.anchor.op is Op.CONTRACT, d.reduction is not None)).anchor
        name = self.scheduler.anchors.claim(self.graph.names[anchor])
        tactic = self.choices.choose(name, TACTIC, tactic_space(kernel, self.scheduler.target))
        kernel, packed = pack_weights(kernel, tactic)
        slots = {buffer: self.slots[value] for buffer, value in reads.items()}
        slots |= {weight.name: self.scheduler.pack(weight, slots[weight.source], name) for weight in packed}
        written = copy_to or self.slots[result]
        computed = [node for draft in drafts for node in draft.members if node.op not in _NO_WORK]
        return Step(
            kernel,
            tactic,
            tuple(slots.get(buffer.name, written) for buffer in kernel.parameters),
            tuple(dict.fromkeys(map(self.graph.layer, [anchor, *computed]))),
            result.type,
            tuple(Check(self.graph.layer(gather), extent) for gather, extent in checks),
        )


_NO_WORK = VIEWS | {Op.CONSTANT, Op.IOTA, Op.INDEX}


class _InMemory:
    def __init__(self, stored: Collection[Node], weights: Collection[Node]) -> None:
        self._stored, self._weights = stored, weights

    def __contains__(self, node: object) -> bool:
        return node in self._stored or node in self._weights or getattr(node, "op", None) in PARAMETERS
