"""Collects statements in order, and hands out fresh names for what they bind."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import TypeAlias

from glasswork.ir.index import Dim, Var, bounds
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op
from glasswork.ir.types import Type
from glasswork.kernel.loops import Carried, Let, Loop, Statement, When

Values: TypeAlias = "Sequence[Node]"


class LoopBuilder:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.bindings: dict[Var, tuple[Dim, ...]] = {}  # what `let` has bound, in order
        self._numbers = count()

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)

    def name(self, stem: str) -> str:
        # The dot keeps it apart from any symbol of the model's.
        return f"{stem}.{next(self._numbers)}"

    def value(self, stem: str, type: Type) -> Node:
        return make(Op.VALUE, name=self.name(stem), type=type)

    def let(self, stem: str, least_of: Sequence[Dim], first: int, last: Dim) -> Dim:
        """Binds a variable to the least of some indices, which is known to lie from `first` to `last`."""
        if all(isinstance(dim, int) for dim in least_of):
            return min(int(bounds(dim)[0]) for dim in least_of)
        var = Var(self.name(stem), first, last)
        self.bindings[var] = tuple(least_of)
        self.add(Let(var, tuple(least_of)))
        return var.expr

    @contextmanager
    def when(self, positive: Sequence[Dim]) -> Iterator[None]:
        """Makes the statements added in the block run only if all the indices are above zero."""
        doubtful = tuple(index for index in dict.fromkeys(positive) if bounds(index)[0] <= 0)
        outer, self.statements = self.statements, []
        yield
        if all(bounds(index)[1] > 0 for index in doubtful):
            outer += [When(doubtful, tuple(self.statements))] if doubtful else self.statements
        self.statements = outer

    def loop(self, stem: str, trips: Dim, values: Values, body: Callable[[Dim, Values], Values]) -> Values:
        """Repeats `body(iteration, values)`, which returns the next values. Returns the last ones."""
        if bounds(trips)[1] <= 0:
            return values
        if trips == 1:
            return body(0, values)
        var = Var(self.name(stem), 0, trips - 1)
        inside = [self.value("acc", value.type) for value in values]
        outer, self.statements = self.statements, []
        following = body(var.expr, inside)
        carried = tuple(map(Carried, inside, values, following))
        outer.append(Loop(var, trips, tuple(self.statements), carried))
        self.statements = outer
        return inside
