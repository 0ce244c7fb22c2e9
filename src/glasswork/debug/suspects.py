"""Implements `diff_tactics`, which finds the tactics that go with failure in good and bad runs.

A set difference finds those that no good run used. One lucky pass hides a culprit from it, and so does a
partner without which the culprit is harmless. So tactics and pairs of them are also ranked by Ochiai's score:

    bad runs that use it / sqrt(bad runs * runs that use it)
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice, product

from glasswork.debug.paths import AnyPath, as_path
from glasswork.debug.run_files import Used, read_side, used_by

_MOST_PAIRS = 50
_MOST_PAIRED = 1500  # distinct patterns of use, which make a million pairs

_Tactic = tuple[str, str]  # a layer, and what it used
_Runs = int  # a set of runs, as a bit for each. The bad ones come first.


@dataclass(frozen=True)
class Suspect:
    """Describes one tactic, or two that are suspected together."""

    layers: tuple[str, ...]
    tactics: tuple[str, ...]  # one for each layer
    score: float  # 1 if all the bad runs use it and no good one does
    bad: int  # runs that use it
    good: int


@dataclass(frozen=True)
class Suspects:
    good: int  # files read
    bad: int
    only_in_bad: Mapping[str, Sequence[str]]  # tactics by layer
    ranked: Sequence[Suspect]  # the most likely first
    skipped: Mapping[str, str]  # unrelated files, and what each is


def diff_tactics(
    dir: AnyPath = ".",
    *,
    good: AnyPath | None = None,
    bad: AnyPath | None = None,
) -> Suspects:
    """Finds suspects among Glasswork's tactics files, or the TensorRT replays that Polygraphy writes.

    `good` and `bad` are each a file or a folder. By default they are the folders of those names in `dir`.
    """
    sides = [
        read_side(as_path(dir) / role if path is None else as_path(path), role)
        for role, path in (("good", good), ("bad", bad))
    ]
    good_runs, bad_runs = used_by(sides)
    only_in_bad, in_good = defaultdict(list), set(chain(*good_runs))
    for layer, tactic in dict.fromkeys(chain(*bad_runs)):
        if (layer, tactic) not in in_good:
            only_in_bad[layer].append(tactic)
    skipped = {str(path): reason for side in sides for path, reason in side.skipped.items()}
    ranked = _Spectrum(good_runs, bad_runs).rank()
    return Suspects(len(good_runs), len(bad_runs), dict(only_in_bad), ranked, skipped)


class _Spectrum:
    def __init__(self, good: Sequence[Used], bad: Sequence[Used]) -> None:
        self._good, self._bad = len(good), len(bad)
        self._bad_runs = (1 << len(bad)) - 1
        users: dict[_Tactic, _Runs] = defaultdict(int)
        for number, used in enumerate([*bad, *good]):
            for tactic in used:
                users[tactic] |= 1 << number
        # Tactics that the same runs use have the same score, alone and in any pair.
        self._alike: dict[_Runs, list[_Tactic]] = defaultdict(list)
        for tactic, runs in users.items():
            self._alike[runs].append(tactic)
        self._scores = {runs: self._score(runs) for runs in self._alike}

    def rank(self) -> list[Suspect]:
        singles = [
            self._suspect(runs, [tactic])
            for runs, tactics in self._alike.items()
            if self._leans_bad(runs)
            for tactic in tactics
        ]
        pairs = islice(self._pairs(), _MOST_PAIRS)
        return sorted([*singles, *pairs], key=lambda x: (-x.score, len(x.layers)))

    def _pairs(self) -> Iterator[Suspect]:
        """Yields the pairs that explain the failures better than either half alone, the best first."""
        scores = self._scores
        # A pair is in no more bad runs than its rarer half, and that bounds its score.
        likely = heapq.nlargest(_MOST_PAIRED, scores, key=lambda runs: self._count(runs)[0])
        better = (
            (a, b)
            for a, b in combinations(likely, 2)
            if self._score(a & b) > max(scores[a], scores[b]) and self._leans_bad(a & b)
        )
        for a, b in heapq.nlargest(_MOST_PAIRS, better, key=lambda pair: self._score(pair[0] & pair[1])):
            yield from (self._suspect(a & b, pair) for pair in product(self._alike[a], self._alike[b]))

    def _count(self, runs: _Runs) -> tuple[int, int]:
        """Returns the bad ones, and the good ones."""
        return (runs & self._bad_runs).bit_count(), (runs >> self._bad).bit_count()

    def _score(self, runs: _Runs) -> float:
        bad, good = self._count(runs)
        return math.sqrt(bad * bad / (self._bad * (bad + good))) if bad else 0.0

    def _leans_bad(self, runs: _Runs) -> bool:
        """Tells whether bad runs use it more often. What all runs use scores well but explains nothing."""
        bad, good = self._count(runs)
        return bad * self._good > good * self._bad

    def _suspect(self, runs: _Runs, tactics: Sequence[_Tactic]) -> Suspect:
        layers, texts = zip(*sorted(tactics), strict=True)
        return Suspect(layers, texts, self._score(runs), *self._count(runs))
