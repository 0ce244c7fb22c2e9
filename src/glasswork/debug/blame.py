"""Finds the first layer whose value is wrong, in the very program that gave a wrong result.

The way from the model to the program is checked in two halves, each on the reference device. The graph after
each pass is compared with the user's own, which finds a wrong rule or algorithm, or weights that overflow.
Each value that the program stores is compared with its node in the last graph, which finds a wrong kernel.
So a value that the model lacks, such as a Winograd transform or three merged products, is checked too.

Each run of a segment is checked by itself, on the inputs that the compiled code gave it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from glasswork.debug.segments import run_segments
from glasswork.debug.values import Written, output_steps, watch
from glasswork.engine.interpreted import interpret_graph
from glasswork.engine.planner import Planner, SegmentPlan
from glasswork.engine.relay import hand_over, hand_over_sequences
from glasswork.execute.results import on_host
from glasswork.ir import ops
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.passes.table import PASSES, GraphPass
from glasswork.program.domain import Sizes
from glasswork.program.program import kernel_steps
from glasswork.reference.rounding import RoundingNoise
from glasswork.schedule.fusion import static_nodes
from glasswork.support.comparison import Comparison, Tolerance
from glasswork.support.wording import count


class Cause(StrEnum):
    KERNEL = auto()
    GRAPH = auto()  # a rule, an algorithm or the weights' storage type
    MODEL = auto()  # the value is not finite on the reference device either


@dataclass(frozen=True)
class Blame:
    layer: str
    cause: Cause
    is_finite: bool
    problem: str
    layers: tuple[str, ...]  # all that a wrong kernel computes, or else the one
    step: int | None = None  # of a wrong kernel, in its segment's plan
    trip: int = 1  # which of the runs of its segment it was, since a loop makes many


def find_blame(
    planner: Planner, feeds: Mapping[str, Array], choices: Layers, tolerance: Tolerance
) -> Blame | None:
    """Returns the first wrong layer, or None if every step is right and the outputs are finite.

    `choices` are those of all the plans that serve the call.
    """
    search = _BlameSearch(tolerance.under(choices), Tolerance().under(choices))
    run_segments(planner, feeds, search.run)
    return search.verdict()


_Compare: TypeAlias = Callable[[Array, Array, Tolerance], Comparison]


class _Finding(NamedTuple):
    blame: Blame
    is_slight: bool  # wrong only by a tolerance that is tighter than the usual


class _SegmentRun(NamedTuple):
    """Holds one run of a segment, to repeat it on the reference device."""

    plan: SegmentPlan
    graph: Graph
    sizes: Sizes
    feeds: Mapping[str, Array]
    trip: int

    def outputs_of(self, graph: Graph) -> dict[str, Array]:
        """Runs any graph over the segment's inputs and weights."""
        weights = self.plan.weights
        return interpret_graph(graph, weights.files, weights.data, self.feeds, self.sizes)

    def values_of(self, nodes: Iterable[Node]) -> dict[Node, Array]:
        wanted = {str(number): node for number, node in enumerate(dict.fromkeys(nodes))}
        values = self.outputs_of(Graph(self.graph.inputs, wanted, self.graph.layers))
        return {wanted[name]: value for name, value in values.items()}


