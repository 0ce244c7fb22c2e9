"""Picks the layers to round further, for the most time saved within an error.

Times add up, and errors add roughly in quadrature, so this is a knapsack in which a layer costs the square of
its error. The tree search packs it. Since the sum is only rough, each packing is then measured, and the size
of the knapsack is corrected by the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from random import Random
from typing import NamedTuple, TypeAlias

from glasswork.tuner.search.searches import Search
from glasswork.tuner.tree import Decision, Tree, Verdict

_VISITS = 400  # of one tree. They take under a millisecond each, and more seldom find anything.
_ROUNDS = 8  # of packing and measuring
_LEAP = 4  # by which the room grows while the metric sees nothing
_AIM = 0.96  # of the room that seems to be there, so that the next packing lands just inside the limit


class Offer(NamedTuple):
    """Describes one way to round a group of layers further than the base setting does."""

    group: int
    setting: str
    saving: float  # in seconds
    cost: float  # the square of the error that it adds


Basket: TypeAlias = frozenset[Offer]  # at most one for each group


def saving_of(basket: Basket) -> float:
    return math.fsum(x.saving for x in basket)


def cost_of(basket: Basket) -> float:
    return math.fsum(x.cost for x in basket)


class Knapsack:
    """Packs offers into an error budget. `seconds` is the model's time with no offer taken."""

    def __init__(self, offers: Sequence[Offer], seconds: float, search: Search, random: Random) -> None:
        self._ranked = sorted((x for x in offers if math.isfinite(x.cost)), key=lambda x: x.cost / x.saving)
        self._seconds, self._search, self._random = seconds, search, random

    def pack(self, room: float) -> Basket:
        """Starts from the greedy order. A decision takes or leaves one offer, and the others adapt to it."""
        decisions = [
            Decision(f"{x.group} {x.setting}", partial(self._toggled, x, room)) for x in self._ranked
        ]
        tree = Tree(self._filled({}, room), decisions, lambda x: Verdict(self._time(x), x))
        for _ in islice(self._search(tree, self._random), _VISITS):
            pass
        return tree.best.point

    def packings(
        self, limit: float, base: float, measure: Callable[[Basket], float]
    ) -> Iterator[tuple[Basket, bool]]:
        """Yields ever closer packings, and whether each is within the limit. The empty one gives `base`."""
        spare = limit * limit - base * base
        room, fits, fails, seen = spare, 0.0, math.inf, {Basket()}
        for _ in range(_ROUNDS):
            basket = self.pack(room)
            if basket in seen:
                return
            seen.add(basket)
            error, cost = measure(basket), cost_of(basket)
            yield basket, error <= limit
            fits, fails = (max(fits, cost), fails) if error <= limit else (fits, min(fails, cost))
            added = error * error - base * base
            room = _AIM * cost * spare / added if added > 0 else _LEAP * cost
            if math.isfinite(fails) and not fits < room < fails:  # The error is far from that sum.
                room = (fits + fails) / 2

    def _time(self, basket: Basket) -> float:
        return max(self._seconds - saving_of(basket), self._seconds / 100)

    def _toggled(self, offer: Offer, room: float, basket: Basket) -> dict[str, Basket]:
        others = {x.group: x for x in self._ranked if x in basket and x.group != offer.group}
        if offer in basket:
            return {"left": self._filled(others, room, offer)}
        if offer.cost > room:
            return {}
        while others and sum(x.cost for x in others.values()) + offer.cost > room:
            others.popitem()  # the worst bargain
        return {"taken": self._filled(others | {offer.group: offer}, room)}

    def _filled(self, taken: dict[int, Offer], room: float, barred: Offer | None = None) -> Basket:
        """Adds each offer that still fits, the best bargains first."""
        spent = sum(x.cost for x in taken.values())
        for offer in self._ranked:
            held = taken.get(offer.group, offer._replace(saving=0.0, cost=0.0))
            if offer != barred and offer.saving > held.saving and spent + offer.cost - held.cost <= room:
                spent += offer.cost - held.cost
                taken[offer.group] = offer
        return frozenset(taken.values())
