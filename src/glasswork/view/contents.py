"""Lists the documents, and the function that makes each. Nothing is made until it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import TypeAlias

from glasswork.ir.choices import Json
from glasswork.trace.model import Compilation, Trace
from glasswork.view.comparison import TraceComparison
from glasswork.view.drawing import Card, Grouped
from glasswork.view.kernels import kernel_assembly, kernel_levels, layer_details
from glasswork.view.models import ViewedModels, distinct_names
from glasswork.view.nodes import graph_cards
from glasswork.view.overview import overview
from glasswork.view.rewrites import rewrite_list, rewrite_step
from glasswork.view.searches import search_list, search_tree, trade_list
from glasswork.view.steps import Steps
from glasswork.view.tracks import tracks

Entry: TypeAlias = "DocumentFolder | Callable[[], Json]"

_GRAPHS_KEPT = 8  # Stepping on needs the graph that the last step ended with.


@dataclass
class DocumentFolder:
    make: Callable[[], Mapping[str, Entry]]

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        return self.make()


def contents(traces: Sequence[Trace]) -> DocumentFolder:
    models = cache(lambda: list(map(ViewedModels, traces)))
    labels = distinct_names([trace.name for trace in traces])
    entries: dict[str, Entry] = {
        "index": lambda: {"traces": list(map(_summary, models(), labels))},
        "trace": DocumentFolder(lambda: {str(k): _trace(x) for k, x in enumerate(models())}),
    }
    if len(traces) == 2:
        entries["comparison"] = DocumentFolder(lambda: _comparison(*models()))
    return DocumentFolder(lambda: entries)


def _comparison(a: ViewedModels, b: ViewedModels) -> dict[str, Entry]:
    comparison = TraceComparison(a, b)
    changes = [partial(comparison.code, change) for change in comparison.kernel_changes]
    return {"summary": comparison.summary, "change": _numbered(changes)}


def _summary(models: ViewedModels, label: str) -> Json:
    trace = models.trace
    compilations = [
        {
            "name": name,
            "graphs": [name for name, _ in _states(x)],
            "rewrites": len(x.history.rewrites),
            "has_plan": bool(x.plan and x.plan.steps),
            "has_steps": bool(x.plan.steps if x.plan else any(phase.kernel for phase in x.phases)),
            "has_times": bool(x.phases or x.runs),
            "crash": x.crash and {"where": x.crash.where, "error": x.crash.error},
        }
        for x, name in zip(models.compilations, models.labels(), strict=True)
    ]
    return {
        "name": label,
        "notes": trace.notes,
        "searches": len(trace.searches),
        "tunings": len(trace.tunings),
        "trades": len(trace.trades),
        "compiles": compilations,
        "opens_on": models.opens_on,
    }


def _trace(models: ViewedModels) -> DocumentFolder:
    trace, pairs = models.trace, zip(models.compilations, models.steps, strict=True)
    entries: dict[str, Entry] = {
        "compile": _numbered([DocumentFolder(partial(_compilation, trace, *pair)) for pair in pairs]),
        "timeline": partial(tracks, models),
        "searches": partial(search_list, trace),
        "trades": partial(trade_list, trace.trades),
        "search": _numbered([partial(search_tree, search) for search in trace.searches]),
    }
    return DocumentFolder(lambda: entries)


def _compilation(trace: Trace, compilation: Compilation, steps: Steps) -> dict[str, Entry]:
    rewrites, target = compilation.history.rewrites, compilation.request.target
    graph_after = lru_cache(_GRAPHS_KEPT)(compilation.history.graph)
    cards = cache(lambda count: graph_cards(graph_after(count)))
    graphs = [partial(cards, count) for _, count in _states(compilation)]
    return {
        "overview": partial(overview, trace, compilation, steps),
        "steps": steps.describe,
        "layers": partial(layer_details, compilation),
        "plan": DocumentFolder(partial(_groups, steps.cards, "step")),
        "graph": _numbered([DocumentFolder(partial(_groups, graph, "node")) for graph in graphs]),
        "nodes": lambda: _node_list([graph() for graph in graphs]),
        "rewrites": partial(rewrite_list, compilation, steps),
        "rewrite": _numbered([partial(rewrite_step, rewrites, graph_after, k) for k in range(len(rewrites))]),
        "kernel": _numbered([partial(kernel_levels, kernel) for kernel in steps.kernels]),
        "assembly": _numbered([partial(kernel_assembly, kernel, target) for kernel in steps.kernels]),
    }


def _states(compilation: Compilation) -> list[tuple[str, int]]:
    """Returns the graphs that can be seen whole, each with the number of rewrites that lead to it."""
    if not compilation.history.nodes:
        return []
    return [
        ("As imported", 0),
        *((f"After {x.name}", x.rewrites.stop) for x in compilation.passes if x.rewrites),
    ]


def _groups(cards: Callable[[], Sequence[Card]], noun: str) -> dict[str, Entry]:
    grouped = Grouped(cards(), noun)
    whole, *groups = grouped.spans()
    named = {"all": whole} | {f"{span.start}-{span.stop}": span for span in groups}
    return {name: partial(grouped.draw, span) for name, span in named.items()}


def _node_list(graphs: Sequence[Sequence[Card]]) -> Json:
    """Returns the search index: each op of each layer, in the last graph that has it."""
    found: dict[tuple[str, str], list[int]] = {}
    for number, cards in reversed(list(enumerate(graphs))):
        for card in cards:
            found.setdefault((card.title, card.layer), [number, card.id])
    return {"nodes": [[*names, *place] for names, place in found.items()]}


def _numbered(entries: Sequence[Entry]) -> DocumentFolder:
    return DocumentFolder(lambda: {str(number): entry for number, entry in enumerate(entries)})