class _BlameSearch:
    def __init__(self, asked: Tolerance, usual: Tolerance) -> None:
        self._asked, self._usual = asked, usual
        self._graphs: dict[SegmentPlan, Graph] = {}
        self._trips: Counter[int | None] = Counter()  # by the place where a segment starts
        self._findings: list[_Finding] = []
        self._flaws = _FlawTracker()

    def run(self, plan: SegmentPlan, sizes: Sizes, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Runs a segment. It inspects each plan's first run, and later ones if their outputs are wrong."""
        outputs = {name: on_host(x) for name, x in plan.link(plan.weights).run(feeds, sizes).items()}
        if not all(finding.is_slight for finding in self._findings):
            return outputs
        if is_first := plan not in self._graphs:
            self._graphs[plan] = plan.graph()
        self._trips[place := plan.entry.place if plan.entry else None] += 1
        run = _SegmentRun(plan, self._graphs[plan], sizes, feeds, self._trips[place])
        inspection = _Inspection(run, self._asked, self._usual)
        if is_first or inspection.are_wrong(outputs):
            self._findings += inspection.findings()
        self._flaws.follow(run, outputs)
        return outputs

    def verdict(self) -> Blame | None:
        if self._findings:
            return min(self._findings, key=lambda finding: finding.is_slight).blame
        flaw = self._flaws.in_outputs()
        return _in_model(flaw) if flaw else None


class _Flaw(NamedTuple):
    """Locates a segment's output that is not finite."""

    run: _SegmentRun
    output: str
    inputs: Mapping[str, _Flaw]  # those of that run that were not finite already


class _FlawTracker:
    """Follows values that are not finite from one segment to the next.

    Each array of floats has a shadow, which holds a flaw's number where the array is not finite, and else 0.
    Shadows are handed over as the arrays are, so they pass through scan outputs and sequences too.
    """

    def __init__(self) -> None:
        self._flaws: list[_Flaw] = []  # numbered from 1
        self._shadows: dict[str, Array] = {}  # of the arrays at hand, which in the end are the outputs
        self._scans: defaultdict[str, list[Array]] = defaultdict(list)
        self._held: dict[str, Sequence[Array]] = {}

    def follow(self, run: _SegmentRun, outputs: Mapping[str, Array]) -> None:
        inputs = {name: flaw for name, x in self._shadows.items() if (flaw := self._first_in(x))}
        made = {name: self._shadow(x, _Flaw(run, name, inputs)) for name, x in outputs.items()}
        if handover := run.plan.handover:
            given = {name: self._shadow(on_host(x)) for name, x in run.feeds.items()}
            shadows = given | self._shadows | made
            made = hand_over(handover, shadows, self._scans)
            self._held = hand_over_sequences(handover, self._held, shadows, made)
        self._shadows = made

    def in_outputs(self) -> _Flaw | None:
        return next(filter(None, map(self._first_in, self._shadows.values())), None)

    def _shadow(self, array: Array, flaw: _Flaw | None = None) -> Array:
        """Returns an array's shadow. Integers are their own, since they may be positions in a sequence."""
        if array.dtype.kind in "biu":
            return array
        if flaw is None or (is_finite := np.isfinite(array)).all():
            return np.broadcast_to(np.float32(0), array.shape)
        self._flaws.append(flaw)
        return np.where(is_finite, np.float32(0), np.float32(len(self._flaws)))

    def _first_in(self, shadow: Array) -> _Flaw | None:
        if shadow.dtype.kind != "f" or not shadow.any():
            return None
        return self._flaws[int(shadow[shadow > 0].min()) - 1]


class _Inspection:
    def __init__(self, run: _SegmentRun, asked: Tolerance, usual: Tolerance) -> None:
        self._run, self._asked, self._usual = run, asked, usual
        self._graphs = [run.graph]  # and then the result of each pass
        self._want = run.outputs_of(run.graph)
        self._noise = RoundingNoise.of(run.graph, run.outputs_of)

    def findings(self) -> list[_Finding]:
        """Returns them in the model's order. A kernel ranks at its last layer, after a wrong graph in it."""
        graph = self._run.graph
        for each in PASSES:
            self._graphs.append(self._through(each, self._graphs[-1]))
        places = {layer: k for k, node in enumerate(graph.nodes) for layer in graph.layers.get(node, ())}
        findings = [*self._in_passes(), *self._in_kernels()]
        return sorted(findings, key=lambda x: max(places.get(layer, 0) for layer in x.blame.layers))

    def _through(self, each: GraphPass, graph: Graph) -> Graph:
        plan = self._run.plan
        return each.run(graph, plan.engine.place.target, plan.engine.options.gate(plan.compiled.choices))

    def _in_passes(self) -> Iterator[_Finding]:
        """Looks into the first pass that leaves the outputs wrong."""
        for each, before, after in zip(PASSES, self._graphs, self._graphs[1:], strict=False):
            if after is not before and self.are_wrong(self._run.outputs_of(after)):
                yield from self._in_pass(each, before)
                return

    def are_wrong(self, outputs: Mapping[str, Array]) -> bool:
        results = (self._noise.compare(name, outputs[name], x, self._asked) for name, x in self._want.items())
        return any(result.problem for result in results)

    def _in_pass(self, each: GraphPass, graph: Graph) -> Iterator[_Finding]:
        # With every node as an output, the pass tells what each one becomes.
        exposed = Graph(graph.inputs, {str(k): node for k, node in enumerate(graph.nodes)}, graph.layers)
        became = dict(zip(graph.nodes, self._through(each, exposed).outputs.values(), strict=True))
        # The other nodes only take over their inputs' errors, which may grow until an output shows them.
        replaced = [x for x in graph.nodes if became[x] is not x.with_inputs([became[y] for y in x.inputs])]
        suspects = [*replaced, *graph.outputs.values()]
        values = self._run.values_of([*suspects, *(became[x] for x in suspects)])
        noise = self._noise_in(suspects)
        for x in suspects:
            yield from self._judge(noise(x), values[became[x]], values[x], Cause.GRAPH, (graph.layer(x),))

    def _in_kernels(self) -> list[_Finding]:
        """Returns the kernels' findings, up to the first that is wrong by the usual tolerance."""
        run, program, last = self._run, self._run.plan.program, self._graphs[-1]
        nodes = {name: node for node, name in last.names.items()}
        stored = [nodes[x.name] for step in kernel_steps(program.steps) for x in step.stored]
        values = run.values_of([*stored, *last.outputs.values()])
        noise = self._noise_in([*stored, *last.outputs.values()])
        findings: list[_Finding] = []

        def see(x: Written) -> None:
            if all(finding.is_slight for finding in findings):
                node = nodes[x.name]
                findings.extend(
                    self._judge(noise(node), x.array, values[node], Cause.KERNEL, x.layers, x.step)
                )

        outputs = watch(run.plan, run.feeds, run.sizes, see)
        for name, number in output_steps(program).items():
            see(Written(last.names[last.outputs[name]], number, program.steps[number].layers, outputs[name]))
        return findings

    def _noise_in(self, nodes: Sequence[Node]) -> Callable[[Node], _Compare]:
        """Returns a function that gives each node's own comparison, with room for other roundings."""
        names = {node: str(k) for k, node in enumerate(nodes)}
        graph = Graph(self._run.graph.inputs, {name: node for node, name in names.items()})
        noise = RoundingNoise.of(graph, self._run.outputs_of)
        return lambda node: partial(noise.compare, names[node])

    def _judge(
        self,
        compare: _Compare,
        got: Array,
        want: Array,
        cause: Cause,
        layers: tuple[str, ...],
        step: int | None = None,
    ) -> Iterator[_Finding]:
        if problem := compare(got, want, self._asked).problem:
            is_finite = not (np.isfinite(want) & ~np.isfinite(got)).any()
            blame = Blame(layers[0], cause, is_finite, problem, layers, step, self._run.trip)
            yield _Finding(blame, is_slight=compare(got, want, self._usual).problem is None)


def _in_model(flaw: _Flaw) -> Blame:
    """Traces a non-finite output back to its origin, ignoring infinities that reach no output."""
    while True:
        run, ranges = flaw.run, _ranges(flaw.run)
        node = run.graph.outputs[flaw.output]
        flawed = {x for x, (low, high) in ranges.items() if not -np.inf < low or not high < np.inf}
        while sources := [x for x in node.inputs if x in flawed]:
            node = min(sources, key=lambda x: ranges[x][1] < np.inf)  # A mask has only minus infinity.
        if node.op is not Op.INPUT or node.attrs["name"] not in flaw.inputs:
            break
        flaw = flaw.inputs[node.attrs["name"]]
    value = run.values_of([node])[node]
    problem = f"{np.count_nonzero(~np.isfinite(value)):,} of {count(value.size, 'element')}"
    layer = run.graph.layer(node)
    return Blame(layer, Cause.MODEL, False, f"{problem} with no finite value", (layer,), trip=run.trip)


def _ranges(run: _SegmentRun) -> dict[Node, tuple[float, float]]:
    """Returns the least and greatest element of each value that depends on the inputs."""
    static = static_nodes(run.graph)
    floats = [x for x in run.graph.nodes if x not in static and x.dtype.is_float]
    ends = {x: [ops.reduce(x, op, range(x.rank)) for op in (Op.MIN, Op.MAX)] for x in floats}
    values = run.values_of(end for pair in ends.values() for end in pair)
    return {x: (values[low].item(), values[high].item()) for x, (low, high) in ends.items()}
