"""Hashes the nodes round a layer before any fusion, as the subject of a choice above the kernel.

It holds their operations, attributes and types, and no names. So the equal layers of a model share a subject.
A fallback counts as its fast side. The rest of it seldom runs, and so has no bearing on the choices near it.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import Op

# Far enough to see past a reshape and a transpose to the next real operation.
_RADIUS = 3
_IRRELEVANT = frozenset({"name", "bits", "type"})


def neighbourhoods(graph: Graph) -> Callable[[str], str]:
    """Returns a function from the graph's `names` to their hashes.

    Nothing is computed until the first is asked for.
    """
    table = cache(lambda: _hashes(graph))
    return lambda name: table().get(name, name)


def _hashes(graph: Graph) -> dict[str, str]:
    inputs = {node: list(map(_fast_side, node.inputs)) for node in graph.nodes}
    outputs = set(map(_fast_side, graph.outputs.values()))
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in reversed(graph.nodes):
        if node in outputs or readers[node]:
            for x in inputs[node]:
                readers[x].append(node)
    hashes = {node: _hash(_describe(node), str(node in outputs)) for node in graph.nodes}
    for _ in range(_RADIUS):
        hashes = {
            node: _hash(
                hashes[node],
                *(hashes[x] for x in inputs[node]),
                "read by",
                # A shared constant would tell of all its other readers, however far away.
                *sorted({hashes[x] for x in readers[node] if node.inputs}),
            )
            for node in graph.nodes
        }
    return {name: hashes[node] for node, name in graph.names.items()}


def _fast_side(node: Node) -> Node:
    return node.inputs[0] if node.op is Op.FALLBACK else node


def _describe(node: Node) -> str:
    attributes = (f"{key}={node.attrs[key]}" for key in sorted(node.attrs.keys() - _IRRELEVANT))
    return " ".join([str(node.op), str(node.type), *attributes])


def _hash(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
