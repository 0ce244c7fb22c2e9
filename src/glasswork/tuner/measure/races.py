"""Times builds of the whole model against each other, as wholes and kernel by kernel."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from glasswork.ir.dtype import Array
from glasswork.tuner.measure.builds import WHOLE, Build
from glasswork.tuner.measure.noise import Ratio, ratio

FEWEST_ROUNDS, _MOST_ROUNDS = 7, 300
_HOPELESS, _LONG_WAIT_SECONDS = 5, 0.1
# A quicker model may live in the cache, from which its rival has just driven it.
_FITS_IN_CACHE_SECONDS = 0.02


class Race:
    """Builds that ran in turns, so that a drift in the machine's speed touched all alike.

    The order never changes. A build that sometimes followed itself would be faster on those rounds.
    """

    def __init__(self, builds: Sequence[Build], seconds: float) -> None:
        distinct = list({build.identity: build for build in reversed(builds)}.values())
        self._first = builds[0]
        self._rounds: dict[str, list[Mapping[str, float]]] = {build.identity: [] for build in distinct}
        fastest = min(build.run().seconds[WHOLE] for build in distinct)
        end = time.monotonic() + seconds
        for number in range(_MOST_ROUNDS):
            if number >= FEWEST_ROUNDS and time.monotonic() > end:
                break
            for build in distinct:
                rounds = self._rounds[build.identity]
                if (
                    number >= 2
                    and min(x[WHOLE] for x in rounds[:2]) > _HOPELESS * fastest + _LONG_WAIT_SECONDS
                ):
                    rounds.append(rounds[-2])  # Another run would take the others' time, and tell nothing.
                    continue
                if fastest < _FITS_IN_CACHE_SECONDS and len(distinct) > 1:
                    build.run()
                rounds.append(build.run().seconds)
                fastest = min(fastest, rounds[-1][WHOLE])

    def seconds(self, build: Build, key: str = WHOLE) -> float:
        """The first build's median, scaled by the ratio to it. Two medians would each have their own luck."""
        ours = self._times(build, [key])
        if key not in self._rounds[self._first.identity][0]:
            return float(np.median(ours))
        theirs = self._times(self._first, [key])
        return float(np.median(theirs) * np.median(ours / theirs))

    def ratio(self, challenger: Build, holder: Build, keys: Collection[str] = (WHOLE,)) -> Ratio:
        """Of the time that each spends in those of the kernels that it has."""
        return ratio(self._times(challenger, keys), self._times(holder, keys))

    def beats(self, challenger: Build, holder: Build) -> bool:
        """Whether it is faster as a whole, and clearly so there or in the kernels that differ.

        In the whole, a gain in a few kernels is lost in the noise of all the others. In those kernels, what
        they save their neighbours does not show.
        """
        whole = self.ratio(challenger, holder)
        differing = {site.key for site, _ in challenger.differences(holder)}
        return (
            bool(differing)
            and self.seconds(challenger) < self.seconds(holder)
            and whole.median < 1
            and min(whole.at_most, self.ratio(challenger, holder, differing).at_most) < 1
        )

    def _times(self, build: Build, keys: Collection[str]) -> Array:
        rounds = self._rounds[build.identity]
        return np.array([sum(times.get(key, 0) for key in keys) for times in rounds]).clip(1e-9)
