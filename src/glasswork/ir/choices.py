"""The gate that every optional decision goes through.

A choice belongs to a layer and has a name. The gate takes its value from the forced choices, else from an
option that is given for that name, else at random if it has a seed, else from the tuned answers, else from
the default, and records it. A forced value that does not apply is *stale*: it is passed over, and the gate
keeps the reason.

Tuned answers know no layers. They go by a choice's *subject*, a hash of what it is about, so that they serve
every layer of every model that is alike there.

Some choices settle the *form* in which a weight is kept, such as the width of its panels. If other plans
hold that weight already, the default is the best value that reads it as it is held.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from glasswork.errors import TacticsError

T = TypeVar("T")
Json: TypeAlias = Any
Layers: TypeAlias = Mapping[str, Mapping[str, Json]]  # layer -> choice -> value
Answers: TypeAlias = Mapping[str, Json]  # by the `key` of a question
Forms: TypeAlias = frozenset[tuple[str, str]]  # pairs of a weight and a form of it


class StaleChoiceError(Exception):
    """A value is well formed, but does not fit the place where it is to be used."""


@dataclass(frozen=True)
class Space(Generic[T]):
    """The values that one choice can take."""

    default: Callable[[], T]
    sample: Callable[[random.Random], T]
    decode: Callable[[Json], T]  # raises TacticsError if malformed, and StaleChoiceError if it does not fit
    encode: Callable[[T], Json]
    forms: Callable[[T], Forms] = lambda value: frozenset()  # of the weights that a value reads
    suiting: Callable[[Forms], T] | None = None  # returns the best value that keeps to these forms, if any


class Question(NamedTuple):
    """One choice, as it was put to the gate."""

    layer: str
    name: str
    space: Space[Any]
    subject: Callable[[], str]  # takes time, and most compilations never need it

    @property
    def key(self) -> str:
        return f"{self.name}:{self.subject()}"


class Choices:
    """Serves one compilation. `defaults` holds, by a choice's name, what an option asks for everywhere."""

    def __init__(
        self,
        forced: Layers | None = None,
        disabled: Iterable[str] = (),
        seed: int | None = None,
        tuned: Answers | None = None,
        defaults: Mapping[str, Json] | None = None,
        held: Forms = frozenset(),
    ) -> None:
        self.forced, self.disabled, self.seed = forced or {}, frozenset(disabled), seed
        self.defaults, self.held = defaults or {}, held
        self.forms: set[tuple[str, str]] = set()  # the forms that the choices so far need
        self.made: dict[str, dict[str, Json]] = {}
        # By layer and name, for all but defaults: forced, option, random, tuned, shared or disabled.
        self.origins: dict[tuple[str, str], str] = {}
        self.answers_used: dict[str, Json] = {}
        self.questions: list[Question] = []  # all but those of rules, and those that were disabled
        self._tuned = tuned or {}
        self._tuned_names = {key.partition(":")[0] for key in self._tuned}
        self._subject_of: Callable[[str], str] = str
        self.asked: set[tuple[str, str]] = set()
        self._stale: dict[tuple[str, str], str] = {}

    def again(self) -> Choices:
        """Returns a fresh gate that gives the same answers."""
        return Choices(self.forced, self.disabled, self.seed, self._tuned, self.defaults, self.held)

    def survey(self, subject_of: Callable[[str], str]) -> None:
        """Sets the function that finds a layer's subject, for later choices that bring none of their own."""
        self._subject_of = subject_of

    def choose(self, layer: str, name: str, space: Space[T], subject: Callable[[], str] | None = None) -> T:
        question = Question(layer, name, space, subject or partial(self._subject_of, layer))
        self.questions.append(question)
        value = self.resolve(layer, name, space, question)
        self.made.setdefault(layer, {})[name] = space.encode(value)
        self.forms |= space.forms(value)
        return value

    def settle(self, question: Question) -> Any:
        """Answers a question that is not worth a choice: it is never forced, drawn, searched or saved."""
        value = self._known(question)
        self.forms |= question.space.forms(value)
        return value

    def unless_disabled(self, switch: str, layer: str, name: str, space: Space[T], off: T) -> T:
        """Makes a choice that is `off` everywhere if `switch` is among the disabled names."""
        if switch not in self.disabled:
            return self.choose(layer, name, space)
        self.asked.add((layer, name))
        self.made.setdefault(layer, {})[name] = space.encode(off)
        return self._from("disabled", layer, name, off)

    def switch(self, layer: str, name: str, default: bool = True) -> bool:
        """Chooses between on and off. Disabling its name turns it off everywhere."""
        # Mostly on, or random plans would seldom hold a large fused kernel.
        space = Space(lambda: default, lambda r: r.random() < 0.8, _flag, bool)
        return self.unless_disabled(name, layer, name, space, False)

    def rule(self, layer: str, name: str) -> bool:
        """Returns whether a rewrite rule may change a layer.

        There are many, so only a refusal is recorded.
        """
        allowed = self.resolve(layer, name, _RULE)
        if name in self.disabled:
            allowed = self._from("disabled", layer, name, False)
        if not allowed:
            self.made.setdefault(layer, {})[name] = False
        return allowed

    def stale(self, layers: Container[str] | None = None) -> list[str]:
        """Returns a line for each forced choice that was not followed, of these layers or of all."""
        return [
            f"{layer}: {name}: {self._stale.get((layer, name), 'there is no such choice to make')}"
            for layer, values in self.forced.items()
            if layers is None or layer in layers
            for name in values
            if (layer, name) in self._stale or (layer, name) not in self.asked
        ]

    def resolve(self, layer: str, name: str, space: Space[T], question: Question | None = None) -> T:
        """Returns a choice's value without recording it as made. A subclass may take it from elsewhere."""
        self.asked.add((layer, name))
        if name in self.forced.get(layer, ()):
            try:
                return self._from("forced", layer, name, space.decode(self.forced[layer][name]))
            except StaleChoiceError as reason:
                self._stale[layer, name] = str(reason)
            except TacticsError as error:
                raise TacticsError(f"layer {layer!r}, choice {name!r}: {error}") from None
        if name in self.defaults:
            with suppress(StaleChoiceError):
                return self._from("option", layer, name, space.decode(self.defaults[name]))
            return space.default()
        if self.seed is not None and name not in self.forced.get(layer, ()):
            # A generator to each choice, so that forcing one leaves the others as they were.
            generator = random.Random(f"{self.seed} {layer} {name}")
            return self._from("random", layer, name, space.sample(generator))
        return self._known(question) if question else space.default()

    def _known(self, question: Question) -> Any:
        """Returns the tuned answer, or else the default among the values that share the held weights."""
        layer, name, space, _ = question
        if name in self._tuned_names and (key := question.key) in self._tuned:
            with suppress(StaleChoiceError, TacticsError):  # It may be from another version.
                value = space.decode(self._tuned[key])
                self.answers_used[key] = self._tuned[key]
                return self._from("tuned", layer, name, value)
        value = space.default()
        if space.suiting and self.held and not agrees(space.forms(value), self.held):
            value = self._from("shared", layer, name, space.suiting(self.held))
            self.answers_used[question.key] = space.encode(value)  # A replay knows of no other plans.
        return value

    def _from(self, origin: str, layer: str, name: str, value: T) -> T:
        self.origins[layer, name] = origin
        return value


def agrees(forms: Forms, held: Forms) -> bool:
    """Says whether the `forms` need no second copy of any weight that is held."""
    new = {weight for weight, _ in forms - held}
    return not new or new.isdisjoint(weight for weight, _ in held)


def one_of(names: Sequence[str], default: str, drawn: Sequence[str]) -> Space[str]:
    """Returns a choice among names. Only those that are `drawn` are tried at random, or by the tuner."""

    def decode(value: Json) -> str:
        if value not in names:
            raise TacticsError(f"expected one of {', '.join(names)}, but found {value!r}.")
        return str(value)

    return Space(lambda: default, lambda random: random.choice(drawn), decode, str)


def _flag(value: Json) -> bool:
    if not isinstance(value, bool):
        raise TacticsError(f"expected true or false, but found {value!r}.")
    return value


_RULE = Space(lambda: True, lambda _: True, _flag, bool)
