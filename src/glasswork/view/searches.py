"""Describes the tuner's searches: what each gained, and its tree as an outline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from glasswork.ir.choices import Json
from glasswork.trace.model import Search
from glasswork.trace.trade import Trade


def search_list(searches: Sequence[Search]) -> Json:
    rows = []
    for search in searches:
        start, best = (search.trials[0].seconds, search.trials[0].best) if search.trials else (None, None)
        rows.append({"layer": search.layer, "trials": len(search.trials), "start": start, "best": best})
    return {"searches": rows}


def search_tree(search: Search) -> Json:
    """Returns the trials as an outline, each followed by its descendants, with the best path first."""
    trials = search.trials
    children: dict[int | None, list[int]] = {}
    for number in sorted(range(len(trials)), key=lambda k: not trials[k].on_best_path):
        children.setdefault(trials[number].parent, []).append(number)
    outline, pending = [], [(number, 0) for number in children.get(None, [])]
    while pending:
        number, depth = pending.pop()
        outline.append({"number": number, "depth": depth, **vars(trials[number])})
        pending += [(child, depth + 1) for child in reversed(children.get(number, []))]
    return {"trials": outline}


def trade_list(trades: Sequence[Trade]) -> Json:
    """Returns what each tuning within an error budget found."""
    return {"trades": [asdict(x) | {"frontier": list(map(asdict, x.frontier))} for x in trades]}
