"""Cuts a graph with copies into parts that each run on one device, and the copies between them.

A value's *level* is the most copies on any path to it. A part is what one device computes at one level, so
it needs only the parts and copies of earlier levels. Views, and whatever follows from weights alone, are
never passed on: each part that reads one has it for itself.

    y = copy(exp(x), source="cpu", device="cuda:0") * 2

    part on cpu: a = exp(x);    copy: a -> b;    part on cuda:0: y = b * 2
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from glasswork.ir import ops
from glasswork.ir.copies import find_homes, source_of
from glasswork.ir.devices import FILE, HOST, OWN
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.node import Node, walk
from glasswork.ir.op import VIEWS, Op
from glasswork.program.program import CopyStep
from glasswork.program.slots import Home, Route, Slot
from glasswork.schedule.fusion import is_free, static_nodes

# Whether a layer's copy goes straight from one GPU to another.
IsDirect = Callable[[str, str, str], bool]


class DevicePart(NamedTuple):
    device: str
    graph: Graph
    slots: Mapping[str, Slot]  # what its inputs and outputs are in the whole plan


class Level(NamedTuple):
    copies: list[CopyStep]  # whose results the parts may read
    parts: list[DevicePart]


def cut(graph: Graph, is_direct: IsDirect) -> list[Level]:
    static = static_nodes(graph)
    homes = find_homes(graph, static)
    devices = {
        name: node.attrs["device"] if node.op is Op.COPY else homes.get(node, OWN)
        for name, node in graph.outputs.items()
    }
    return _Cutter(_with_single_hops(graph, static, is_direct), devices).run()


def _with_single_hops(graph: Graph, static: set[Node], is_direct: IsDirect) -> Graph:
    """Returns the graph with each copy dropped or split, so that every one is a single transfer."""
    made: dict[Node, Node] = {}
    provenance = Provenance()
    for node in graph.nodes:
        new = node.with_inputs([made[x] for x in node.inputs])
        if node.op is Op.COPY:
            source, device = source_of(node), node.attrs["device"]
            if node in static or source == device:
                made[node] = new.inputs[0]
                continue
            if HOST not in (source, device) and not is_direct(graph.names[node], source, device):
                new = ops.copy(ops.copy(new.inputs[0], source, HOST), HOST, device)
        made[node] = new
        provenance.add(new, graph.layers.get(node, ()))
    return provenance.graph(graph.inputs, {name: made[node] for name, node in graph.outputs.items()})


class _Cutter:
    """Cuts from the last level back, since what a part reads is what earlier ones have to give."""

    def __init__(self, graph: Graph, devices: Mapping[str, str]) -> None:
        self._graph, self._static = graph, static_nodes(graph)
        self._level: dict[Node, int] = {}
        for node in graph.nodes:
            self._level[node] = max((self._level[x] for x in node.inputs), default=0) + (node.op is Op.COPY)
        self._levels = [Level([], []) for _ in range(max(self._level.values()) + 1)]
        self._slots: dict[tuple[Node, str], Slot] = {}
        # By level and device, what has to be stored there.
        self._results: dict[int, dict[str, dict[Slot, Node]]] = defaultdict(lambda: defaultdict(dict))
        self._copies: dict[int, dict[Slot, Node]] = defaultdict(dict)
        for name, node in graph.outputs.items():
            slot = Slot(Home.OUTPUT, name, node.type.nbytes)
            if node.op is Op.INPUT or (node, devices[name]) in self._slots:
                self._results[self._level[node]][devices[name]][slot] = node
            else:
                self._ask_for(node, devices[name], slot)

    def run(self) -> list[Level]:
        for number, level in reversed(list(enumerate(self._levels))):
            level.parts.extend(self._part(number, *pair) for pair in self._results[number].items())
            level.copies.extend(self._copy(*pair) for pair in self._copies[number].items())
        return self._levels

    def _slot(self, node: Node, device: str) -> Slot:
        """Returns the slot in which a device has the value."""
        if node.op is Op.INPUT:
            return Slot(Home.INPUT, node.attrs["name"], node.type.nbytes)
        if (node, device) not in self._slots:
            name = f"{self._graph.names[node]} on {device}"
            self._ask_for(node, device, Slot(Home.PASSED, name, node.type.nbytes))
        return self._slots[node, device]

    def _ask_for(self, node: Node, device: str, slot: Slot) -> None:
        self._slots[node, device], level = slot, self._level[node]
        (self._copies[level] if node.op is Op.COPY else self._results[level][device])[slot] = node

    def _copy(self, slot: Slot, node: Node) -> CopyStep:
        source, device = source_of(node), node.attrs["device"]
        route = Route.UPLOAD if source == HOST else Route.DOWNLOAD if device == HOST else Route.PEER
        slots = self._slot(node.inputs[0], source), slot
        route = Route.FILE if node.attrs["source"] == FILE else route
        layers = (self._graph.layer(node),)
        return CopyStep(slots=slots, layers=layers, type=node.type, device=device, route=route, source=source)

    def _part(self, level: int, device: str, results: Mapping[Slot, Node]) -> DevicePart:
        elsewhere = _Where(lambda node: self._is_given(node, level))
        inside = walk(results.values(), known=elsewhere)
        read = dict.fromkeys([*(x for node in inside for x in node.inputs), *results.values()])
        given = {node: self._slot(node, device) for node in read if node in elsewhere}
        made = {node: ops.input_(f"in{k}", *node.type) for k, node in enumerate(given)}
        slots = {made[node].attrs["name"]: slot for node, slot in given.items()}
        for node in inside:
            made[node] = node.with_inputs([made[x] for x in node.inputs])
        outputs = {f"out{k}": made[node] for k, node in enumerate(results.values())}
        slots |= dict(zip(outputs, results, strict=True))
        layers = {new: self._graph.layers.get(old) or (self._graph.layer(old),) for old, new in made.items()}
        return DevicePart(device, Graph(tuple(made[node] for node in given), outputs, layers), slots)

    def _is_given(self, node: Node, level: int) -> bool:
        if node.op in (Op.INPUT, Op.COPY):
            return True
        return self._level[node] < level and not (node.op in VIEWS or is_free(node) or node in self._static)


class _Where:
    def __init__(self, holds: Callable[[Node], bool]) -> None:
        self._holds = holds

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and self._holds(node)
