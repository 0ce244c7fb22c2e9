"""The sizes that a plan serves, and the search for sizes in a range that no plan serves yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypeAlias

from glasswork.ir.guards import Guard
from glasswork.ir.index import Dim, Var, bounds, substitute, symbol, variables

UNBOUNDED = 2**63 - 1  # as the high end of a range: any size that an array can have


class Range(NamedTuple):
    """Both ends are part of it."""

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
    """The sizes within a box for which all the guards hold. A guard may rely on those before it."""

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


def dims(box: Box) -> dict[str, Dim]:
    """A number for each range of one size, and a symbol for each of the others."""
    return {name: extent.dim(name) for name, extent in box.items()}


def split_zeros(box: Box) -> list[Box]:
    """Boxes that make up `box`, and in which a range that holds 0 holds nothing else: symbols are never 0."""
    parts = [[Range(1, r.high), Range(0, 0)] if r.low == 0 < r.high else [r] for r in box.values()]
    return [dict(zip(box, ranges, strict=True)) for ranges in product(*parts)]


def uncovered(box: Box, domains: Sequence[Domain]) -> Iterator[Sizes]:
    """Sizes in `box`, large ones first, that are in none of `domains`, each of which has this same box.

    After each, the caller appends a domain that contains it. The box is halved only where a guard's bounds
    leave it undecided, so most guards take a few steps however wide the ranges are.
    """
    pending = [box]
    while pending:
        part = pending.pop()
        verdicts = [_verdict(domain.guards, part) for domain in domains]
        if True in verdicts:
            continue
        name = next((verdict for verdict in verdicts if isinstance(verdict, str)), None)
        if name is None:
            yield largest(part)
            pending.append(part)
        else:
            low, high = part[name]
            middle = (low + high) // 2
            pending += [{**part, name: Range(low, middle)}, {**part, name: Range(middle + 1, high)}]


def _verdict(guards: Sequence[Guard], box: Box) -> bool | str:
    """Whether the guards hold all over the box or nowhere in it, or else a symbol whose range to halve."""
    for guard in guards:
        ranges = frozenset((var, box[var.name]) for var in variables(guard.dim))
        holds = _holds_throughout(guard, ranges)
        if holds is None:
            return max((high - low, var.name) for var, (low, high) in ranges)[1]
        if not holds:
            return False
    return True


@lru_cache(maxsize=1 << 14)
def _holds_throughout(guard: Guard, ranges: frozenset[tuple[Var, Range]]) -> bool | None:
    low, high = bounds(substitute(guard.dim, {var: extent.dim(var.name) for var, extent in ranges}))
    if guard.relation == ">=":
        return True if low >= 0 else False if high < 0 else None
    is_zero = True if low == high == 0 else False if low > 0 or high < 0 else None
    return None if is_zero is None else is_zero == (guard.relation == "==")
