"""Lists a compilation's rewrites, and shows each of them as a drawing and a diff.

Only the neighbourhood of a change is drawn, so a step costs little in a graph of any size. One drawing holds
the nodes from before and from after, so that nothing moves when the reader turns from one to the other.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from glasswork.ir.choices import Json
from glasswork.trace.graphs import Graph, Rewrite
from glasswork.trace.model import Code, Compilation
from glasswork.view.drawing import draw
from glasswork.view.highlight import differences, highlight
from glasswork.view.nodes import is_folded, node_card
from glasswork.view.steps import Steps

_FEW = 4  # changed nodes. Around more, only direct neighbours are drawn, or they would push the change apart.
_MOST_CHANGED, _MOST_AROUND = 20, 12  # nodes in a drawing: removed or added ones, and others

Edges = set[tuple[int, int]]


def rewrite_list(compilation: Compilation, steps: Steps) -> Json:
    return {
        "passes": [
            {"name": x.name, "seconds": x.seconds, "span": [x.rewrites.start, x.rewrites.stop]}
            | {"summary": x.summary, "called_at": excerpt(x.called_at)}
            for x in compilation.passes
        ],
        "rules": {name: excerpt(code) for name, code in compilation.rules.items()},
        "rewrites": [
            {"rule": x.rule, "layer": x.layer, "seconds": x.seconds, "step": steps.owners.get(x.layer)}
            for x in compilation.history.rewrites
        ],
    }


def excerpt(code: Code) -> Json:
    return {"file": code.file, "line": code.line, "lines": highlight(code.text, "python")}


def rewrite_step(rewrites: Sequence[Rewrite], graph_after: Callable[[int], Graph], number: int) -> Json:
    """Returns a rewrite's drawing and diff. Of a whole pass without rules, only the start is drawn."""
    rewrite, before, after = rewrites[number], graph_after(number), graph_after(number + 1)
    both = replace(after, nodes={**before.nodes, **after.nodes})
    removed = [k for k in before.nodes if k not in after.nodes]
    added = [k for k in after.nodes if k not in before.nodes]
    rewired = [k for k, node in after.nodes.items() if before.nodes.get(k, node).inputs != node.inputs]
    roots = [k for k in (rewrite.old, rewrite.new) if k in both.nodes and rewrite.layer]
    gone, come = ([k for k in each if not is_folded(both.nodes[k])] for each in (removed, added))
    changed = list(dict.fromkeys([*roots, *gone[:_MOST_CHANGED], *come[:_MOST_CHANGED]])) or rewired[:1]
    shown = _neighbourhood(changed, before, after)
    quoted = {*shown, *removed, *added, *rewired}
    new = [k for k in after.nodes if k in quoted]
    old = _aligned([k for k in before.nodes if k in quoted], new, set(rewired))
    return {
        "drawing": _drawing(shown, before, after, both),
        "focus": sorted(changed, key=lambda k: (k not in roots, k not in after.nodes)),
        "undrawn": sum(k not in shown for k in (*gone, *come)),
        "diff": differences(_lines(before, old), _lines(after, new), "ir", exact=True),
    }


def _drawing(shown: Collection[int], before: Graph, after: Graph, both: Graph) -> Json:
    old_edges, new_edges = _edges(before, shown), _edges(after, shown)
    cards = []
    for k in shown:
        inputs = sorted(source for source, target in old_edges | new_edges if target == k)
        card = node_card(both, k, k, inputs, shown)
        cards.append(replace(card, more={"change": _change(k in before.nodes, k in after.nodes)}))
    drawing = draw(cards)
    for edge in drawing["edges"]:
        ends = edge["from"], edge["to"]
        edge["change"] = _change(ends in old_edges, ends in new_edges)
    return drawing


def _change(was: bool, remains: bool) -> str | None:
    return "added" if not was else "removed" if not remains else None


def _neighbourhood(changed: Sequence[int], before: Graph, after: Graph) -> Mapping[int, int]:
    """Returns each node's distance from the change."""
    beside: dict[int, list[int]] = defaultdict(list)
    for graph in (before, after):
        for number, node in graph.nodes.items():
            for k in node.inputs:
                if k in changed or not is_folded(graph.nodes[k]):
                    beside[number].append(k)
                    beside[k].append(number)
    distances, waiting = dict.fromkeys(changed, 0), deque(changed)
    reach = 2 if len(changed) <= _FEW else 1  # edges from a changed node
    while waiting and distances[waiting[0]] < reach:
        for k in beside[number := waiting.popleft()]:
            if k not in distances and len(distances) < len(changed) + _MOST_AROUND:
                distances[k] = distances[number] + 1
                waiting.append(k)
    return distances


def _edges(graph: Graph, shown: Collection[int]) -> Edges:
    return {(x, k) for k in shown if k in graph.nodes for x in graph.nodes[k].inputs if x in shown}


def _aligned(old: Sequence[int], new: Sequence[int], rewired: Collection[int]) -> list[int]:
    """Sorts `old` by the order in `new`, or a node that only moved would show as a change."""
    places = {k: place for place, k in enumerate(new)}
    ranks, following = {}, len(new)
    for k in reversed(old):  # What is gone stands before the next node that lost an input.
        following = places[k] if k in rewired else following
        ranks[k] = places.get(k, following)
    return sorted(old, key=ranks.__getitem__)


def _lines(graph: Graph, numbers: Sequence[int]) -> list[str]:
    """Returns the nodes' text without their layers, which move only when a pass ends."""
    nodes = {k: replace(graph.nodes[k], layers=()) for k in numbers}
    outputs = [f"output {name!r} = v{k}" for name, k in graph.outputs.items() if k in nodes]
    return [*map(replace(graph, nodes=nodes).line, nodes), *outputs]
