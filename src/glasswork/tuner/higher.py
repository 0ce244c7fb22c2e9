"""The greedy pass over the choices above the kernel: algorithms, fusion and layouts.

It changes one answer at a time, which holds for all equal layers, and schedules the model again. The kernels
that went and those that came then race, with their default tactics if they have no better. A change that wins
there has to be right, and faster, in the model too.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from itertools import zip_longest
from random import Random
from typing import NamedTuple

import numpy as np

from glasswork.ir.choices import Json, Question
from glasswork.kernel.tactic import encode
from glasswork.schedule.scheduler import TACTIC
from glasswork.tuner.bench import Bench, Entrant, RejectedError
from glasswork.tuner.builds import Build, Site
from glasswork.tuner.fixtures import UntestableError, make_fixture, nearby_fixture
from glasswork.tuner.kernels import rounds_for
from glasswork.tuner.noise import ratio
from glasswork.tuner.progress import Allowance

_DRAWS = 64  # from a choice's space, to find other values
_MOST_VALUES = 2  # of a choice whose values have no names, such as the many orders of a layout
_MOST_KERNELS = 24  # A layout can spread through a whole network, and checking all that would eat the budget.
_LEAST_GAIN = 0.03  # of the kernels touched, which ran without their neighbours


class Move(NamedTuple):
    question: Question
    value: Json

    @property
    def text(self) -> str:
        return f"{self.question.key}={json.dumps(self.value)}"


def moves_of(build: Build, seconds: Callable[[str], float], random: Random) -> list[Move]:
    """Named alternatives, such as algorithms, come first: they change most. The other kinds take turns.

    Within a kind, the layers in which most time is spent come first.
    """
    steps = Counter(site.key for site in build.sites)
    layers: defaultdict[str, float] = defaultdict(float)
    for site in build.sites:
        names = {site.origin.question.layer, *site.step.layers}
        for layer in names | set(map(_owner, names)):
            layers[layer] += seconds(site.key) / steps[site.key]
    weights: defaultdict[str, float] = defaultdict(float)
    asked = {}
    for question, value in build.questions():
        if question.name != TACTIC:
            weights[question.key] += layers.get(question.layer) or layers[_owner(question.layer)]
            asked[question.key] = question, value
    kinds: defaultdict[str, list[Move]] = defaultdict(list)
    for key in sorted(asked, key=lambda key: -weights[key]):
        question, value = asked[key]
        kinds[question.name] += [Move(question, x) for x in _other_values(question, value, random)]
    moves = [move for turn in zip_longest(*kinds.values()) for move in turn if move]
    return sorted(moves, key=lambda move: not isinstance(move.value, str))


def _owner(name: str) -> str:
    """A choice or a kernel may stand under a role of its layer, as in `softmax/exp`."""
    return name.rpartition("/")[0] or name


def _other_values(question: Question, value: Json, random: Random) -> list[Json]:
    space = question.space
    drawn = [space.default(), *(space.sample(random) for _ in range(_DRAWS))]
    values = [not value] if isinstance(value, bool) else map(space.encode, drawn)
    others = list({json.dumps(x): x for x in values if x != value}.values())
    return others if isinstance(value, str) else others[:_MOST_VALUES]


class Greedy:
    def __init__(
        self,
        build: Build,
        bench: Bench,
        reject: Callable[[Build, str, str], None],
        confirm: Callable[[Build, Build, Collection[str]], bool],
    ) -> None:
        """`reject` is told the build, the layer and the reason.

        `confirm` has the last word. It is told the challenger, the holder, and the kernels that differ.
        """
        self.build = build  # the best so far
        self.losers: list[str] = []
        self._bench, self._reject, self._confirm = bench, reject, confirm
        self._seen = {_signature(build)}

    def run(self, moves: Sequence[Move], known_losers: Container[str], allowance: Allowance) -> None:
        for move in moves:
            if allowance.spent() >= 1:
                return
            if move.text not in known_losers and not self._try(move):
                self.losers.append(move.text)

    def _try(self, move: Move) -> bool:
        progress, layer = self._bench.progress, move.question.layer
        progress.begin(f"{move.question.name} of {layer}")
        try:
            with progress.spending("compiling"):
                candidate = self.build.changed({move.question.key: move.value})
        except Exception as error:
            self._reject(self.build, layer, f"{move.question.name} = {move.value} does not schedule: {error}")
            return False
        if (signature := _signature(candidate)) in self._seen:
            return False
        self._seen.add(signature)
        try:
            is_faster = self._is_faster(candidate)
        except (UntestableError, MemoryError):
            is_faster = False
        except RejectedError as error:
            progress.trials += 1
            self._reject(candidate, layer, str(error))
            is_faster = False
        self._bench.keep_only([])
        self.build = candidate if is_faster else self.build
        return is_faster

    def _is_faster(self, candidate: Build) -> bool:
        sites = {_identity(site): site for build in (self.build, candidate) for site in build.sites}
        change = Counter(map(_identity, candidate.sites))
        change.subtract(map(_identity, self.build.sites))
        touched = [(sites[identity], count) for identity, count in change.items() if count]
        if len(touched) > _MOST_KERNELS:
            return False
        counts = dict(self._entrants(touched))
        round_seconds = sum(map(self._bench.admit, counts))
        weights = np.array(list(counts.values()))
        for site in (site for site, count in touched if count > 0):
            nearby = nearby_fixture(site.origin.kernel, site.origin.nbytes, site.calls[0])
            self._bench.check_nearby(site.step.tactic, nearby)
        self._bench.progress.trials += 1
        times = self._bench.race(list(counts), rounds_for(round_seconds), round_seconds / len(counts))
        came, went = (times @ x.clip(min=0) + 1e-9 for x in (weights, -weights))
        self._bench.progress.measured(float(np.median(came)))
        is_ahead = ratio(came, went).at_most < 1 - _LEAST_GAIN
        return is_ahead and self._confirm(candidate, self.build, {site.key for site, _ in touched})

    def _entrants(self, touched: Sequence[tuple[Site, int]]) -> Iterator[tuple[Entrant, int]]:
        for site, count in touched:
            fixtures = [make_fixture(site.origin.kernel, site.origin.nbytes, sizes) for sizes in site.calls]
            yield from ((entrant, count) for entrant in self._bench.compile(site.step.tactic, fixtures))


def _identity(site: Site) -> tuple[object, ...]:
    return site.case, site.key, json.dumps(encode(site.step.tactic), sort_keys=True)


def _signature(build: Build) -> frozenset[tuple[object, int]]:
    return frozenset(Counter(map(_identity, build.sites)).items())
