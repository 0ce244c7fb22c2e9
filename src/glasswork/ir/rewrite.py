"""The rewrite engine: applies named rules to a graph until none applies.

    @rule(Reshape(Reshape(x), shape=shape))
    def merge_reshapes(x: Node, shape: Shape) -> Node:
        return reshape(x, shape)

A node is rewritten after its inputs and only once, so the time is linear in the nodes and the rewrites. Where
several rules match, the first in the list that does not decline wins. The result has the same inputs, outputs
of the same types, and every layer's name.
"""

from __future__ import annotations

import inspect
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.node import Node, walk
from glasswork.ir.op import PARAMETERS, Op
from glasswork.ir.pattern import Pattern, matches

# Rewrites that one node of the input graph may set off. Sound rules need a handful, so more is a loop.
BUDGET = 1000


@dataclass(frozen=True)
class Rule:
    name: str
    pattern: Pattern
    function: Callable[..., Node | None]
    parameters: tuple[str, ...]
    is_required: bool = False  # later stages rely on it, so it is not a choice

    def summary(self) -> str:
        """Returns the first paragraph of the function's docstring, which `explain` gives as the reason."""
        return " ".join((self.function.__doc__ or "").partition("\n\n")[0].split())

    def apply(self, node: Node, name: Callable[[], str] = str) -> Node | None:
        """Returns the replacement for `node`, or None. `name` returns the name that its choices are under."""
        for bound in matches(self.pattern, node, {"node": node}):
            result = self.function(*(name() if x == "name" else bound[x] for x in self.parameters))
            if result is not None and result is not node:
                return result
        return None


class Watcher(Protocol):
    """An observer that is told of each change, in order."""

    def given(self, graph: Graph) -> None:
        """Reports that the rules are about to be applied to this graph."""

    def rebuilt(self, node: Node, successor: Node, layer: str) -> None:
        """Reports that the node's inputs were replaced."""

    def fired(self, rule: Rule, node: Node, successor: Node, layer: str, start: float) -> None:
        """Reports a rewrite. `start` is the `time.monotonic` from before the rule was tried."""

    def settled(self, graph: Graph) -> None:
        """Reports that no rule applies any more."""


watcher: ContextVar[Watcher | None] = ContextVar("glasswork.watcher", default=None)


def rule(pattern: Pattern, *, required: bool = False) -> Callable[[Callable[..., Node | None]], Rule]:
    """Makes a function a rule of the same name.

    The function takes, by name, any of what the pattern binds, as `node` the node that matched, and as
    `name` what that node's choices go by. It returns the replacement, or None to decline.
    """

    def make_rule(function: Callable[..., Node | None]) -> Rule:
        name, parameters = function.__name__, tuple(inspect.signature(function).parameters)
        if not isinstance(pattern, Pattern):
            raise TypeError(f"rule {name}: the root of a pattern must be a primitive")
        if "node" in pattern.names():
            raise TypeError(f"rule {name}: 'node' is the root, and the pattern may not bind it")
        if "name" in pattern.names():
            raise TypeError(f"rule {name}: 'name' is the root's name, and the pattern may not bind it")
        if unbound := set(parameters) - pattern.names() - {"node", "name"}:
            raise TypeError(f"rule {name}: the pattern does not bind {', '.join(sorted(unbound))}")
        return Rule(name, pattern, function, parameters, required)

    return make_rule


def rewrite(graph: Graph, rules: Iterable[Rule], choices: Choices) -> Graph:
    """Applies the rules until none fits. `choices` is asked only when a rule offers a replacement."""
    rewriter = _Rewriter(graph, rules, choices)
    if rewriter.watcher:
        rewriter.watcher.given(graph)
    for node in graph.nodes:
        rewriter.settle(node)
    if all(rewriter.final[node] is node for node in graph.nodes):
        return graph
    outputs = {name: rewriter.final[node] for name, node in graph.outputs.items()}
    provenance = _carry_layers(graph, rewriter.final)
    _keep_lost_layers(graph, rewriter.final, provenance, set(walk([*graph.inputs, *outputs.values()])))
    result = provenance.graph(graph.inputs, outputs)
    if rewriter.watcher:
        rewriter.watcher.settled(result)
    return result


class _Rewriter:
    def __init__(self, graph: Graph, rules: Iterable[Rule], choices: Choices) -> None:
        self.final: dict[Node, Node] = {}  # what each node becomes, to which no rule applies
        self.watcher = watcher.get()
        self._graph, self._choices = graph, choices
        self._originals = set(graph.nodes)
        self._rules: dict[Op, list[Rule]] = {}
        for each in rules:
            for op in each.pattern.ops:
                self._rules.setdefault(op, []).append(each)

    def settle(self, original: Node) -> None:
        """Finds the final form of a node of the graph, and of each node that rules make on the way."""
        final = self.final
        fired: Counter[str] = Counter()
        # A node waits on the stack, with the node that replaces it once that is known.
        stack: list[tuple[Node, Node | None]] = [(original, None)]
        while stack:
            node, successor = stack.pop()
            if node in final:
                continue
            if successor is not None:
                final[node] = final[successor]
            elif waiting := [(x, None) for x in node.inputs if x not in final]:
                stack += [(node, None), *waiting]
            elif (successor := self._step(node, original, fired)) is node:
                final[node] = node
            else:
                stack += [(node, successor), (successor, None)]

    def _step(self, node: Node, original: Node, fired: Counter[str]) -> Node:
        rebuilt = node.with_inputs([self.final[x] for x in node.inputs])
        owner = node if node in self._originals else original
        layer = self._graph.layer(owner)
        if rebuilt is not node:
            if self.watcher:
                self.watcher.rebuilt(node, rebuilt, layer)
            return rebuilt
        for each in self._rules.get(node.op, ()):
            start = time.monotonic()
            result = each.apply(node, lambda: self._graph.names[owner])
            if result is None or not (each.is_required or self._choices.rule(layer, each.name, each.summary)):
                continue
            if result.type != node.type:
                raise RuntimeError(f"layer {layer!r}: rule {each.name} turned {node.type} into {result.type}")
            fired[each.name] += 1
            if fired.total() > BUDGET:
                raise RuntimeError(f"layer {layer!r}: these rules never settle: {', '.join(fired)}")
            if self.watcher:
                self.watcher.fired(each, node, result, layer, start)
            return result
        return node


def _carry_layers(graph: Graph, final: Mapping[Node, Node]) -> Provenance:
    provenance = Provenance()
    # Unchanged nodes go first, so that their own layers stay ahead of those that merge into them.
    for node in sorted(graph.nodes, key=lambda node: final[node] is not node):
        _credit(provenance, final[node], graph.layers.get(node, ()), is_merge=final[node] is not node)
    return provenance


def _keep_lost_layers(
    graph: Graph, final: Mapping[Node, Node], provenance: Provenance, live: set[Node]
) -> None:
    """Credits each layer that has no node left to the node that took over its work."""
    kept = {layer for node in live for layer in provenance.of(node)}
    heirs: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        heir = final[node] if final[node] in live else heirs[node]
        heirs.update(dict.fromkeys(node.inputs, heir))
        if lost := [layer for layer in graph.layers.get(node, ()) if layer not in kept]:
            kept.update(lost)
            _credit(provenance, heir, lost, is_merge=True)


def _credit(provenance: Provenance, node: Node, layers: Iterable[str], *, is_merge: bool) -> None:
    if layers and is_merge and node.op in PARAMETERS and not provenance.of(node):
        provenance.add(node, [node.attrs["name"]])  # the layer that a parameter has when it lists none
    provenance.add(node, layers)
