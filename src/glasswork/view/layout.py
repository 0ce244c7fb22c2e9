"""Places the boxes of an acyclic graph in rows, from the top down, and routes its edges between them.

No two boxes overlap, every edge points down, and unconnected parts stand side by side.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple, TypeAlias

Edge: TypeAlias = tuple[int, int]
Point: TypeAlias = tuple[int, int]

WIDTH = 208  # of every box, in pixels
_GAP, _ROW_GAP, _LANE = 28, 30, 14
# An edge bends at each row that it passes, and a bend costs as much to place as a box. Past this many
# edges to a box, the graph is a tangle in any case, and its edges run straight.
_MOST_EDGES_PER_BOX = 3


class Geometry(NamedTuple):
    corners: dict[int, Point]  # the top left of each box
    routes: dict[Edge, list[Point]]  # pairs of points: where the edge enters and leaves each row it passes
    width: int
    height: int


class _Part(NamedTuple):
    """Holds a connected part, whose bends are numbered after the boxes."""

    rows: list[list[tuple[float, int]]]  # each from the left: a place in units of one box, and a number
    edges: list[Edge]


def lay_out(heights: Mapping[int, int], edges: Iterable[Edge]) -> Geometry:
    links = list(dict.fromkeys(edges))
    trunks = _trunks(links)
    boxes = list(dict.fromkeys([*(end for link in links for end in link), *heights]))
    corners: dict[int, Point] = {}
    routes: dict[Edge, list[Point]] = {link: [] for link in links}
    left = bottom = 0
    for part in _parts(boxes, [link for link in links if link not in trunks]):
        bends: dict[int, list[Point]] = {}
        top, right = 0, left
        for row in part.rows:
            tallest = max((heights[boxes[k]] for _, k in row if k < len(boxes)), default=0)
            free = left
            for place, k in row:
                width, gap = (WIDTH, _GAP) if k < len(boxes) else (0, _LANE)
                x = max(free, left + round(place * (WIDTH + _GAP) + (WIDTH - width) / 2))
                if k < len(boxes):
                    corners[boxes[k]] = x, top
                else:
                    bends[k] = [(x, top), (x, top + tallest)]
                free, right = x + width + gap, max(right, x + width)
            bottom, top = max(bottom, top + tallest), top + tallest + _ROW_GAP
        for first, *between, last in _chains(part.edges, len(boxes)):
            routes[boxes[first], boxes[last]] = [point for k in between for point in bends[k]]
        left = right + 2 * _GAP
    for (source, target), trunk in trunks.items():
        routes[source, target] = [(x, y) for x, y in routes[trunk] if y < corners[target][1]]
    return Geometry(corners, routes, max(0, left - 2 * _GAP), bottom)


def _trunks(links: Sequence[Edge]) -> dict[Edge, Edge]:
    """Returns the edges that follow a longer one from the same source, and branch off it.

    An attention mask goes to every layer, and a lane for each would push the layers into a staircase. Only
    shortcuts are bundled, since the order of the rows does not rest on them.
    """
    sources: dict[int, list[int]] = defaultdict(list)
    for source, target in links:
        sources[target].append(source)
    ancestors: dict[int, set[int]] = {}
    shortcuts: dict[int, list[int]] = defaultdict(list)
    for box in TopologicalSorter(sources).static_order():
        further = {k for source in sources[box] for k in ancestors[source]}
        ancestors[box] = further.union(sources[box])
        for source in further.intersection(sources[box]):
            shortcuts[source].append(box)
    return {
        (source, target): (source, last)
        for source, (*others, last) in shortcuts.items()
        for target in others
        if target in ancestors[last]
    }


def _parts(boxes: Sequence[int], links: Sequence[Edge]) -> list[_Part]:
    """Returns the connected parts, the largest first, and last a column of the boxes with no edges."""
    from fast_sugiyama import from_edges  # It comes with the extra 'view', which a timeline does not need.

    numbers = {box: k for k, box in enumerate(boxes)}
    edges = [(numbers[source], numbers[target]) for source, target in links]
    linked = len({end for edge in edges for end in edge})
    has_bends = len(edges) <= _MOST_EDGES_PER_BOX * len(boxes)
    found = from_edges(edges, vertex_spacing=1, dummy_vertices=has_bends, dummy_size=0.01) if edges else []
    parts = []
    for positions, _, _, pieces in found:

        def number(name: int | str) -> int:
            return int(name) if int(name) < linked else int(name) + len(boxes)

        rows = defaultdict(list)
        for name, (x, y) in positions:
            rows[round(-y, 3)].append((float(x), number(name)))
        joints = [(number(source), number(target)) for source, target in pieces or ()]
        parts.append(_Part([sorted(rows[y]) for y in sorted(rows)], joints))
    parts.sort(key=lambda part: -len(part.rows))
    if linked < len(boxes):
        parts.append(_Part([[(0.0, k)] for k in range(linked, len(boxes))], []))
    return parts


def _chains(pieces: Sequence[Edge], boxes: int) -> list[list[int]]:
    """Returns each edge as a path from its source through its bends to its target."""
    following = {source: target for source, target in pieces if source >= boxes}
    chains = [[source, target] for source, target in pieces if source < boxes]
    for chain in chains:
        while chain[-1] >= boxes:
            chain.append(following[chain[-1]])
    return chains
