"""Defines the ways to grow a tree. Each is a generator that yields after every visit.

So the caller owns the budget, and a search knows nothing of kernels, clocks or workers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, zip_longest
from random import Random
from typing import Any, Generic, TypeAlias

from glasswork.tuner.tree import KEEP, T, Tree, TreeNode

Search: TypeAlias = Callable[[Tree[Any], Random], Iterator[None]]

# Both are in units of the spread of the rewards below the node at which the choice is made. Near the root,
# branches differ by whole factors and near the leaves by hundredths, and no absolute number suits both.
_EXPLORATION, _TEMPERATURE = math.sqrt(2), 0.5
_LEAST_SPREAD = 0.01
_TRIALS_IN_THE_DARK = 8  # after which the chance of a random decision falls
_LAG_OF_NO_TRUST = 1 / 3  # in reward. Below a branch this far behind, all later decisions are random.
_REPEATS_THAT_END = 200  # random draws in a row that find nothing new


@dataclass(eq=False)
class _Branch(Generic[T]):
    """Holds the points that share their first `depth` decisions with `point`, a guess at the rest."""

    parent: _Branch[T] | None
    depth: int
    point: T
    node: TreeNode[T]
    leader: _Branch[T] = field(init=False)  # the fastest here or below
    times: list[float] = field(default_factory=list)  # of the visits here and below
    labels: set[str] = field(default_factory=set)  # of the moves that were made from here
    lots: dict[str, float] = field(default_factory=dict)  # by label: the order in which moves are made
    children: list[_Branch[T]] = field(default_factory=list)  # those that may still hold something new
    is_expanded: bool = False

    def __post_init__(self) -> None:
        """Passes the time upward."""
        self.leader = self
        branch: _Branch[T] | None = self
        while branch:
            branch.times.append(self.node.seconds)
            branch.leader = min(branch.leader, self, key=lambda x: x.node.seconds)
            branch = branch.parent


def mcts(tree: Tree[T], random: Random) -> Iterator[None]:
    """Searches from the best point: unvisited children first, then a softmax over confidence bounds.

    A new child takes its later decisions from the best point below its parent, so what one branch has learned
    serves the next, but for some that are drawn at random.
    """
    root = _Branch(None, 0, tree.best.point, tree.best)
    searched: set[tuple[TreeNode[T], int]] = set()

    def expand(branch: _Branch[T]) -> None:
        moves = tree.moves(branch.depth, branch.leader.point)
        unvisited = [label for label in moves if label not in branch.labels]
        unvisited.sort(key=lambda label: branch.lots.setdefault(label, random.random()))
        if not branch.labels:
            label, point = KEEP, branch.point
        elif unvisited:
            label, point = unvisited[0], moves[unvisited[0]]
        else:
            branch.is_expanded = True
            return
        branch.labels.add(label)
        doubt = 0 if label == KEEP else _doubt(tree, root, branch)
        point, drawn = _complete(tree, point, branch.depth + 1, random, doubt)
        source = branch if label == KEEP else branch.leader
        node = tree.visit(source.node, ", ".join([label, *drawn]), point, [moves[x] for x in unvisited[1:]])
        child = _Branch(branch, branch.depth + 1, point, node)
        if (
            child.depth < len(tree.decisions)
            and node.pruned != "failed"
            and (node, child.depth) not in searched
        ):
            searched.add((node, child.depth))
            branch.children.append(child)

    while tree.decisions:
        branch = root
        while branch.is_expanded and branch.children:
            branch = _select(tree, branch, random)
        if not branch.is_expanded:
            expand(branch)
            yield
            continue
        if branch.parent is None or branch.parent.node is not branch.node:
            branch.node.pruned = branch.node.pruned or "exhausted"
        if branch.parent is None:
            return
        branch.parent.children.remove(branch)


def _doubt(tree: Tree[T], root: _Branch[T], branch: _Branch[T]) -> float:
    """Returns the chance that a later decision is drawn anew.

    It is high soon after a poor start, when the best point is hardly a better guess than chance, and in a
    branch that is far behind, which no single change would save.
    """
    early = (1 - _reward(tree, root.node.seconds)) * min(1, _TRIALS_IN_THE_DARK / len(tree.nodes))
    return max(early, min(1, (1 - _reward(tree, branch.leader.node.seconds)) / _LAG_OF_NO_TRUST))


def _select(tree: Tree[T], branch: _Branch[T], random: Random) -> _Branch[T]:
    spread = max(_LEAST_SPREAD, _spread([_reward(tree, seconds) for seconds in branch.times]))
    bounds = [
        _reward(tree, child.leader.node.seconds) / spread
        + _EXPLORATION * math.sqrt(math.log(len(branch.times)) / len(child.times))
        for child in branch.children
    ]
    highest = max(bounds)
    return random.choices(branch.children, [math.exp((x - highest) / _TEMPERATURE) for x in bounds])[0]


def _reward(tree: Tree[T], seconds: float) -> float:
    return tree.best.seconds / seconds if math.isfinite(seconds) else 0


def _spread(values: Sequence[float]) -> float:
    """Returns the standard deviation."""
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
    for width in (2**k for k in count(1)):
        level, is_whole = [tree.best, tree.root], True
        for depth in range(len(tree.decisions)):
            level = sorted(dict.fromkeys(level), key=lambda node: node.seconds)
            is_whole &= len(level) <= width
            level = level[:width]
            for parent in level[:]:
                moves = list(tree.moves(depth, parent.point).items())
                random.shuffle(moves)
                for k, move in enumerate(moves):
                    child = tree.visit(parent, *move, [later for _, later in moves[k + 1 :]])
                    level += [child] * (not child.pruned)
                    yield
        if is_whole:
            return


def at_random(tree: Tree[T], random: Random) -> Iterator[None]:
    """Takes every decision at random, and times the result."""
    repeats = 0
    while repeats < _REPEATS_THAT_END:
        known, (point, labels) = len(tree.nodes), _complete(tree, tree.root.point, 0, random, 1)
        tree.visit(tree.root, ", ".join(labels) or KEEP, point)
        repeats = 0 if len(tree.nodes) > known else repeats + 1
        yield


def descend(tree: Tree[T], random: Random) -> Iterator[None]:
    """Runs coordinate descent, which changes one decision of the best point at a time until none helps.

    The decisions take turns, a move each, so that a short search sees something of them all.
    """
    settled, made, depths = None, set[str](), list(range(len(tree.decisions)))
    while tree.best is not settled:
        settled = tree.best
        moves = _in_turns(tree, depths, random)
        moves.sort(key=lambda move: move[1] in made)  # What lost before has the least chance now.
        while moves and tree.best is settled:
            depth, label, point = moves.pop(0)
            made.add(label)
            depths.remove(depth)
            depths.append(depth)
            tree.visit(settled, label, point, [later for *_, later in moves])
            yield


def _in_turns(tree: Tree[T], depths: Sequence[int], random: Random) -> list[tuple[int, str, T]]:
    """Returns all the moves from the best point, each with its decision's depth."""
    each = [[(depth, *move) for move in tree.moves(depth, tree.best.point).items()] for depth in depths]
    return [
        x for turn in zip_longest(*(random.sample(moves, len(moves)) for moves in each)) for x in turn if x
    ]


SEARCHES: dict[str, Search] = {"mcts": mcts, "beam": beam, "random": at_random}

# These parts of the budget go to leaving a poor start, to the first descent, and to all but the last descent.
_GETTING_AWAY, _FIRST_DESCENT, _SEARCH_ENDS = 0.4, 0.4, 0.8


def explore(
    tree: Tree[T], search: Search, random: Random, spent: Callable[[], float], *, starts_well: bool = False
) -> Iterator[None]:
    """Runs a search, and then coordinate descent. `spent` says what part of the budget is gone.

    What beats a good point mostly differs from it in one decision, so a descent also runs as soon as there
    is such a point: at once, or when the search has got away from a poor start.
    """
    steps, away = search(tree, random), 0 if starts_well else _GETTING_AWAY
    opening = (steps, away), (descend(tree, random), away + _FIRST_DESCENT)
    for phase, until in (*opening, (steps, _SEARCH_ENDS), (descend(tree, random), 1), (steps, 1)):
        while spent() < until and next(phase, True) is None:
            yield
