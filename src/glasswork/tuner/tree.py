"""Defines the tree that every search grows, which is all that it knows about what it is searching.

A space is a fixed sequence of decisions, each of which edits a point. A node is one piece of code, however
many points lead to it, and hangs below the node from which it was first reached.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from glasswork.ir.choices import Json

T = TypeVar("T")

KEEP = "keep"


class Decision(NamedTuple, Generic[T]):
    name: str
    options: Callable[[T], dict[str, T]]  # for a point, the others that it could become, by label
    kind: str = ""  # shared with the like decisions of other stages and kernels


class Verdict(NamedTuple):
    seconds: float  # infinite if the point failed
    identity: Hashable  # equal for points that are the same code


Judge: TypeAlias = Callable[[T], Verdict]  # It must remember, so that asking twice costs nothing.


@dataclass(eq=False)
class TreeNode(Generic[T]):
    number: int  # in the order of the first visits
    parent: TreeNode[T] | None
    label: str
    point: T
    verdict: Verdict
    leader: TreeNode[T] = field(init=False)  # the fastest node here or below
    visits: int = 0  # to this node and those below it
    children: list[TreeNode[T]] = field(default_factory=list)
    pruned: str | None = None  # why nothing more is to be found below

    def __post_init__(self) -> None:
        self.leader = self

    @property
    def best(self) -> float:
        return self.leader.seconds

    @property
    def seconds(self) -> float:
        return self.verdict.seconds

    def lineage(self) -> Iterator[TreeNode[T]]:
        node: TreeNode[T] | None = self
        while node:
            yield node
            node = node.parent


class Tree(Generic[T]):
    def __init__(
        self,
        start: T,
        decisions: Sequence[Decision[T]],
        judge: Judge[T],
        expect: Callable[[Sequence[T]], None] = lambda _: None,
    ) -> None:
        """`expect` is told, before each visit, which points may come after it."""
        self.decisions, self._judge, self._expect = decisions, judge, expect
        self.root = TreeNode(0, None, "start", start, judge(start), visits=1)
        self.nodes = [self.root]
        self._by_code = {self.root.verdict.identity: self.root}

    @property
    def best(self) -> TreeNode[T]:
        return self.root.leader

    def moves(self, depth: int, point: T) -> dict[str, T]:
        """Returns what the decision at this depth can make of a point, other than leave it as it is."""
        name, options, _ = self.decisions[depth]
        return {f"{name} {label}": other for label, other in options(point).items() if other != point}

    def visit(self, parent: TreeNode[T], label: str, point: T, coming: Sequence[T] = ()) -> TreeNode[T]:
        """Returns the node of a point's code. New code is timed, and becomes a child of `parent`."""
        self._expect(coming)
        verdict = self._judge(point)
        if verdict.identity in self._by_code:
            return self._by_code[verdict.identity]
        node = self._by_code[verdict.identity] = TreeNode(len(self.nodes), parent, label, point, verdict)
        if math.isinf(node.seconds) and math.isfinite(parent.seconds):
            node.pruned = "failed"  # Below a start that fails, though, lies the only hope.
        self.nodes.append(node)
        parent.children.append(node)
        for each in node.lineage():
            each.visits += 1
            if node.seconds < each.best:
                each.leader = node
        return node

    def to_json(self) -> list[Json]:
        """Returns the nodes in the order of their first visits. A time of null is a failure."""
        on_best_path = set(self.best.lineage())
        return [
            {
                "parent": node.parent and node.parent.number,
                "decision": node.label,
                "seconds": node.seconds if math.isfinite(node.seconds) else None,
                "best": node.best if math.isfinite(node.best) else None,
                "visits": node.visits,
                "pruned": node.pruned,
                "on_best_path": node in on_best_path,
            }
            for node in self.nodes
        ]
