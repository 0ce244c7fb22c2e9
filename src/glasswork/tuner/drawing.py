"""Writes search trees as DOT, SVG and JSON. Each is the list of nodes that `Tree.to_json` gives."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias
from xml.sax.saxutils import escape

from glasswork.ir.choices import Json
from glasswork.support.wording import duration, printable

Trees: TypeAlias = Mapping[str, Sequence[Json]]  # by layer

_BEST, _FAILED, _PRUNED, _OPEN = "#1a7f37", "#cf222e", "#6e7781", "#1f2328"
_ROW, _INDENT, _CHARACTER = 16, 18, 7.3  # pixels


def to_dot(trees: Trees) -> str:
    lines = ["digraph search {", "  rankdir=LR;", "  node [shape=box, fontname=monospace];"]
    for k, (layer, nodes) in enumerate(trees.items()):
        lines += [f"  subgraph cluster_{k} {{", f"    label={_quoted(layer)};"]
        for number, node in enumerate(nodes):
            label = _quoted(f"#{number} {node['decision']}", _figures(node))
            style = "bold" if node["on_best_path"] else "dashed" if node["pruned"] else "solid"
            look = f'color="{_colour(node)}", style={style}'
            lines.append(f"    n{k}_{number} [label={label}, {look}];")
            if node["parent"] is not None:
                lines.append(f"    n{k}_{node['parent']} -> n{k}_{number} [{look}];")
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def to_svg(trees: Trees) -> str:
    """Returns an outline with a node to a row, which stays readable at thousands of nodes."""
    shapes, row, width = [], 0, 0.0

    def write(x: int, text: str, colour: str, is_bold: bool) -> None:
        nonlocal row, width
        row, width = row + 1, max(width, x + (len(text) + 2) * _CHARACTER)
        weight = ' font-weight="bold"' * is_bold
        shapes.append(f'<text x="{x}" y="{row * _ROW}" fill="{colour}"{weight}>{escape(text)}</text>')

    for layer, nodes in trees.items():
        write(4, printable(layer), _OPEN, True)
        rows = {}
        for number, depth in _outline(nodes):
            node, x = nodes[number], 4 + depth * _INDENT
            write(x, f"#{number} {node['decision']}: {_figures(node)}", _colour(node), node["on_best_path"])
            rows[number] = row
            if depth:
                path = f"M{x - _INDENT + 4} {rows[node['parent']] * _ROW + 3}V{row * _ROW - 4}H{x - 3}"
                shapes.append(f'<path d="{path}" fill="none" stroke="{_PRUNED}"/>')
        row += 1
    size = f'width="{width:.0f}" height="{row * _ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])


def to_json(trees: Trees) -> str:
    return json.dumps({"format": "glasswork-search-trees", "version": 1, "trees": trees}, indent=1) + "\n"


FORMATS: dict[str, Callable[[Trees], str]] = {".dot": to_dot, ".svg": to_svg, ".json": to_json}


def _outline(nodes: Sequence[Json]) -> list[tuple[int, int]]:
    """Returns each node's number and depth, with its descendants straight after it."""
    children: list[list[int]] = [[] for _ in nodes]
    for number, node in enumerate(nodes[1:], 1):
        children[node["parent"]].append(number)
    order, pending = [], [(0, 0)][: len(nodes)]
    while pending:
        number, depth = pending.pop()
        order.append((number, depth))
        pending += [(child, depth + 1) for child in reversed(children[number])]
    return order


def _figures(node: Json) -> str:
    parts = ["failed" if node["seconds"] is None else duration(node["seconds"])]
    if node["visits"] > 1:
        parts += [f"best {duration(node['best'])}"] if node["best"] is not None else []
        parts.append(f"{node['visits']} visits")
    return ", ".join(parts + [node["pruned"]] * (node["pruned"] not in (None, "failed")))


def _colour(node: Json) -> str:
    if node["seconds"] is None:
        return _FAILED
    return _BEST if node["on_best_path"] else _PRUNED if node["pruned"] else _OPEN


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped).replace("&", "&amp;") + '"'  # Graphviz reads entities in any label.
