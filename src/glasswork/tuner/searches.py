"""Ways to grow a tree. Each is a generator that yields after every visit, and ends when it has nothing left.

So the caller owns the budget, and a search knows nothing of kernels, clocks or workers.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from random import Random
from typing import Any, TypeAlias

from glasswork.tuner.tree import KEEP, Node, T, Tree

Search: TypeAlias = Callable[[Tree[Any], Random], Iterator[None]]

# Both are in units of the spread of the rewards below the node at which the choice is made. Near the root,
# branches differ by whole factors and near the leaves by hundredths, and no absolute number suits both.
_EXPLORATION, _TEMPERATURE = math.sqrt(2), 0.5
_LEAST_SPREAD = 0.01
_REPEATS_THAT_END = 200  # random draws in a row that find nothing new


def mcts(tree: Tree[T], random: Random) -> Iterator[None]:
    """Unvisited children first, then a softmax over upper confidence bounds.

    A new child takes its later decisions from the best point below its parent, so what one branch has learned
    serves the next. The worse the start has proved, the more of them are drawn at random instead.
    """
    visited: defaultdict[Node[T], set[str]] = defaultdict(set)
    expanded: set[Node[T]] = set()

    def expand(node: Node[T]) -> None:
        moves = tree.moves(node.depth, node.leader.point).items()
        if not visited[node]:
            label, point = KEEP, node.point
        elif unvisited := [move for move in moves if move[0] not in visited[node]]:
            label, point = random.choice(unvisited)
        else:
            expanded.add(node)
            return
        visited[node].add(label)
        doubt = 0 if label == KEEP else 1 - _reward(tree, tree.root.seconds)
        point, drawn = _complete(tree, point, node.depth + 1, random, doubt)
        tree.visit(node, ", ".join([label, *drawn]), point)

    def select(node: Node[T], children: list[Node[T]]) -> Node[T]:
        spread = max(_LEAST_SPREAD, _spread([_reward(tree, seconds) for seconds in node.times]))
        bounds = [
            _reward(tree, child.best) / spread
            + _EXPLORATION * math.sqrt(math.log(node.visits) / child.visits)
            for child in children
        ]
        highest = max(bounds)
        return random.choices(children, [math.exp((bound - highest) / _TEMPERATURE) for bound in bounds])[0]

    while tree.decisions and not tree.root.pruned:
        node = tree.root
        while node in expanded and (children := [x for x in node.children if not x.pruned]):
            node = select(node, children)
        if node in expanded:
            node.pruned = "exhausted"
        else:
            expand(node)
            yield


def _reward(tree: Tree[T], seconds: float) -> float:
    return tree.best.seconds / seconds if math.isfinite(seconds) else 0


def _spread(values: Sequence[float]) -> float:
    """The standard deviation."""
    mean = sum(values) / len(values)
    return math.sqrt(sum((x - mean) ** 2 for x in values) / len(values))


def _complete(tree: Tree[T], point: T, depth: int, random: Random, chance: float) -> tuple[T, list[str]]:
    """Draws each decision from this depth on anew, with some chance. Also returns the labels of changes."""
    labels = []
    for later in range(depth, len(tree.decisions)):
        if random.random() < chance:
            label, point = random.choice([(KEEP, point), *tree.moves(later, point).items()])
            labels += [label] * (label != KEEP)
    return point, labels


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
        known, (point, labels) = len(tree.identities), _complete(tree, tree.root.point, 0, random, 1)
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
