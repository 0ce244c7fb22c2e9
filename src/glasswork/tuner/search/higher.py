"""Searches the choices above the kernel greedily: algorithms, fusion and layouts.

It changes one answer at a time, which holds for all equal layers, and schedules the model again. The kernels
that went and those that came then race, with their default tactics if they have no better. A change that wins
there has to be right, and faster, in the model too.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from functools import partial
from itertools import zip_longest
from random import Random
from typing import NamedTuple

import numpy as np

from glasswork.ir.choices import Json, Question
from glasswork.passes.bands import BAND
from glasswork.passes.merging import MERGE
from glasswork.schedule.grouping import GROUP
from glasswork.schedule.scheduler import TACTIC
from glasswork.support.timing import Ratio
from glasswork.trace.tuning import MoveResult
from glasswork.tuner.measure.bench import Bench, Entrant, Lowered, RejectedError
from glasswork.tuner.measure.builds import Build, Site
from glasswork.tuner.measure.fixtures import Fixture, UntestableError, make_fixture, nearby_fixture
from glasswork.tuner.measure.rejections import Rejections
from glasswork.tuner.progress import Allowance
from glasswork.tuner.search.kernels import rounds_for

_DRAWS = 64  # from a choice's space, to find other values
_MOST_VALUES = 2  # of a choice whose values have no names, such as the many orders of a layout
_MOST_KERNELS = 24  # A layout can spread through a whole network, and checking all that would eat the budget.
_LEAST_GAIN = 0.03  # The kernels touched must gain this much, since they ran without their neighbours.
# These trade work against traffic by a rule of thumb. The other flags only save, and layouts are many.
_CLOSE_CALLS = frozenset({BAND, GROUP, MERGE})


class Move(NamedTuple):
    question: Question
    value: Json

    @property
    def text(self) -> str:
        return f"{self.question.key}={json.dumps(self.value)}"


def moves_of(build: Build, seconds: Callable[[str], float], random: Random) -> list[Move]:
    """Returns the moves to try: named alternatives such as algorithms first, and close calls next.

    Kinds of equal rank take turns. Within a kind, the layers in which most time is spent come first.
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
    return sorted(moves, key=lambda x: (not isinstance(x.value, str), x.question.name not in _CLOSE_CALLS))


def _owner(name: str) -> str:
    """Returns the layer of a name that may end in a role, as in `softmax/exp`."""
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
        rejections: Rejections,
        confirm: Callable[[Build, Build], bool],
    ) -> None:
        """`confirm` has the last word. It is told the challenger and the holder."""
        self.build = build  # the best so far
        self.losers: list[str] = []
        self.results: list[MoveResult] = []  # of the moves that changed any kernel
        self._bench, self._rejections, self._confirm = bench, rejections, confirm
        self._compiled: dict[Hashable, list[Entrant]] = {}  # The best build's kernels race again and again.
        self._seen = {_signature(build)}

    def run(self, moves: Sequence[Move], known_losers: Container[str], allowance: Allowance) -> None:
        for move in moves:
            if allowance.spent() >= 1:
                return
            if move.text not in known_losers and not self._try(move):
                self.losers.append(move.text)

    def _try(self, move: Move) -> bool:
        progress, layer, name = self._bench.progress, move.question.layer, move.question.name
        progress.begin(f"{name} of {layer}")
        try:
            with progress.spending("compiling"):
                candidate = self.build.changed({move.question.key: move.value})
        except Exception as error:
            reason = f"{name} = {move.value} does not schedule: {error}"
            self._rejections.add(self.build, layer, reason, {name: move.value})
            return self._note(move, None, "it does not schedule")
        if (signature := _signature(candidate)) in self._seen:
            return False
        self._seen.add(signature)
        try:
            ratio, loss = self._challenge(candidate)
        except (UntestableError, MemoryError):
            ratio, loss = None, "it could not be checked"
        except RejectedError as error:
            progress.trials += 1
            self._rejections.add(candidate, layer, str(error))
            ratio, loss = None, "it was rejected"
        self._bench.keep_only([])
        if is_taken := self._note(move, ratio, loss):
            self.build = candidate
        held = {site.identity for site in self.build.sites}
        self._compiled = {key: entrants for key, entrants in self._compiled.items() if key in held}
        return is_taken

    def _note(self, move: Move, ratio: float | None, loss: str | None) -> bool:
        """Notes how a move fared, and tells whether it won."""
        question = move.question
        before = self.build.made().get(question.layer, {}).get(question.name)
        self.results.append(MoveResult(question.layer, question.name, before, move.value, ratio, loss))
        return loss is None

    def _challenge(self, candidate: Build) -> tuple[float | None, str | None]:
        """Returns the ratio of the times on the bench if it got that far, and why it lost if it did."""
        touched = candidate.differences(self.build)
        if len(touched) > _MOST_KERNELS:
            return None, "it changes too many kernels to check"
        self._compile([site for site, _ in touched if site.identity not in self._compiled])
        counts = {entrant: count for site, count in touched for entrant in self._compiled[site.identity]}
        round_seconds = sum(map(self._bench.admit, counts))
        weights = np.array(list(counts.values()))
        for site in (site for site, count in touched if count > 0):
            nearby = nearby_fixture(site.origin.kernel, site.origin.nbytes, site.calls[0])
            self._bench.check_nearby(site.step.tactic, nearby)
        self._bench.progress.trials += 1
        times = self._bench.race(list(counts), rounds_for(round_seconds), round_seconds / len(counts))
        came, went = (times @ x.clip(min=0) + 1e-9 for x in (weights, -weights))
        self._bench.progress.measured(float(np.median(came)))
        ratio = Ratio.of(came, went)
        if ratio.at_most >= 1 - _LEAST_GAIN:
            return ratio.median, "not clearly faster on the bench"
        return ratio.median, None if self._confirm(candidate, self.build) else "not confirmed in the model"

    def _compile(self, sites: Sequence[Site]) -> None:
        """Compiles the sites' kernels. While LLVM has one, the next is lowered and gets its fixtures."""
        ready: list[tuple[Lowered, list[Fixture]]] = []

        def prepare(coming: Sequence[Site]) -> None:
            for site in coming:
                _, kernel, nbytes = site.origin
                fixtures = [make_fixture(kernel, nbytes, sizes) for sizes in site.calls]
                ready.append((self._bench.draft(kernel, site.step.tactic), fixtures))

        prepare(sites[:1])
        for k, site in enumerate(sites):
            meanwhile = partial(prepare, sites[k + 1 : k + 2])
            self._compiled[site.identity] = self._bench.finish(*ready.pop(), meanwhile)


def _signature(build: Build) -> frozenset[tuple[Hashable, int]]:
    return frozenset(Counter(site.identity for site in build.sites).items())
