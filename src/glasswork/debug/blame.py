"""Finds the first layer whose value is wrong, in the very program that gave a wrong result.

The way from the model to the program is checked in two halves, each on the reference device. The graph after
each pass is compared with the user's own, which finds a wrong rule or algorithm, or weights that overflow.
Each value that the program stores is compared with its node in the last graph, which finds a wrong kernel.
So a value that the model lacks, such as a Winograd transform or three merged products, is checked too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from glasswork.debug.subject import Subject
from glasswork.debug.values import Written, output_steps, watch
from glasswork.execute.weights import WeightStore
from glasswork.ir import ops
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.passes.table import PASSES, GraphPass
from glasswork.program.program import Program, kernel_steps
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
    step: int | None = None  # of a wrong kernel


def find_blame(subject: Subject, program: Program, choices: Layers, tolerance: Tolerance) -> Blame | None:
    """Returns the first wrong layer, or None if every step is right and the outputs are finite.

    `program` is what the subject's graph became under the `choices`.
    """
    return _Inspection(subject, choices, tolerance).run(program)


_Compare: TypeAlias = Callable[[Array, Array, Tolerance], Comparison]


class _Finding(NamedTuple):
    blame: Blame
    is_slight: bool  # wrong only by a tolerance that is tighter than the usual


class _Inspection:
    def __init__(self, subject: Subject, choices: Layers, tolerance: Tolerance) -> None:
        self._subject, self._choices = subject, choices
        self._asked, self._usual = tolerance.under(choices), Tolerance().under(choices)
        self._graphs = [subject.graph]  # and then the result of each pass
        for each in PASSES:
            self._graphs.append(self._through(each, self._graphs[-1]))
        self._want = subject.outputs_of(subject.graph)
        self._noise = RoundingNoise.of(subject.graph, subject.outputs_of)

    def run(self, program: Program) -> Blame | None:
        """Returns the earliest blame. A kernel ranks at its last layer, after a wrong graph inside it."""
        graph = self._subject.graph
        places = {layer: k for k, node in enumerate(graph.nodes) for layer in graph.layers.get(node, ())}
        findings = [*self._in_passes(), *self._in_kernels(program)]
        findings.sort(key=lambda x: (x.is_slight, max(places.get(layer, 0) for layer in x.blame.layers)))
        return findings[0].blame if findings else _in_model(self._subject, self._want)

    def _through(self, each: GraphPass, graph: Graph) -> Graph:
        return each.run(graph, self._subject.target, self._subject.options.gate(self._choices))

    def _in_passes(self) -> Iterator[_Finding]:
        """Looks into the first pass that leaves the outputs wrong."""
        for each, before, after in zip(PASSES, self._graphs, self._graphs[1:], strict=False):
            if after is not before and self._are_wrong(self._subject.outputs_of(after)):
                yield from self._in_pass(each, before)
                return

    def _are_wrong(self, outputs: Mapping[str, Array]) -> bool:
        results = (self._noise.compare(name, outputs[name], x, self._asked) for name, x in self._want.items())
        return any(result.problem for result in results)

    def _in_pass(self, each: GraphPass, graph: Graph) -> Iterator[_Finding]:
        # With every node as an output, the pass tells what each one becomes.
        exposed = Graph(graph.inputs, {str(k): node for k, node in enumerate(graph.nodes)}, graph.layers)
        became = dict(zip(graph.nodes, self._through(each, exposed).outputs.values(), strict=True))
        # The other nodes only take over their inputs' errors, which may grow until an output shows them.
        replaced = [x for x in graph.nodes if became[x] is not x.with_inputs([became[y] for y in x.inputs])]
        suspects = [*replaced, *graph.outputs.values()]
        values = self._subject.values_of([*suspects, *(became[x] for x in suspects)])
        noise = self._noise_in(suspects)
        for x in suspects:
            yield from self._judge(noise(x), values[became[x]], values[x], Cause.GRAPH, (graph.layer(x),))

    def _in_kernels(self, program: Program) -> list[_Finding]:
        """Returns the kernels' findings, up to the first that is wrong by the usual tolerance."""
        subject, last = self._subject, self._graphs[-1]
        nodes = {name: node for node, name in last.names.items()}
        stored = [nodes[step.stored.name] for step in kernel_steps(program.steps) if step.stored]
        values = subject.values_of([*stored, *last.outputs.values()])
        noise = self._noise_in([*stored, *last.outputs.values()])
        findings: list[_Finding] = []

        def see(x: Written) -> None:
            if all(finding.is_slight for finding in findings):
                node = nodes[x.name]
                findings.extend(
                    self._judge(noise(node), x.array, values[node], Cause.KERNEL, x.layers, x.step)
                )

        store = WeightStore(subject.source, subject.place.gpu)
        outputs = watch(program, subject.weights, store, subject.feeds, subject.sizes, subject.threads, see)
        for name, number in output_steps(program).items():
            see(Written(last.names[last.outputs[name]], number, program.steps[number].layers, outputs[name]))
        return findings

    def _noise_in(self, nodes: Sequence[Node]) -> Callable[[Node], _Compare]:
        """Returns a function that gives each node's own comparison, with room for other roundings."""
        names = {node: str(k) for k, node in enumerate(nodes)}
        graph = Graph(self._subject.graph.inputs, {name: node for node, name in names.items()})
        noise = RoundingNoise.of(graph, self._subject.outputs_of)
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
            blame = Blame(layers[0], cause, is_finite, problem, layers, step)
            yield _Finding(blame, is_slight=compare(got, want, self._usual).problem is None)


def _in_model(subject: Subject, outputs: Mapping[str, Array]) -> Blame | None:
    """Traces a non-finite output back to its origin, ignoring infinities that reach no output."""
    graph = subject.graph
    node = next((graph.outputs[name] for name, x in outputs.items() if not np.isfinite(x).all()), None)
    if node is None:
        return None
    ranges = _ranges(subject)
    flawed = {x for x, (low, high) in ranges.items() if not -np.inf < low or not high < np.inf}
    while sources := [x for x in node.inputs if x in flawed]:
        node = min(sources, key=lambda x: ranges[x][1] < np.inf)  # A mask has only minus infinity.
    value = subject.values_of([node])[node]
    problem = f"{np.count_nonzero(~np.isfinite(value)):,} of {count(value.size, 'element')}"
    layer = graph.layer(node)
    return Blame(layer, Cause.MODEL, False, f"{problem} with no finite value", (layer,))


def _ranges(subject: Subject) -> dict[Node, tuple[float, float]]:
    """Returns the least and greatest element of each value that depends on the inputs."""
    static = static_nodes(subject.graph)
    floats = [x for x in subject.graph.nodes if x not in static and x.dtype.is_float]
    ends = {x: [ops.reduce(x, op, range(x.rank)) for op in (Op.MIN, Op.MAX)] for x in floats}
    values = subject.values_of(end for pair in ends.values() for end in pair)
    return {x: (values[low].item(), values[high].item()) for x, (low, high) in ends.items()}
