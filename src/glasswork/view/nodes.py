"""Turns a recorded graph's nodes into cards, with constants and weights folded into their users.

    v1 = constant(8.0)               div        f32[4, 8]
    v2 = div(v0, v1)         ->      b = 8.0

A node's operands are called a, b, c... and the axes of a view's result i, j, k...
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import lru_cache
from string import ascii_lowercase

from glasswork.errors import Error
from glasswork.ir.index import axis
from glasswork.ir.op import ELEMENTWISE, MARKS, VIEWS, Op
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import HEADER, SPELLINGS
from glasswork.schedule.views import source_index
from glasswork.trace.graphs import Graph, Node
from glasswork.view.drawing import Card

_KINDS = {
    SPELLINGS[op]: kind
    for kind, ops in {
        "parameter": {Op.INPUT, Op.WEIGHT, Op.CONSTANT, Op.INDEX, Op.IOTA},
        "contraction": {Op.CONTRACT, Op.MIX},
        "reduction": {Op.REDUCE, Op.SCAN, Op.ARGSORT},
        "elementwise": ELEMENTWISE | MARKS | {Op.FALLBACK},
        "view": VIEWS,
        "custom": {Op.CUSTOM},
    }.items()
    for op in ops
}
_AXES = "ijklmnpqrstuvw"
_MOST_VIEWS = 4
_LINE_LENGTH = 31  # characters that fit a card


def graph_cards(graph: Graph) -> list[Card]:
    """Returns the graph's cards, each with its place as its id."""
    kept = set(graph.outputs.values())
    numbers = [
        number
        for number, node in graph.nodes.items()
        if number in kept or not is_folded(_viewed(graph, node))
    ]
    places = {number: place for place, number in enumerate(numbers)}
    cards = []
    for place, number in enumerate(numbers):
        inputs = [places[k] for k in graph.nodes[number].inputs if k in places]
        cards.append(node_card(graph, number, place, inputs, kept))
    handed_on = {k for node in graph.nodes.values() if node.op == Op.INPUT for k in node.inputs}
    for name, number in ((name, k) for name, k in graph.outputs.items() if k not in handed_on):
        cards.append(
            Card(len(cards), "output", "parameter", graph.nodes[number].type, name, (), [places[number]])
        )
    return cards


def is_folded(node: Node) -> bool:
    return not node.inputs and node.op not in (Op.INPUT, Op.CUSTOM)


def _viewed(graph: Graph, node: Node) -> Node:
    """Returns what lies under a few views. A bias is reshaped and expanded, and is still a weight."""
    for _ in range(_MOST_VIEWS):
        if _KINDS.get(node.op) == "view" and node.inputs:
            node = graph.nodes[node.inputs[0]]
    return node


def node_card(graph: Graph, number: int, id: int, inputs: Sequence[int], unfolded: Container[int]) -> Card:
    node = graph.nodes[number]
    operands = [(_letter(place), k) for place, k in enumerate(node.inputs)]
    folded = [(x, k) for x, k in operands if is_folded(_viewed(graph, graph.nodes[k])) and k not in unfolded]
    lines = [*_attribute_lines(graph, node), *(f"{x} = {_folded_text(graph, k, _value)}" for x, k in folded)]
    more = {
        "number": number,
        "layers": node.layers,
        "attributes": node.attributes,
        "operands": [[letter, _operand(graph, k)] for letter, k in operands],
    }
    layer = node.name if node.op == Op.INPUT else next(iter(node.layers), "")
    title = "handed on" if node.op == Op.INPUT and node.inputs else node.op.rstrip("_")
    return Card(id, title, _KINDS.get(node.op, "movement"), node.type, layer, lines, inputs, more=more)


def _attribute_lines(graph: Graph, node: Node) -> list[str]:
    if _KINDS.get(node.op) == "view":
        source = graph.nodes[node.inputs[0]].type
        if found := _index_map(graph.symbols, node.op, source, node.attributes):
            return [" ".join(found)] if len(" ".join(found)) <= _LINE_LENGTH else list(found)
    return [node.attributes] if node.attributes and node.op != Op.INPUT else []


@lru_cache(maxsize=4096)
def _index_map(symbols: tuple[str, ...], op: str, source: str, attributes: str) -> tuple[str, str] | None:
    """Returns both sides of a view's index map, or None if today's compiler cannot read the view."""
    lines = [f'a: {source} = input(name="a")', f"b = {op}(a, {attributes})", 'outputs = {"b": b}']
    try:
        view = parse_graph("\n".join([HEADER, *symbols, *lines]), "a view").outputs["b"]
    except Error:
        return None
    if view.rank > len(_AXES):
        return None
    index = tuple(map(axis, _AXES, view.shape))
    return f"[{', '.join(map(str, index))}] ←", f"a[{', '.join(map(str, source_index(view, index)))}]"


def _letter(place: int) -> str:
    return ascii_lowercase[place] if place < len(ascii_lowercase) else f"a{place}"


def _value(node: Node) -> str:
    if node.op == Op.CONSTANT:
        return f"constant {node.type}" if node.omitted else node.attributes
    return f"weight {node.type}" if node.op == Op.WEIGHT else f"{node.op}({node.attributes})"


def _named_value(node: Node) -> str:
    return f"{node.op} {node.name}: {node.type}" if node.op in (Op.INPUT, Op.WEIGHT) else _value(node)


def _folded_text(graph: Graph, number: int, spell: Callable[[Node], str]) -> str:
    node = graph.nodes[number]
    return f"{node.op}({spell(_viewed(graph, node))})" if node.inputs else spell(node)


def _operand(graph: Graph, number: int) -> str:
    node = graph.nodes[number]
    if node.op == Op.INPUT or is_folded(_viewed(graph, node)):
        return _folded_text(graph, number, _named_value)
    return f"v{number}, {node.op}: {node.type}"
