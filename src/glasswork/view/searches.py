"""Describes what each tuning kept, and the tuner's searches with their trees as outlines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from glasswork.ir.choices import Json
from glasswork.trace.model import Search, Trace
from glasswork.trace.trade import Trade
from glasswork.trace.tuning import SearchResult, TuningReport


def search_list(trace: Trace) -> Json:
    """Returns what each tuning kept, and each search with what became of its result."""
    results = {x.search: (k, x) for k, tuning in enumerate(trace.tunings) for x in tuning.searches}
    rows = []
    for number, search in enumerate(trace.searches):
        start, best = (search.trials[0].seconds, search.trials[0].best) if search.trials else (None, None)
        row: Json = {"layer": search.layer, "trials": len(search.trials[1:]), "start": start, "best": best}
        row |= {"tuning": None, "finalists": [], "fate": "earlier" if search.is_earlier else "unknown"}
        if number in results:
            tuning, result = results[number]
            fate = _fate(result, trace.tunings[tuning], has_gained=best != start)
            row |= {**asdict(result), "tuning": tuning, "fate": fate}
        rows.append(row)
    tunings = [asdict(x) | {"rows": [row._asdict() for row in x.rows()]} for x in trace.tunings]
    return {"searches": rows, "tunings": tunings}


def _fate(result: SearchResult, tuning: TuningReport, *, has_gained: bool) -> str:
    if any(x.has_won for x in result.finalists):
        return "dropped" if tuning.dropped else "kept"
    return "lost" if result.finalists else "unraced" if has_gained else "unchanged"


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
    return {"trades": list(map(_trade, trades))}


def _trade(trade: Trade) -> Json:
    settings = [asdict(x) | {"verdict": trade.verdict(x)} for x in trade.settings]
    return asdict(trade) | {"settings": settings, "frontier": list(map(asdict, trade.frontier))}
