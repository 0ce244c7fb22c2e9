"""Chooses each layer's precision and storage, for the fastest model within an error:

    race the uniform settings -> each layer's saving and error -> search the mixtures -> confirm -> race

The uniform settings stay candidates to the end, and so does the float model. A mixture rounds some layers
further than a *base* does, which is the fastest uniform setting that leaves most of the budget unspent.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from glasswork.errors import InputError
from glasswork.passes.precision import FLOAT32, INT8, INT16, PRECISION
from glasswork.passes.storage import WEIGHTS
from glasswork.trace.trade import LayerError, Setting, Trade
from glasswork.tuner.accuracy.mixing import MixtureSearch, Savings
from glasswork.tuner.accuracy.samples import Metric, Sample, SampleSet, cautions, if_finite
from glasswork.tuner.accuracy.variants import Contender, Variants
from glasswork.tuner.measure.builds import Build
from glasswork.tuner.measure.races import Race
from glasswork.tuner.progress import Progress
from glasswork.tuner.search.timetable import race_seconds
from glasswork.tuner.settings import Settings

# Weights in bfloat16 are no faster than in float16. The other pairs of options round twice for one gain.
_UNIFORM = {
    "int16": {PRECISION: INT16},
    "int8": {PRECISION: INT8},
    "float16 weights": {WEIGHTS: "float16"},
    "int8 weights": {WEIGHTS: "int8"},
    "int4 weights": {WEIGHTS: "int4"},
    "int8, int4 weights": {PRECISION: INT8, WEIGHTS: "int4"},
}
_BASE_SHARE = 0.25  # of the error budget, which is a sixteenth of its square
_LEAST_GAIN = 0.03  # of the model's time. A setting that could save less is not mixed in.
_MOST_SETTINGS = 2  # that are mixed in, since the probe computes each product once for each
_HOPELESS = 10  # No layer of a setting will fit, if its typical layer is so many times over the budget.
_GLANCE = 4  # samples, after which a setting that is over the budget is not measured further


class PrecisionSearch:
    def __init__(
        self,
        variants: Variants,
        samples: Sequence[Sample],
        metric: Metric,
        settings: Settings,
        progress: Progress,
    ) -> None:
        assert settings.max_error is not None
        self._variants, self._settings, self._progress = variants, settings, progress
        self._limit, self._race_seconds = float(settings.max_error), race_seconds(settings.limits[0])
        self._cautions = cautions(samples)
        progress.begin("the float model")
        self._exact = Contender(FLOAT32, variants.build({}), [0.0])
        exact = variants.standing_in(self._exact.build)
        self.samples = SampleSet(samples, metric, exact, progress)
        if (again := self.samples.errors(exact, [0])[0]) > self._limit:
            raise InputError(
                f"the float model's error against itself is {again:.3g}, which is over the budget. Two calls "
                "should give the same result, and the metric should be 0 for equal results."
            )

    def run(self) -> tuple[Build, Trade]:
        """Returns the fastest build that keeps to the budget."""
        contenders = [self._exact, *self._uniform()]
        self._progress.begin("timing the uniform settings")
        race = Race([x.build for x in contenders], 2 * self._race_seconds)
        for each in contenders:
            each.seconds = race.seconds(each.build)
        best, base = (_fastest(contenders, self._limit * share, race) for share in (1, _BASE_SHARE))
        savings = self._worth_mixing({x: self._saved(x, base, race) for x in contenders}, base, best)
        for each in set(contenders) - {best, base, *savings}:
            each.build.unload()
        if not savings or self._progress.elapsed > self._settings.limits[0]:
            return best.build, self._trade(contenders, best, ())
        search = MixtureSearch(self._variants, self.samples, base, savings, self._settings, self._progress)
        mixture = search.run(best.seconds)
        if mixture:
            self._progress.begin("timing the mixture")
            race = Race([best.build, mixture.build], 2 * self._race_seconds)
            mixture.seconds = best.seconds * race.ratio(mixture.build, best.build).median
            contenders.append(mixture)
            best = mixture if race.beats(mixture.build, best.build) else best
        return best.build, self._trade(contenders, best, search.layer_errors(best))

    def _uniform(self) -> Iterator[Contender]:
        """Yields the settings that differ in some layer, with their errors."""
        seen, numbers = [self._exact.choices], self.samples.all
        for name, options in _UNIFORM.items():
            self._progress.begin(f"{name} in every layer")
            contender = Contender(name, self._variants.build(options), [])
            if contender.choices not in seen:
                seen.append(contender.choices)
                variant = self._variants.standing_in(contender.build)
                contender.errors = self.samples.errors(variant, numbers[:_GLANCE])
                if max(contender.errors) <= self._limit:
                    contender.errors += self.samples.errors(variant, numbers[_GLANCE:])
                yield contender

    def _saved(self, setting: Contender, base: Contender, race: Race) -> dict[int, float]:
        """Returns the seconds that a setting saves each group of layers, where it saves any.

        The steps between the products change too, since they round the activations. The groups share that.
        """
        before, after = (self._variants.seconds_by_group(x.build, race) for x in (base, setting))
        changed = [k for k, group in enumerate(self._variants.groups) if setting.of(group) != base.of(group)]
        rest = base.seconds - setting.seconds - sum(before[k] - after[k] for k in changed)
        whole = sum(before[k] for k in changed) or math.inf
        saved = {k: before[k] - after[k] + rest * before[k] / whole for k in changed}
        return {k: seconds for k, seconds in saved.items() if seconds > 0}

    def _worth_mixing(self, savings: Savings, base: Contender, best: Contender) -> Savings:
        """Keeps the settings that could beat the best uniform one, and save more than any of less error."""
        useful, to_beat = {}, base.seconds - best.seconds
        for setting in sorted(savings, key=lambda x: max(x.errors)):
            gain, most = sum(savings[setting].values()), _HOPELESS * math.sqrt(len(savings[setting]))
            is_hopeless = most * self._limit < max(setting.errors) < math.inf
            if setting is best is not base or (
                gain > to_beat + _LEAST_GAIN * best.seconds and not is_hopeless
            ):
                useful[setting], to_beat = savings[setting], max(to_beat, gain)
        return {} if list(useful) == [best] else dict(list(useful.items())[:_MOST_SETTINGS])

    def _trade(self, contenders: Sequence[Contender], best: Contender, layers: Sequence[LayerError]) -> Trade:
        settings = (
            Setting(x.name, x.seconds * 1e3, if_finite(max(x.errors)), x.bound <= self._limit, x is best)
            for x in contenders
        )
        samples, held_out = len(self.samples.all), len(self.samples.held_out)
        return Trade(self._limit, samples, held_out, tuple(settings), tuple(layers), self._cautions)


def _fastest(contenders: Sequence[Contender], limit: float, race: Race) -> Contender:
    """Returns the fastest within the limit. More error is taken only for a gain that is clear."""
    best, *others = sorted((x for x in contenders if x.bound <= limit), key=lambda x: x.bound)
    for other in others:
        best = other if race.beats(other.build, best.build) else best
    return best
