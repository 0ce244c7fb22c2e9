"""Folds repeated layers' names into patterns for reports.

/layer.0/q, /layer.1/q, /layer.2/q, /layer.0/k, /layer.1/k, /layer.2/k  ->  /layer.{0..2}/{q,k}
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

_NUMBER = re.compile(r"(?<![0-9])(?:0|[1-9][0-9]{0,8})(?![0-9])")
_WORD = re.compile(r"(?<=[/.])[A-Za-z_]\w*(?=[/.]|$)")  # a whole part of a path
_SERIAL = re.compile(r"_[0-9]+(?=/|$)")


def fold(names: Iterable[str]) -> list[str]:
    """Returns patterns that cover the names, in the order of first appearance."""
    return _fold(_fold(names, _NUMBER, _ranges), _WORD, ",".join)


def fold_loosely(names: Sequence[str]) -> list[str]:
    """Folds the names, with a `*` for an exporter's serial numbers if that gives fewer patterns."""
    exact, loose = fold(names), fold(_SERIAL.sub("", name) for name in names)
    return [f"{pattern}*" for pattern in loose] if len(loose) < len(exact) else exact


def shortened(names: Sequence[str]) -> list[str]:
    """Returns the names, with their common path removed from all but the first."""
    paths = (names[0][: k + 1] for k, letter in enumerate(names[0]) if letter == "/")
    path = max((x for x in paths if all(name.startswith(x) for name in names)), key=len, default="")
    return [names[0], *(name.removeprefix(path) or name for name in names[1:])]


def _fold(names: Iterable[str], part: re.Pattern[str], spell: Callable[[Sequence[str]], str]) -> list[str]:
    """Joins names that differ in one part. Each name varies the part that the most others do."""
    gaps = {name: {(name[: m.start()], name[m.end() :]): m[0] for m in part.finditer(name)} for name in names}
    popularity = Counter(gap for each in gaps.values() for gap in each)
    patterns: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
    for name, each in gaps.items():
        gap = max(each, key=popularity.__getitem__, default=None)
        patterns[gap or (name, None)].append(each[gap] if gap else "")
    return [
        before + (parts[0] if len(parts) == 1 else f"{{{spell(parts)}}}") + (after or "")
        for (before, after), parts in patterns.items()
    ]


def _ranges(parts: Sequence[str]) -> str:
    numbered = enumerate(sorted(map(int, parts)))
    runs = ([n for _, n in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
