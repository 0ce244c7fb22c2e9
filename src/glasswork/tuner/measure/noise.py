"""Tells a gain from noise, given times that were taken in turns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glasswork.ir.dtype import Array


class Ratio(NamedTuple):
    """Of one contender's time to another's."""

    median: float
    error: float  # a factor, from 1 up: about the standard error of the median

    @property
    def at_most(self) -> float:
        return self.median * self.error


def ratio(ours: Array, theirs: Array) -> Ratio:
    """Round by round, so that a spell of slowness cancels. A few rounds that were disturbed do not count."""
    low, middle, high = np.quantile(np.log(ours / theirs), [0.25, 0.5, 0.75])
    return Ratio(float(np.exp(middle)), float(np.exp((high - low) / np.sqrt(ours.size))))
