"""Makes a plan of a compilation that a trace holds, for `diff` and `replay`."""

from __future__ import annotations

from glasswork.engine.engine import Engine, GraphKey
from glasswork.engine.options import Options
from glasswork.engine.places import Place
from glasswork.engine.plan import EnginePlan
from glasswork.engine.weights import WeightSet
from glasswork.ir.choices import Choices, Forms
from glasswork.ir.graph import Graph
from glasswork.ir.text import hash_graph
from glasswork.program.observing import Origin
from glasswork.program.program import Program
from glasswork.support.cache import Cache
from glasswork.trace.model import Compilation, Request


class RecordedEngine(Engine):
    """Compiles for a recorded request. It shares only object code, since a trace may be a stranger's."""

    def __init__(self, request: Request, code_cache: Cache, place: Place) -> None:
        options = Options(device=str(request.options.get("device", "cpu")), tuned=False)
        super().__init__(options, place=place, code_cache=code_cache)
        self._request, self.keeps_text = request, True

    def gate(self, held: Forms = frozenset()) -> Choices:
        request = self._request
        return Choices(request.forced, request.disabled, request.seed, request.tuned, request.defaults)

    def check_tactics(self, *_: object) -> None:
        """Accepts stale choices, whose effect a comparison with the trace shows."""

    def plan(self, graph: Graph, origin: Origin) -> EnginePlan:
        key = GraphKey(hash_graph(graph), self._request.donated)
        return EnginePlan(self, key, graph, origin, WeightSet(), None, is_resident=False)


def compile_again(compilation: Compilation, cache: Cache) -> Program:
    """Takes a recorded graph through today's compiler, as it was asked for then. A `record` block sees it."""
    request, sizes = compilation.request, compilation.plan.sizes if compilation.plan else {}
    engine, subject = RecordedEngine(request, cache, Place(request.target, 1, None)), request.subject
    origin = Origin(subject.name, subject.path, subject.hash, sizes)
    return engine.plan(compilation.graph.to_ir(subject.name), origin).program
