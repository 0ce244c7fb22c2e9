"""Schedules a graph: fusion, grouping, layouts and tactics in turn, each decision through the gate.

What depends on weights alone is scheduled by the same passes, into small plans that run once at load.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from glasswork.ir.choices import Choices, Question
from glasswork.ir.graph import Graph, UniqueNames
from glasswork.ir.node import Node, walk
from glasswork.ir.op import PARAMETERS, VIEWS, Op
from glasswork.ir.target import Target
from glasswork.ir.text import hash_nodes
from glasswork.ir.types import Type
from glasswork.kernel.backends import pack_weights, sharing_weights, tactic_space
from glasswork.kernel.chunks import PARTIAL
from glasswork.kernel.kernel import Kernel
from glasswork.kernel.packing import PackedWeight
from glasswork.program.program import CustomStep
from glasswork.program.slots import Check, Home, Slot, Stored
from glasswork.schedule.assembly import assemble
from glasswork.schedule.chunking import CHUNKS, choose_chunks
from glasswork.schedule.drafts import Draft, copy_draft, drafts_of
from glasswork.schedule.embedding import EMBED, embed
from glasswork.schedule.fusion import INLINE, RECOMPUTE, WIDEN, fuse, reads_parameters, static_nodes
from glasswork.schedule.grouping import GROUP, Group, group
from glasswork.schedule.in_place import update_in_place
from glasswork.schedule.joining import JOIN, join
from glasswork.schedule.layout import Layout, plain_layout
from glasswork.schedule.placement import Placement
from glasswork.schedule.plan import Plan, Schedule, StageCredit, Step, StepOrigin, hash_kernel, hash_packing

SWITCHES = frozenset({INLINE, RECOMPUTE, WIDEN, EMBED, GROUP, JOIN, CHUNKS})
TACTIC = "tactic"

_NO_WORK = VIEWS | {Op.CONSTANT, Op.IOTA, Op.INDEX}
_SELDOM_RUNS = (
    "This kernel is a fallback for inputs with outliers. It seldom runs, so it has no time to save."
)


def schedule(
    graph: Graph,
    target: Target,
    choices: Choices,
    donated: Collection[str] = (),
    anchors: UniqueNames | None = None,
) -> Schedule:
    """Returns a schedule that may change the `donated` inputs. One graph's parts share their `anchors`."""
    scheduler = _Scheduler(graph, target, choices, anchors or UniqueNames())
    changeable = {node for node in graph.inputs if node.attrs["name"] in donated}
    return Schedule(scheduler.plan(graph.outputs, static_nodes(graph), changeable), scheduler.prepared)


