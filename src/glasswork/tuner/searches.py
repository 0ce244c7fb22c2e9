"""Ways to grow a tree. Each is a generator that yields after every visit, and ends when it has nothing left.

So the caller owns the budget, and a search knows nothing of kernels, clocks or workers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from typing import Any, TypeAlias

from glasswork.tuner.tree import KEEP, Node, T, Tree

Search: TypeAlias = Callable[[Tree[Any], Random], Iterator[None]]

# A node's reward is the best time of all over the best below it. Nodes worth telling apart differ by a few
# hundredths in that, so the textbook's sqrt 2 and 0.5 would choose among them almost evenly.
EXPLORATION = 0.1
TEMPERATURE = 0.02

_REPEATS_THAT_END = 200  # random draws in a row that find nothing new


def mcts(
    tree: Tree[T], random: Random, exploration: float = EXPLORATION, temperature: float = TEMPERATURE
) -> Iterator[None]:
    """Unvisited children first, then a softmax over upper confidence bounds."""
    unvisited: dict[Node[T], list[tuple[str, T]]] = {}

    def moves_left(node: Node[T]) -> list[tuple[str, T]]:
        if node not in unvisited:
            moves = list(tree.moves(node.depth, node.point).items())
            unvisited[node] = [*random.sample(moves, len(moves)), (KEEP, node.point)]
        return unvisited[node]

    def select(node: Node[T], children: list[Node[T]]) -> Node[T]:
        bounds = [
            (tree.best.seconds / child.best if math.isfinite(child.best) else 0)
            + exploration * math.sqrt(math.log(node.visits) / child.visits)
            for child in children
        ]
        highest = max(bounds)
        return random.choices(children, [math.exp((bound - highest) / temperature) for bound in bounds])[0]

    while tree.decisions and not tree.root.pruned:
        node = tree.root
        while not moves_left(node) and (children := [x for x in node.children if not x.pruned]):
            node = select(node, children)
        if moves_left(node):
            tree.visit(node, *moves_left(node).pop())
            yield
        else:
            node.pruned = "exhausted"


def beam(tree: Tree[T], random: Random) -> Iterator[None]:
    """Takes the decisions in turn for the fastest few nodes, and starts again with twice as many."""
    expanded: dict[Node[T], list[Node[T]]] = {}
    for width in (2**k for k in count(1)):
        level, is_whole = [tree.root], True
        for depth in range(len(tree.decisions)):
            is_whole &= len(level) <= width
            parents, level = sorted(level, key=lambda node: node.seconds)[:width], []
            for parent in parents:
                if parent not in expanded:
                    moves = list(tree.moves(depth, parent.point).items())
                    expanded[parent] = []
                    for move in [(KEEP, parent.point), *random.sample(moves, len(moves))]:
                        expanded[parent].append(tree.visit(parent, *move))
                        yield
                level += [child for child in expanded[parent] if not child.pruned]
        if is_whole:
            return


def at_random(tree: Tree[T], random: Random) -> Iterator[None]:
    """Takes every decision at random, and times the result."""
    repeats = 0
    while repeats < _REPEATS_THAT_END:
        point, labels, known = tree.root.point, [], len(tree.identities)
        for depth in range(len(tree.decisions)):
            label, point = random.choice([(KEEP, point), *tree.moves(depth, point).items()])
            labels += [label] * (label != KEEP)
        tree.visit(tree.root, ", ".join(labels) or KEEP, point, len(tree.decisions))
        repeats = 0 if len(tree.identities) > known else repeats + 1
        yield


def descend(tree: Tree[T], random: Random) -> Iterator[None]:
    """Coordinate descent: changes one decision of the best point at a time, until none helps."""
    depths, settled = range(len(tree.decisions)), None
    while tree.best is not settled:
        settled = tree.best
        for depth in reversed(depths):  # The tree has seen least of the last ones.
            centre = tree.best
            moves = list(tree.moves(depth, centre.point).items())
            for move in random.sample(moves, len(moves)):
                tree.visit(centre, *move, len(depths))
                yield


SEARCHES: dict[str, Search] = {"mcts": mcts, "beam": beam, "random": at_random}

_SHARE_FOR_DESCENT = 0.25


def explore(tree: Tree[T], search: Search, random: Random, spent: Callable[[], float]) -> Iterator[None]:
    """A search, finished by coordinate descent. `spent` says what part of the budget is gone."""
    steps = search(tree, random)
    for phase, until in ((steps, 1 - _SHARE_FOR_DESCENT), (descend(tree, random), 1), (steps, 1)):
        while spent() < until and next(phase, True) is None:
            yield
