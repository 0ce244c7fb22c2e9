"""The gate that every optional decision goes through.

A choice belongs to a layer and has a name. The gate takes its value from the forced choices, else from an
option that is given for that name, else at random if it has a seed, else from the tuned answers, else from
the default, and records it. A forced value that does not apply is *stale*: it is passed over, and the gate
keeps the reason.

Tuned answers know no layers. They go by a choice's *subject*, a hash of what it is about, so that they serve
every layer of every model that is alike there.

Some choices settle the *form* in which a weight is kept, such as the width of its panels. If other plans
hold that weight already, the default is the best value that reads it as it is held.

A gate that is asked to `explain` also keeps each choice's reason and alternatives, and the choices that were
ruled out. Any other gate works none of that out.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from glasswork.errors import TacticsError
from glasswork.ir.reasons import FIXED, Explanation, Reason, spell

T = TypeVar("T")
Json: TypeAlias = Any
Layers: TypeAlias = Mapping[str, Mapping[str, Json]]  # layer -> choice -> value
Answers: TypeAlias = Mapping[str, Json]  # by the `key` of a question
Forms: TypeAlias = frozenset[tuple[str, str]]  # pairs of a weight and a form of it

_OVERRULED_BY = {
    "forced": "This value is forced.",
    "option": "An option asks for this value.",
    "tuned": "The tuner measured this value to be the fastest.",
    "random": "This value was drawn at random.",
    "shared": "Another plan holds the weights already, and this is the best value that needs no second copy.",
    "disabled": "The `disable` option turns it off in every layer.",
}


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
    reason: Reason = ""  # for the default
    offered: Callable[[], Iterable[T]] = tuple  # returns the values to show a user. Each can be forced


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
        self._unmet: dict[tuple[str, str], str] = {}  # why an option's value was passed over
        self.explanations: dict[tuple[str, str], Explanation] = {}
        self.explains = self._keeps_ruled_out = False

    def explain(self) -> None:
        """Makes the gate fill `explanations` from now on."""
        self.explains = self._keeps_ruled_out = True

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
        self._explain(layer, name, space, value)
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
        self._explain(layer, name, space, self._from("disabled", layer, name, off))
        return off

    def switch(self, layer: str, name: str, default: bool, reason: Reason) -> bool:
        """Chooses between on and off. Disabling its name turns it off everywhere."""
        # Mostly on, or random plans would seldom hold a large fused kernel.
        space = Space(lambda: default, lambda r: r.random() < 0.8, _flag, bool, reason=reason, offered=_flags)
        return self.unless_disabled(name, layer, name, space, False)

    def rule_out(self, layer: str, name: str, value: Json, reason: Reason) -> None:
        """Notes why a choice is not on offer, and the value that holds instead, if any."""
        if self._keeps_ruled_out and (layer, name) not in self.asked:
            self.explanations[layer, name] = Explanation(layer, name, value, FIXED, spell(reason))

    @contextmanager
    def ignoring_ruled_out(self) -> Iterator[None]:
        """Drops what is ruled out inside the block, for work that the user's model does not show."""
        kept, self._keeps_ruled_out = self._keeps_ruled_out, False
        try:
            yield
        finally:
            self._keeps_ruled_out = kept

    def rule(self, layer: str, name: str, reason: Reason = "") -> bool:
        """Returns whether a rewrite rule may change a layer.

        There are many, so only a refusal is recorded.
        """
        allowed = self.resolve(layer, name, _RULE)
        if name in self.disabled:
            allowed = self._from("disabled", layer, name, False)
        if not allowed:
            self.made.setdefault(layer, {})[name] = False
        if self.explains:
            self._explain(layer, name, replace(_RULE, reason=spell(reason) or _RULE.reason), allowed)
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
            try:
                return self._from("option", layer, name, space.decode(self.defaults[name]))
            except StaleChoiceError as reason:
                self._unmet[layer, name] = str(reason)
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

    def _explain(self, layer: str, name: str, space: Space[T], value: T) -> None:
        if not self.explains:
            return
        origin, chosen = self.origins.get((layer, name), "default"), space.encode(value)
        try:
            default, reason = space.encode(space.default()), spell(space.reason)
            offered = [default, *map(space.encode, space.offered())]
        except Exception as error:  # A value may be forced precisely because the default crashes.
            default, reason, offered = chosen, f"Explaining the default failed: {error!r}.", []
        if origin == "option" and chosen == default:  # Each such option has a value, given or not.
            origin = "default"
        sentences = [*self._overruling(layer, name, origin, chosen, default), reason]
        others = [x for k, x in enumerate(offered) if x != chosen and x not in offered[:k]]
        self.explanations[layer, name] = Explanation(
            layer, name, chosen, origin, " ".join(sentences), () if origin == "disabled" else tuple(others)
        )

    def _overruling(self, layer: str, name: str, origin: str, chosen: Json, default: Json) -> Iterator[str]:
        """Yields the sentences that go before the default's reason, if anything else had a say."""
        if stale := self._stale.get((layer, name)):
            yield f"The forced value was passed over: {stale}."
        if unmet := self._unmet.get((layer, name)):
            yield f"The option asks for {self.defaults[name]}, but {unmet}."
        if origin != "default":
            yield _OVERRULED_BY[origin]
            yield "It is also the default." if chosen == default else f"The default is {_word(default)}."


def merged(*all_layers: Layers) -> dict[str, dict[str, Json]]:
    """Merges choices by layer. Where two give the same choice of a layer, the later one holds."""
    result: dict[str, dict[str, Json]] = {}
    for layers in all_layers:
        for layer, made in layers.items():
            result.setdefault(layer, {}).update(made)
    return result


def agrees(forms: Forms, held: Forms) -> bool:
    """Says whether the `forms` need no second copy of any weight that is held."""
    new = {weight for weight, _ in forms - held}
    return not new or new.isdisjoint(weight for weight, _ in held)


def one_of(names: Sequence[str], default: str, drawn: Sequence[str], reason: Reason) -> Space[str]:
    """Returns a choice among names. Only those that are `drawn` are tried at random, or by the tuner."""

    def decode(value: Json) -> str:
        if value not in names:
            raise TacticsError(f"expected one of {', '.join(names)}, but found {value!r}.")
        return str(value)

    return Space(
        lambda: default,
        lambda random: random.choice(drawn),
        decode,
        str,
        reason=reason,
        offered=lambda: names,
    )


def _word(value: Json) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "the first alternative" if isinstance(value, dict) else str(value)


def _flags() -> tuple[bool, bool]:
    return True, False


def _flag(value: Json) -> bool:
    if not isinstance(value, bool):
        raise TacticsError(f"expected true or false, but found {value!r}.")
    return value


_RULE = Space(
    lambda: True, lambda _: True, _flag, bool, reason="A rule applies wherever it matches.", offered=_flags
)