class _Scheduler:
    """Makes the main plan, and on the way those that prepare its weights."""

    def __init__(self, graph: Graph, target: Target, choices: Choices, anchors: UniqueNames) -> None:
        self.graph, self.target, self.choices = graph, target, choices
        self.prepared: dict[str, Plan | bytes] = {}
        self.anchors = anchors
        self.weights = {
            node: Slot(Home.WEIGHT, node.attrs["name"], node.type.nbytes)
            for node in graph.nodes
            if node.op is Op.WEIGHT
        }
        # A step that writes into a convolution's or a pool's padded input computes none of that layer.
        windowed = {graph.layer(node) for node in graph.nodes if node.op in (Op.CONTRACT, Op.REDUCE)}
        self.halos = {node for node in graph.nodes if node.op is Op.PAD and graph.layer(node) in windowed}
        # All layers share the shifts that unpack codes, which bear the name of the first.
        shifts = [node.inputs[1] for node in graph.nodes if node.op is Op.SHR]
        self.shifts = {x for root in shifts if not reads_parameters(root) for x in walk([root])}

    def plan(self, outputs: Mapping[str, Node], static: Collection[Node], donated: set[Node]) -> Plan:
        fusion = fuse(self.graph, list(outputs.values()), self.choices, self.weights, static, self.target)
        for node in fusion.prepared:
            self._prepare(node)
        position = {node: k for k, node in enumerate(fusion.stored)}
        calls = [node for node in fusion.stored if node.op is Op.CUSTOM and node.size != 0]
        exposed = [x for call in calls for x in (*call.inputs, call)]
        pinned = {*outputs.values(), *exposed}

        drafts = [d for node in fusion.stored for d in drafts_of(node, _InMemory(position, self.weights))]
        drafts, hosts = embed(drafts, pinned, self.graph.names, self.choices)
        groups = group(
            drafts, pinned | hosts.keys(), self.weights, self.graph.names, self.choices, self.target
        )
        embedded = {*hosts, *(host.value for host in hosts.values())}
        groups, position = join(
            groups, position, pinned, embedded, self.graph.names, self.choices, self.target
        )
        groups, origins = update_in_place(groups, (position.keys() | donated) - pinned)
        places = Placement(self.graph.names, self.weights, origins, hosts)
        places.place_outputs(outputs, position)
        places.place_plainly(exposed)
        places.place_results(drafts, groups, self.choices)

        steps: list[tuple[int, Step | CustomStep]] = [(position[x], self._call(x, places)) for x in calls]
        steps += [(position[each.result], step) for each in groups for step in self._steps(each, places)]
        steps += [(len(position), self._copy(node, slot, places)) for slot, node in places.copies]
        ordered = tuple(step for _, step in sorted(steps, key=lambda pair: pair[0]))
        return Plan(ordered, {name: node.type for name, node in outputs.items()}, places.aliases)

    def _prepare(self, node: Node) -> None:
        key = hash_nodes([node])
        with self.choices.ignoring_ruled_out():
            is_literal = node.op is Op.CONSTANT
            self.prepared[key] = node.attrs["bits"] if is_literal else self.plan({key: node}, (), set())
        self.weights[node] = Slot(Home.PREPARED, key, node.type.nbytes)

    def _pack(self, weight: PackedWeight, source: Slot, layer: str) -> Slot:
        form = f" {weight.image}" if weight.image else ""
        key = hashlib.sha256(f"{source} {hash_packing(weight.kernel)}{form}".encode()).hexdigest()
        type = Type(weight.kernel.buffers[0].dtype, (weight.size,))
        slots = source, Slot(Home.OUTPUT, key, type.nbytes)
        step = Step(weight.kernel, weight.tactic, slots, (layer,), type)
        self.prepared[key] = Plan((step,), {key: type}, image=weight.image)
        return Slot(Home.PREPARED, key, type.nbytes)

    def _call(self, node: Node, places: Placement) -> CustomStep:
        return CustomStep(
            slots=tuple(places.slots[x] for x in (*node.inputs, node)),
            layers=(self.graph.layer(node),),
            type=node.type,
            function=node.attrs["name"],
            arguments=tuple(x.type for x in node.inputs),
        )

    def _copy(self, node: Node, slot: Slot, places: Placement) -> Step:
        draft = copy_draft(node)
        places.place_plainly([node])
        return self._steps(Group({draft: draft.axes}), places, slot)[0]

    def _steps(self, each: Group, places: Placement, copy_to: Slot | None = None) -> list[Step]:
        """Returns the step of a group's kernel, or the two that compute it in chunks."""
        drafts, result = list(each.shared), each.result
        layout = plain_layout(result) if copy_to else places.layouts[result]
        kernel, reads, writes, checks = assemble(each, places.layouts, layout, self.weights)
        anchor = max(drafts, key=lambda d: (d.anchor.op is Op.CONTRACT, d.reduction is not None)).anchor
        name = self.anchors.claim(self.graph.names[anchor])
        slots = {buffer: places.slots[value] for buffer, value in reads.items()}
        slots |= {buffer: copy_to or places.slots[value] for buffer, value in writes.items()}
        stored = tuple(
            self._stored(value, slots[buffer], layout if value is result else places.layouts[value])
            for buffer, value in writes.items()
        )
        step = partial(
            self._step,
            layers=self._layers(anchor, drafts),
            checks=tuple(Check(self.graph.layer(gather), extent) for gather, extent in checks),
        )
        first, credits = [], tuple(map(self._credit, drafts))
        forced = self.choices.forced.get(name, {}).get(TACTIC)
        if chunked := choose_chunks(kernel, name, forced, self.target, self.choices):
            slots[PARTIAL] = Slot(Home.ARENA, f"{name}/{PARTIAL}", chunked.partial.nbytes)
            first = [step(chunked.chunks, name, slots, chunked.partial)]
            kernel, name, credits = chunked.combination, self.anchors.claim(name), ()
        last = step(kernel, name, slots, Type(result.dtype, drafts[-1].shape))
        return [*first, replace(last, stored=stored, credits=credits)]

    def _step(
        self,
        kernel: Kernel,
        name: str,
        slots: Mapping[str, Slot],
        type: Type,
        layers: tuple[str, ...],
        checks: tuple[Check, ...],
    ) -> Step:
        """Chooses a kernel's tactic, and packs its weights for it."""
        names = {buffer: slot.name for buffer, slot in slots.items()}
        space = sharing_weights(tactic_space(kernel, self.target), kernel, self.target, names)
        question = Question(name, TACTIC, space, partial(hash_kernel, kernel))
        if is_tunable := kernel.condition is None:
            tactic = self.choices.choose(*question)
        else:
            tactic = self.choices.settle(question)
            self.choices.rule_out(name, TACTIC, space.encode(tactic), _SELDOM_RUNS)
        nbytes = tuple(slots[buffer.name].nbytes for buffer in kernel.parameters)
        origin = StepOrigin(question, kernel, nbytes) if is_tunable else None
        kernel, packed = pack_weights(kernel, tactic, self.target.gpu)
        slots = {**slots, **{x.name: self._pack(x, slots[x.source], name) for x in packed}}
        return Step(
            kernel, tactic, tuple(slots[x.name] for x in kernel.parameters), layers, type, checks, origin
        )

    def _stored(self, value: Node, slot: Slot, layout: Layout) -> Stored:
        return Stored(self.graph.names[value], slot, value.type, layout.strides, layout.start)

    def _is_work(self, node: Node) -> bool:
        return node.op not in _NO_WORK and node not in self.shifts

    def _credit(self, draft: Draft) -> StageCredit:
        roots, sources = draft.spelling
        operations = {x: self.graph.layer(node) for x, node in sources.items() if self._is_work(node)}
        return StageCredit(self._layers(draft.anchor, [draft]), roots, operations)

    def _layers(self, anchor: Node, drafts: Iterable[Draft]) -> tuple[str, ...]:
        nodes = (node for draft in drafts for node in draft.members if self._is_work(node))
        computed = [self.graph.layer(node) for node in nodes if node not in self.halos]
        own = [] if computed and anchor in self.halos else [self.graph.layer(anchor)]
        merged = self.graph.layers.get(anchor, ()) if anchor.op is Op.CONTRACT else ()
        return tuple(dict.fromkeys([*own, *merged, *computed]))


class _InMemory:
    def __init__(self, stored: Collection[Node], weights: Collection[Node]) -> None:
        self._stored, self._weights = stored, weights

    def __contains__(self, node: object) -> bool:
        return (
            node in self._stored
            or node in self._weights
            or (isinstance(node, Node) and node.op in PARAMETERS)
        )
