"""Describes a compilation as a whole: its totals, what each pass did, and its working memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from statistics import median

from glasswork.ir.choices import Json
from glasswork.trace.model import Compilation, Phase, Plan, Trace
from glasswork.view.steps import Steps


def overview(trace: Trace, compilation: Compilation, steps: Steps) -> Json:
    request, nodes, runs = compilation.request, compilation.graph.nodes.values(), steps.run_seconds()
    return {
        "subject": request.subject.name,
        "target": {"name": request.target.name, "cpu": request.target.cpu},
        "options": request.options,
        "sizes": steps.plan.sizes if steps.plan else {},
        "layers": len({layer for node in nodes for layer in node.layers}),
        "operations": sum(bool(node.inputs) for node in nodes),
        "passes": [
            {"name": x.name, "summary": x.summary, "first": x.rewrites.start, "rewrites": len(x.rewrites)}
            for x in compilation.passes
            if x.rewrites
        ],
        "compile_seconds": _covered(compilation.phases),
        "run_seconds": median(runs) if runs else None,
        "runs": len(runs),
        "memory": steps.plan and _memory(steps.plan),
        "crash": compilation.crash and vars(compilation.crash),
        "recorded": {name: getattr(trace, name) for name in ("machine", "program", "began", "versions")},
    }


def _covered(phases: Iterable[Phase]) -> float | None:
    """Returns the time for which any phase was at work. Weights may be prepared long after compiling."""
    seconds = reached = 0.0
    for start, end in sorted((x.start, x.end) for x in phases if x.end is not None):
        seconds += max(0, end - max(start, reached))
        reached = max(reached, end)
    return seconds or None


def _memory(plan: Plan) -> Json:
    """Returns the arena's buffers, each from the step that first uses it to the last."""
    totals: Counter[str] = Counter()
    for buffer in plan.buffers:
        totals[buffer.home] += buffer.nbytes
    return {
        "arena": plan.arena_bytes,
        "weights": totals["weight"] + totals["prepared"],
        "buffers": [
            {"bytes": x.nbytes, "offset": x.offset, "first": x.first, "last": x.last}
            for x in plan.buffers
            if x.offset is not None
        ],
    }
