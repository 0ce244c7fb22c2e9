"""Holds a graph and its rewrites, from which the graph after any of them is rebuilt in linear time.

A node keeps its number for as long as it is in the graph, also when its inputs are replaced. A rewrite is
therefore just two numbers, whatever the size of the graph: what read the old node reads the new one.
"""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace

from glasswork.ir import graph as ir
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import HEADER, format_credit, format_outputs

# Stands in the place of a rule where two nodes have become equal, and so one.
MERGE = "merge_equal_nodes"


@dataclass(frozen=True)
class Omitted:
    """Describes a literal that is too large to keep, since it may be a weight."""

    hash: str
    count: int
    # For integers, which may index a table: the range that stand-ins have to keep to.
    least: int = 0
    most: int = 1
    fill: str | None = None  # every element, if they are all the same

    def stand_in(self) -> str:
        """Returns elements that depend on the hash alone, so equal literals stay equal and others differ."""
        draw = random.Random(self.hash).randint
        return f"[{', '.join(self.fill or str(draw(self.least, self.most)) for _ in range(self.count))}]"


@dataclass(frozen=True)
class Node:
    op: str  # as IR text spells it
    type: str
    inputs: tuple[int, ...]
    attributes: str  # as IR text has them; for a constant, its elements
    layers: tuple[str, ...]
    omitted: Omitted | None = None

    @property
    def is_operation(self) -> bool:
        """Tells whether it computes anything. A joined segment's input only reads what is handed to it."""
        return bool(self.inputs) and self.op != "input"

    @property
    def name(self) -> str:
        """Returns the name of an input or a weight."""
        quoted = self.attributes.removeprefix('name="').removesuffix('"')
        return quoted.encode(errors="replace").decode("unicode_escape", "replace")


@dataclass(frozen=True)
class Rewrite:
    """Records a rule's match, or all that a pass did without rules, under its name and with no layer.

    For such a pass, `old` and `new` are the last node that went and the last that came, if any did.
    """

    rule: str
    layer: str
    old: int
    new: int
    added: tuple[int, ...]  # the nodes that it made
    start: float
    seconds: float  # that the rule took to match and to build its result


@dataclass(frozen=True)
class Settled:
    """Holds the state at the start, or at the end of a pass, when layers have found their new nodes."""

    rewrites: int  # how many came before
    outputs: Mapping[str, int]
    # The nodes whose layers changed, and those to which a pass without rules gave other inputs.
    layers: tuple[tuple[int, tuple[str, ...]], ...] = ()
    inputs: tuple[tuple[int, tuple[int, ...]], ...] = ()


@dataclass(frozen=True)
class Graph:
    symbols: tuple[str, ...]  # their declarations
    inputs: tuple[int, ...]
    outputs: Mapping[str, int]
    nodes: Mapping[int, Node]  # by number, each after its inputs

    def line(self, number: int, *, with_stand_ins: bool = False) -> str:
        """Returns a node as IR text, named `v` and its number."""
        node = self.nodes[number]
        attributes = node.omitted.stand_in() if node.omitted and with_stand_ins else node.attributes
        arguments = ", ".join(filter(None, [*(f"v{k}" for k in node.inputs), attributes]))
        return f"v{number}: {node.type} = {node.op}({arguments}){format_credit(node.layers)}"

    def text(self, *, with_stand_ins: bool = False) -> str:
        """Returns IR text, which parses if no literal was omitted, or with stand-ins for those."""
        lines = [self.line(number, with_stand_ins=with_stand_ins) for number in self.nodes]
        outputs = format_outputs({name: f"v{number}" for name, number in self.outputs.items()})
        return "\n".join([HEADER, *self.symbols, *lines, outputs, ""])

    def to_ir(self, name: str = "the recorded graph") -> ir.Graph:
        """Parses it for today's compiler, or raises a ModelError in which it is called `name`."""
        return parse_graph(self.text(with_stand_ins=True), name)


@dataclass(frozen=True)
class History:
    symbols: tuple[str, ...]
    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]  # each as it was first seen
    rewrites: tuple[Rewrite, ...]
    settled: tuple[Settled, ...]

    def graph(self, rewrites: int | None = None) -> Graph:
        """Returns the graph after so many rewrites: 0 gives the front end's, and None the scheduled one."""
        count = len(self.rewrites) if rewrites is None else rewrites
        states = self.settled[:1] if rewrites == 0 else [x for x in self.settled if x.rewrites <= count]
        layers = {number: names for state in states for number, names in state.layers}
        rewired = {number: inputs for state in states for number, inputs in state.inputs}
        now = self._successors(count)
        outputs = {name: now.get(k, k) for name, k in states[-1].outputs.items()}
        nodes: dict[int, Node] = {}
        entered: set[int] = set()
        stack = [*reversed(outputs.values()), *reversed(self.inputs)]
        while stack:
            node = self.nodes[number := stack[-1]]
            inputs = tuple([now.get(k, k) for k in rewired.get(number, node.inputs)])
            if number not in entered:
                entered.add(number)
                stack += [k for k in reversed(inputs) if k not in entered]
            elif stack.pop() not in nodes:
                is_same = inputs == node.inputs and number not in layers
                nodes[number] = (
                    node if is_same else replace(node, inputs=inputs, layers=layers.get(number, node.layers))
                )
        return Graph(self.symbols, self.inputs, outputs, nodes)

    def _successors(self, count: int) -> dict[int, int]:
        """Maps each node that the first `count` rewrites replaced to the node that then has its place."""
        now: dict[int, int] = {}
        for rewrite in reversed(self.rewrites[:count]):
            now[rewrite.old] = now.get(rewrite.new, rewrite.new)
        return now
