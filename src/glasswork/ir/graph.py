"""A graph: named inputs and outputs, and the table that says which layers each node came from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op

UNNAMED = "graph"  # the layer of a node that has none
_LAST_SUFFIX = re.compile(r"(#\d+|/[^/#]*)\Z")


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Node, ...]  # in the user's order, unused ones too
    outputs: Mapping[str, Node]
    # A node that stands for several equal layers lists them all. The first owns its choices.
    layers: Mapping[Node, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node, after its inputs."""
        return walk([*self.inputs, *self.outputs.values()])

    @cached_property
    def names(self) -> dict[Node, str]:
        """Gives each node a distinct name, which identifies its choices. Fusion has no effect on it.

        A layer's own name goes to its contraction, or else to its result. Its other nodes get a role,
        as in `softmax/exp` and `softmax/reduce#2`.
        """
        members: dict[str, list[Node]] = {}
        for node in self.nodes:
            members.setdefault(self.layer(node), []).append(node)
        names = UniqueNames(members)
        result = {}
        for layer, nodes in members.items():
            main = next((node for node in nodes if node.op is Op.CONTRACT), nodes[-1])
            for node in nodes:
                role = node.attrs["name"] if node.op is Op.MIX else node.op
                result[node] = layer if node is main else names.claim(f"{layer}/{role}")
        return result

    def is_main(self, node: Node) -> bool:
        """Tells whether the node has its layer's own name, with no role after it."""
        return self.names[node] == self.layer(node)

    def credited(self, layers: Mapping[Node, tuple[str, ...]]) -> Graph:
        """Returns the graph with these nodes' layers replaced, for a pass that knows where they came from."""
        return Graph(
            self.inputs, self.outputs, {**self.layers, **{n: layers[n] for n in self.nodes if n in layers}}
        )

    def layer(self, node: Node) -> str:
        layers = self.layers.get(node)
        return layers[0] if layers else str(node.attrs.get("name", UNNAMED))


def owner_of(key: str, layers: Container[str]) -> str:
    """Returns the layer that a name such as `softmax/reduce#2` is derived from."""
    name = key
    while name not in layers:
        name, changes = _LAST_SUFFIX.subn("", name)
        if not changes:
            return key
    return name


class UniqueNames:
    """Hands out each name once. Repeats get `#2`, `#3` and so on."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def __iter__(self) -> Iterator[str]:
        return iter(self._taken)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}#{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name


class Provenance:
    """The layers of each node, while a graph is being built or rewritten."""

    def __init__(self) -> None:
        self._layers: dict[Node, dict[str, None]] = {}

    def add(self, result: Node, layers: Iterable[str]) -> None:
        """Credits `layers` with `result`, and with each node under it that was not seen before."""
        added = dict.fromkeys(layers)
        for node in walk([result], known=self._layers):
            self._layers[node] = dict(added)
        self._layers[result].update(added)

    def of(self, node: Node) -> Iterable[str]:
        return self._layers.get(node, ())

    def graph(self, inputs: Iterable[Node], outputs: Mapping[str, Node]) -> Graph:
        inputs = tuple(inputs)
        live = walk([*inputs, *outputs.values()])
        return Graph(inputs, dict(outputs), {n: tuple(self._layers[n]) for n in live if self._layers.get(n)})
