"""Measures the error that each layer adds, finds the best mixture, and confirms it on all samples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from random import Random
from statistics import fmean
from typing import TypeAlias

from glasswork.ir.choices import merged
from glasswork.trace.trade import LayerError
from glasswork.tuner.accuracy.knapsack import Basket, Knapsack, Offer, cost_of, saving_of
from glasswork.tuner.accuracy.samples import SampleSet, if_finite, with_margin
from glasswork.tuner.accuracy.variants import Contender, Variants
from glasswork.tuner.progress import Progress
from glasswork.tuner.search.searches import SEARCHES
from glasswork.tuner.settings import Settings

Savings: TypeAlias = Mapping[Contender, Mapping[int, float]]  # in seconds, by uniform setting and group

_SAMPLES_PER_LAYER = 4
_LEAST_COST = 0.01  # of an equal share of the uniform setting's. A metric that counts may not see one layer.
_CONFIRMATIONS = 3  # Each takes a compilation.
_LAYERS_END, _MIXTURES_END = 0.55, 0.7  # the parts of the budget by which these have to be measured


class MixtureSearch:
    def __init__(
        self,
        variants: Variants,
        samples: SampleSet,
        base: Contender,
        savings: Savings,
        settings: Settings,
        progress: Progress,
    ) -> None:
        assert settings.max_error is not None
        self._variants, self._samples, self._base, self._savings = variants, samples, base, savings
        self._settings, self._progress = settings, progress
        self._limit, self._budget = settings.max_error, settings.limits[0]
        self._by_name = {x.name: x for x in (base, *savings)}
        progress.begin("a probe of the layers")
        switched = {k for own in savings.values() for k in own}
        self._probe = variants.probe(switched, [x.choices for x in self._by_name.values()])
        self._floor = self._errors({}, samples.searched)
        self._squares = self._measure_layers()

    def run(self, to_beat: float) -> Contender | None:
        """Returns the best mixture that is confirmed, if one promises to take less time than `to_beat`."""
        self._progress.begin("searching the mixtures")
        search, random = SEARCHES[self._settings.search], Random(int(self._settings.seed))
        knapsack, found = Knapsack(list(self._offers()), self._base.seconds, search, random), []
        for basket, fits in knapsack.packings(self._limit, with_margin(self._floor), self._bound):
            found += [basket] * fits
            if found and self._is_past(_MIXTURES_END):
                break
        self._probe.unload()
        for _ in range(_CONFIRMATIONS):
            basket = max(found, key=saving_of, default=Basket())
            if self._base.seconds - saving_of(basket) >= to_beat:
                return None
            if (mixture := self._built(basket)).bound <= self._limit:
                return mixture
            # The held-out samples gave more, so the next try has to be clearly more careful.
            room = cost_of(basket) * min(0.9, self._limit / mixture.bound) ** 3
            found = [knapsack.pack(room)]
        return None

    def layer_errors(self, chosen: Contender) -> list[LayerError]:
        """Returns the layers that were measured, those that add most error first."""
        found = []
        for (setting, k), squares in sorted(self._squares.items(), key=lambda item: -fmean(item[1])):
            group, saved = self._variants.groups[k], self._savings[setting][k]
            error, is_chosen = if_finite(math.sqrt(fmean(squares))), chosen.of(group) == setting.of(group)
            found.append(LayerError(group.names, setting.name, error, saved * 1e3, is_chosen))
        return found

    def _measure_layers(self) -> dict[tuple[Contender, int], list[float]]:
        """Returns the square of the error that each layer adds, in as many samples as there is time for."""
        layers = [(setting, k) for setting, own in self._savings.items() for k in own]
        layers.sort(key=lambda layer: -self._savings[layer[0]][layer[1]])
        runs = list(
            product(zip(self._samples.searched[:_SAMPLES_PER_LAYER], self._floor, strict=False), layers)
        )
        squares: dict[tuple[Contender, int], list[float]] = {}
        for done, ((sample, floor), (setting, k)) in enumerate(runs):
            # One sample is worth some overrun, since a layer that was not measured is only guessed at.
            if self._is_past(_LAYERS_END if done >= len(layers) else 1):
                break
            self._progress.begin(f"each layer's error, {done + 1} of {len(runs)}")
            (error,) = self._errors({k: setting.name}, [sample])
            squares.setdefault((setting, k), []).append(max(0.0, error * error - floor * floor))
        return squares

    def _offers(self) -> Iterator[Offer]:
        for setting, own in self._savings.items():
            whole = max(setting.errors)
            share = (whole if math.isfinite(whole) else self._limit) ** 2 / len(own)
            for k, saving in own.items():
                cost = fmean(self._squares.get((setting, k), [share]))
                yield Offer(k, setting.name, saving, max(cost, _LEAST_COST * share))

    def _bound(self, basket: Basket) -> float:
        return with_margin(self._errors({x.group: x.setting for x in basket}, self._samples.searched))

    def _errors(self, rounded: Mapping[int, str], samples: Sequence[int]) -> list[float]:
        """Runs the probe, with some groups under the named settings and the others as in the base."""
        switches = {k: list(self._by_name).index(name) for k, name in rounded.items()}
        return self._samples.errors(self._variants.standing_in(self._probe, switches), samples)

    def _built(self, basket: Basket) -> Contender:
        self._progress.begin("confirming a mixture")
        groups, counts = self._variants.groups, Counter[str]()
        for offer in sorted(basket):
            counts[offer.setting] += len(groups[offer.group].names)
        changes = (self._by_name[x.setting].of(groups[x.group]) for x in basket)
        build = self._variants.build({}, merged(self._base.choices, *changes))
        name = " and ".join(f"{setting} in {n}" for setting, n in counts.items())
        errors = self._samples.errors(self._variants.standing_in(build), self._samples.all)
        layers = sum(len(x.names) for x in groups)
        return Contender(f"{name} of {layers} layers, else {self._base.name}", build, errors)

    def _is_past(self, share: float) -> bool:
        return self._progress.elapsed > share * self._budget
