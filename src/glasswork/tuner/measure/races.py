"""Times builds of the whole model against each other, as wholes and kernel by kernel."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from glasswork.ir.dtype import Array
from glasswork.support.timing import Ratio, take_turns
from glasswork.tuner.measure.builds import WHOLE, Build

GLANCE = 0.25  # of the usual length, for a race that only weighs kernels or whose winner will race again
FEWEST_ROUNDS, _MOST_ROUNDS = 7, 300
_HOPELESS, _LONG_WAIT_SECONDS = 5, 0.1  # A build slower by this factor, plus this time, is not run again.
# A quicker model may live in the cache, from which its rival has just driven it.
_FITS_IN_CACHE_SECONDS = 0.02


class Race:
    """Runs builds in turns for about `seconds` in all, and holds their times."""

    def __init__(self, builds: Sequence[Build], seconds: float) -> None:
        distinct = list({build.identity: build for build in reversed(builds)}.values())
        self._first = builds[0]
        self._rounds: dict[str, list[Mapping[str, float]]] = {build.identity: [] for build in distinct}
        self._fastest = min(build.run().seconds[WHOLE] for build in distinct)
        end = time.monotonic() + seconds
        for number, _ in enumerate(take_turns([partial(self._turn, x) for x in distinct], rotate=False), 1):
            if number >= _MOST_ROUNDS or (number >= FEWEST_ROUNDS and time.monotonic() > end):
                break

    def seconds(self, build: Build, key: str = WHOLE) -> float:
        """Returns the first build's median times the ratio to it. Two medians would each have their luck."""
        ours = self._times(build, [key])
        if key not in self._rounds[self._first.identity][0]:
            return float(np.median(ours))
        theirs = self._times(self._first, [key])
        return float(np.median(theirs) * np.median(ours / theirs))

    def ratio(self, challenger: Build, holder: Build, keys: Collection[str] = (WHOLE,)) -> Ratio:
        """Compares the time that each spends in those of these kernels that it has."""
        return Ratio.of(self._times(challenger, keys), self._times(holder, keys))

    def beats(self, challenger: Build, holder: Build) -> bool:
        """Tells whether it is faster as a whole, and clearly so there or in the kernels that differ.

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

    def _turn(self, build: Build) -> None:
        rounds, too_slow = self._rounds[build.identity], _HOPELESS * self._fastest + _LONG_WAIT_SECONDS
        if len(rounds) >= 2 and min(times[WHOLE] for times in rounds[:2]) > too_slow:
            rounds.append(rounds[-2])  # Another run would take the others' time, and tell nothing.
            return
        if self._fastest < _FITS_IN_CACHE_SECONDS and len(self._rounds) > 1:
            build.run()
        rounds.append(build.run().seconds)
        self._fastest = min(self._fastest, rounds[-1][WHOLE])

    def _times(self, build: Build, keys: Collection[str]) -> Array:
        rounds = self._rounds[build.identity]
        return np.array([sum(times.get(key, 0) for key in keys) for times in rounds]).clip(1e-9)
