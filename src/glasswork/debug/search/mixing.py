"""Mixes two sets of choices: some are made as in a bad build, and all the others as in a good one.

Which choices there are depends on those made before: a value that a rule no longer removes may be inlined or
not. So a mixture is not a merge of two files. It is a gate that knows which side to ask, and what that gate
records is the mixture's tactics file, complete and with nothing stale in it.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from glasswork.compiler.pipeline import switch_names
from glasswork.ir.choices import Choices, Forms, Json, Layers, Question, Space
from glasswork.ir.graph import owner_of
from glasswork.passes.algorithms import ALGORITHM
from glasswork.passes.precision import PRECISION
from glasswork.passes.storage import WEIGHTS
from glasswork.schedule.chunking import CHUNKS
from glasswork.schedule.layout import LAYOUT
from glasswork.schedule.scheduler import TACTIC

T = TypeVar("T")

_EXACT = {WEIGHTS: "float32", PRECISION: "float32"}
_OFF = dict.fromkeys(switch_names(), False) | _EXACT | {ALGORITHM: "direct", CHUNKS: 1}


class ChoiceSite(NamedTuple):
    """Locates a choice as a tactics file does, where the layer's name may have a role after it."""

    layer: str
    name: str


@dataclass(frozen=True)
class Departure:
    """Describes a choice that the bad side makes differently from the good one."""

    layer: str  # the user's own
    key: str  # under which it stands in a tactics file: the layer's name, or that with a role
    name: str
    good: Json
    bad: Json

    @property
    def site(self) -> ChoiceSite:
        return ChoiceSite(self.key, self.name)


class GoodSide(NamedTuple):
    title: str
    gate: Callable[[Forms], Choices]  # It takes the forms of the weights that are held.


def from_file(title: str, layers: Layers) -> GoodSide:
    return GoodSide(title, lambda held: Choices(layers, defaults=_EXACT, held=held))


class _Plain(Choices):
    """Chooses row-major layouts and bare loops, with no vectors, tiles or packing."""

    def resolve(self, layer: str, name: str, space: Space[T], question: Question | None = None) -> T:
        if name not in (TACTIC, LAYOUT):
            return super().resolve(layer, name, space, question)
        # Any value tells how many stages or axes there are. The default one may be what crashes.
        some = space.encode(space.sample(random.Random(0)))
        return space.decode(sorted(some) if name == LAYOUT else {"stages": [{} for _ in some["stages"]]})


DEFAULTS = from_file("the default choices", {})
ALL_OFF = GoodSide("rules, fusions and algorithms off", lambda held: Choices(defaults=_OFF, held=held))
PLAIN = GoodSide("all of those off, and plain tactics", lambda held: _Plain(defaults=_OFF, held=held))


@dataclass(frozen=True)
class Mixture:
    """Names the choices to take from the bad side, or with `is_inverted` those not to take."""

    layers: frozenset[str] = frozenset()
    sites: frozenset[ChoiceSite] = frozenset()
    is_inverted: bool = False

    @staticmethod
    def all_but(sites: Collection[ChoiceSite]) -> Mixture:
        return Mixture(sites=frozenset(sites), is_inverted=True)

    def takes(self, layer: str, site: ChoiceSite) -> bool:
        return (layer in self.layers or site in self.sites) != self.is_inverted


class Mixer(Choices):
    """Takes each choice from one of two gates, and calls `note` with a departure before it acts."""

    def __init__(
        self,
        good: Choices,
        bad: Choices,
        mixture: Mixture,
        layers: Container[str],
        note: Callable[[Departure], None],
    ) -> None:
        super().__init__(disabled=bad.disabled, held=bad.held)
        self._good, self._bad = good, bad
        self._mixture, self._layers, self._note = mixture, layers, note

    def resolve(self, layer: str, name: str, space: Space[T], question: Question | None = None) -> T:
        self.asked.add((layer, name))
        good, owner = self._good.resolve(layer, name, space, question), owner_of(layer, self._layers)
        if name in self.disabled or not self._mixture.takes(owner, ChoiceSite(layer, name)):
            return good
        try:
            bad = self._bad.resolve(layer, name, space, question)
        except Exception:  # Working out a default tactic may be the very thing that fails.
            self._note(Departure(owner, layer, name, space.encode(good), None))
            raise
        if space.encode(bad) != space.encode(good):
            self._note(Departure(owner, layer, name, space.encode(good), space.encode(bad)))
        return bad

    def stale(self, layers: Container[str] | None = None) -> list[str]:
        """Returns the stale choices of the side that the mixture starts from."""
        side = self._bad if self._mixture.is_inverted else self._good
        side.asked |= self.asked  # It never hears of the choices that are disabled.
        return side.stale(layers)
