"""Describes the sizes that a plan serves, and finds sizes in a range that no plan serves yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypeAlias

from glasswork.ir.guards import Guard
from glasswork.ir.index import Dim, Var, bounds, evaluate, stride, substitute, symbol, variables

UNBOUNDED = 2**63 - 1  # as the high end of a range: any size that an array can have


class Range(NamedTuple):
    """Holds a range of sizes that includes both its ends."""

    low: int
    high: int

    def __str__(self) -> str:
        if self.low == self.high:
            return str(self.low)
        return f"{self.low}..{'' if self.high == UNBOUNDED else self.high}"

    def dim(self, name: str) -> Dim:
        if self.low == self.high:
            return self.low
        return symbol(name, self.low, None if self.high == UNBOUNDED else self.high)


Sizes: TypeAlias = Mapping[str, int]  # of each symbol
Box: TypeAlias = Mapping[str, Range]


@dataclass(frozen=True)
class Domain:
    """Holds the sizes in a box for which all the guards hold. A guard may rely on those before it."""

    box: Box
    guards: tuple[Guard, ...] = ()

    def contains(self, sizes: Sizes) -> bool:
        return (
            sizes.keys() == self.box.keys()  # They differ with the rank of an input that declares none.
            and all(low <= sizes[name] <= high for name, (low, high) in self.box.items())
            and all(guard.holds(sizes) for guard in self.guards)
        )


def point(sizes: Sizes) -> Box:
    return {name: Range(size, size) for name, size in sizes.items()}


def is_point(box: Box) -> bool:
    return all(low == high for low, high in box.values())


def largest(box: Box) -> Sizes:
    return {name: high for name, (_, high) in box.items()}


def middle(domain: Domain, served: Sizes) -> Sizes:
    """Returns sizes in the middle of the domain's ranges, or else `served`, which are in it."""
    sizes = {
        n: served[n] if high == UNBOUNDED else (low + high + 1) // 2 for n, (low, high) in domain.box.items()
    }
    return sizes if domain.contains(sizes) else served


def dims(box: Box) -> dict[str, Dim]:
    """Returns a number for each range of one size, and a symbol for each of the others."""
    return {name: extent.dim(name) for name, extent in box.items()}


def split_zeros(box: Box) -> list[Box]:
    """Splits the box so that a range which holds 0 holds nothing else, since symbols are never 0."""
    parts = [[Range(1, r.high), Range(0, 0)] if r.low == 0 < r.high else [r] for r in box.values()]
    return [dict(zip(box, ranges, strict=True)) for ranges in product(*parts)]


def uncovered(box: Box, domains: Sequence[Domain]) -> Iterator[Sizes]:
    """Yields sizes in `box`, large ones first, that are in none of `domains`, which all have this box.

    After each, the caller appends a domain that contains it. What a domain leaves of a region is one smaller
    region for each of its guards: the sizes that pass the guards before it, and fail that one.
    """
    pending: list[tuple[Guard, ...]] = [()]
    while pending:
        region = pending.pop()
        if (sizes := _solve(box, region)) is None:
            continue
        if not any(domain.contains(sizes) for domain in domains):
            yield sizes
        guards = next(domain.guards for domain in domains if domain.contains(sizes))
        guards = tuple(guard for guard in guards if guard not in region)
        pending += [(*region, *guards[:k], _negation(guard)) for k, guard in enumerate(guards)]


def _negation(guard: Guard) -> Guard:
    if guard.relation == ">=":
        return Guard(-guard.dim - 1, ">=")
    return Guard(guard.dim, "!=" if guard.relation == "==" else "==")


def _solve(box: Box, guards: Sequence[Guard]) -> Sizes | None:
    """Returns sizes that pass all the guards, if there are any."""
    # An equation holds on too thin a part of the box to be searched for, so it is solved for one symbol.
    for guard in guards:
        for var in sorted(variables(guard.dim), key=lambda var: var.name) if guard.relation == "==" else ():
            if isinstance(step := stride(guard.dim, var), int) and abs(step) == 1:
                return _solve_given(box, guards, var, var.expr - guard.dim * step)
    sizes = dict(largest(box))
    for related in _related(guards):
        if (found := _search(box, related)) is None:
            return None
        sizes |= {var.name: found[var.name] for guard in related for var in variables(guard.dim)}
    return sizes


def _solve_given(box: Box, guards: Sequence[Guard], var: Var, value: Dim) -> Sizes | None:
    low, high = box[var.name]
    in_range = Guard(value - low, ">="), Guard(high - value, ">=")
    try:
        sizes = _solve(
            box, [*in_range, *(Guard(substitute(g.dim, {var: value}), g.relation) for g in guards)]
        )
    except ZeroDivisionError:  # A guard before the one that divides rules this value out.
        return None
    return None if sizes is None else {**sizes, var.name: evaluate(value, sizes)}


def _related(guards: Sequence[Guard]) -> list[list[Guard]]:
    """Returns the guards, in order, in groups that have no symbol in common."""
    families: list[frozenset[Var]] = []
    for own in (variables(guard.dim) for guard in guards):
        families = [*(f for f in families if not f & own), own.union(*(f for f in families if f & own))]
    return [[guard for guard in guards if variables(guard.dim) <= family] for family in families]


def _search(box: Box, guards: Sequence[Guard]) -> Sizes | None:
    """Halves the box only where a guard's bounds leave it undecided, which for most takes a few steps."""
    pending = [box]
    while pending:
        part = pending.pop()
        name = _verdict(guards, part)
        if name is True:
            return largest(part)
        if name is not False:
            low, high = part[name]
            middle = (low + high) // 2
            pending += [{**part, name: Range(low, middle)}, {**part, name: Range(middle + 1, high)}]
    return None


def _verdict(guards: Sequence[Guard], box: Box) -> bool | str:
    """Returns whether the guards hold all over the box or nowhere, or else a symbol to halve."""
    undecided = None
    for guard in guards:
        ranges = frozenset((var, box[var.name]) for var in variables(guard.dim))
        holds = _holds_throughout(guard, ranges)
        if holds is False:
            return False
        if holds is None and undecided is None:
            undecided = max((high - low, var.name) for var, (low, high) in ranges)[1]
    return True if undecided is None else undecided


@lru_cache(maxsize=1 << 14)
def _holds_throughout(guard: Guard, ranges: frozenset[tuple[Var, Range]]) -> bool | None:
    try:
        low, high = bounds(substitute(guard.dim, {var: extent.dim(var.name) for var, extent in ranges}))
    except ZeroDivisionError:  # A guard before this one rules these sizes out.
        return False
    if guard.relation == ">=":
        return True if low >= 0 else False if high < 0 else None
    is_zero = True if low == high == 0 else False if low > 0 or high < 0 else None
    return None if is_zero is None else is_zero == (guard.relation == "==")
