"""Describes a compilation as a whole: its totals, what each pass did, and its working memory."""

from __future__ import annotations

from collections import Counter
from statistics import median

from glasswork.ir.choices import Json
from glasswork.trace.joining import busy_seconds
from glasswork.trace.model import Compilation, Plan, Trace
from glasswork.view.steps import Steps


def overview(trace: Trace, compilation: Compilation, steps: Steps) -> Json:
    request, nodes, runs = compilation.request, compilation.graph.nodes.values(), steps.run_seconds()
    return {
        "subject": request.subject.name,
        "target": {"name": request.target.name, "cpu": request.target.cpu},
        "options": request.options,
        "sizes": steps.plan.sizes if steps.plan else {},
        "layers": len(steps.layers),
        "operations": sum(node.is_operation for node in nodes),
        "passes": [
            {"name": x.name, "summary": x.summary, "first": x.rewrites.start, "rewrites": len(x.rewrites)}
            for x in compilation.passes
            if x.rewrites
        ],
        "compile_seconds": busy_seconds(compilation.phases) or None,
        "run_seconds": median(runs) if runs else None,
        "runs": len(runs),
        "is_profiled": any(trace.compilations[x.compilation].profile for x in compilation.segments),
        "memory": steps.plan and _memory(steps.plan),
        "crash": compilation.crash and vars(compilation.crash),
        "recorded": {name: getattr(trace, name) for name in ("machine", "program", "began", "versions")},
    }


def _memory(plan: Plan) -> Json:
    """Returns the arena's buffers, each from the step that first uses it to the last."""
    totals: Counter[str] = Counter()
    for buffer in {(x.home, x.name): x for x in plan.buffers}.values():  # Segments share weights.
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
