"""Finds the first layer whose value is wrong, in the very program that gave a wrong result.

Each value that the program stores is compared with what the reference makes of the user's own graph. A kernel
computes several layers and stores only the last. If the rewritten graph is already wrong there when it is
interpreted, that tells which of them is at fault. If not, the kernel is, and it goes by its anchor's name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from itertools import chain

import numpy as np

from glasswork.debug.subject import Subject
from glasswork.debug.values import Written, watch
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.runtime.comparison import Tolerance, compare
from glasswork.runtime.passes import PASSES
from glasswork.runtime.program import Program
from glasswork.runtime.weights import WeightStore
from glasswork.runtime.wording import count
from glasswork.schedule.slots import Home, Slot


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
    steps: tuple[int, ...]  # those before the last store values that the model lacks, so cannot be checked
    layers: tuple[str, ...]  # all that the steps compute


def find_blame(subject: Subject, program: Program, choices: Layers, tolerance: Tolerance) -> Blame | None:
    """None if every step agrees with the reference, and the outputs are finite.

    `program` is what the subject's graph became under the `choices`.
    """
    return _Inspection(subject, program, choices, tolerance).run()


class _Inspection:
    def __init__(self, subject: Subject, program: Program, choices: Layers, tolerance: Tolerance) -> None:
        self._subject, self._program, self._choices = subject, program, choices
        self._asked, self._usual = tolerance.under(choices), Tolerance().under(choices)
        graph = subject.graph
        # Nodes are interned, so with each of them an output, the same passes tell what each one became.
        self._became = dict(zip(graph.nodes, self._rewritten(graph.nodes).outputs.values(), strict=True))
        names = self._rewritten(graph.outputs.values()).names
        stored = {step.stored.name for step in program.steps if step.stored}
        self._originals: dict[str, list[Node]] = defaultdict(list)
        for node in _computed_from_inputs(graph):
            if names.get(self._became[node]) in stored:
                self._originals[names[self._became[node]]].append(node)
        self._want = subject.reference(node for nodes in self._originals.values() for node in nodes)
        self._wrong: list[tuple[Node, Blame]] = []
        self._slightly_wrong: list[tuple[Node, Blame]] = []  # only by a tolerance tighter than the usual
        self._infinite: dict[Slot, tuple[Node, Blame]] = {}  # for each such buffer, where that began
        self._unchecked: dict[Slot, set[int]] = {}  # values that the model lacks, and the steps behind each

    def run(self) -> Blame | None:
        subject, store = self._subject, WeightStore(self._subject.source)
        watch(self._program, subject.weights, store, subject.feeds, subject.sizes, subject.threads, self._see)
        for node, blame in self._wrong or self._slightly_wrong:
            return self._in_rewriting(node, blame) or blame
        for slot, (node, blame) in self._infinite.items():
            if slot.home is Home.OUTPUT:
                return self._in_model(node, blame)
        return None

    def _rewritten(self, outputs: Iterable[Node]) -> Graph:
        graph = self._subject.graph
        graph = Graph(graph.inputs, {str(k): node for k, node in enumerate(outputs)}, graph.layers)
        gate = self._subject.options.gate(self._choices)
        for each in PASSES:
            graph = each.run(graph, self._subject.target, gate)
        return graph

    def _see(self, written: Written) -> None:
        if self._wrong:
            return
        step = self._program.steps[written.step]
        assert step.stored is not None
        steps = {written.step}.union(*(self._unchecked.get(slot, ()) for slot in step.slots))
        if written.name not in self._originals:
            self._unchecked[step.stored.slot] = steps
        for node in self._originals.get(written.name, ()):
            got, want = written.array, self._want[node]
            if blame := self._judge(got, want, self._kernel_of(sorted(steps))):
                is_usual = compare(got, want, self._usual).problem is None
                (self._slightly_wrong if is_usual else self._wrong).append((node, blame))
            elif problem := _not_finite(got):
                here = replace(
                    self._kernel_of(sorted(steps)), cause=Cause.MODEL, is_finite=False, problem=problem
                )
                self._infinite[step.stored.slot] = self._beginning(steps) or (node, here)

    def _beginning(self, steps: Iterable[int]) -> tuple[Node, Blame] | None:
        """Where it began, if the steps read something that is not finite."""
        read = (slot for number in steps for slot in self._program.steps[number].slots)
        return next((self._infinite[slot] for slot in read if slot in self._infinite), None)

    def _kernel_of(self, steps: Sequence[int]) -> Blame:
        """With no problem yet. It names a layer that takes several steps, as by Winograd's algorithm."""
        computed = [self._program.steps[number].layers for number in steps]
        layer = next(layers[0] for layers in computed if layers[0] in computed[-1])
        return Blame(layer, Cause.KERNEL, True, "", tuple(steps), tuple(dict.fromkeys(chain(*computed))))

    def _judge(self, got: Array, want: Array, suspect: Blame) -> Blame | None:
        problem = compare(got, want, self._asked).problem
        if problem is None:
            return None
        return replace(suspect, problem=problem, is_finite=not (np.isfinite(want) & ~np.isfinite(got)).any())

    def _in_rewriting(self, node: Node, blame: Blame) -> Blame | None:
        unseen = self._unseen(node)
        values = self._subject.reference([*unseen, *(self._became[x] for x in unseen)])
        for x in unseen:
            suspect = replace(blame, layer=self._subject.graph.layer(x), cause=Cause.GRAPH)
            if found := self._judge(values[self._became[x]], values[x], suspect):
                return found
        return None

    def _in_model(self, node: Node, blame: Blame) -> Blame:
        for x, value in self._subject.reference(self._unseen(node)).items():
            if problem := _not_finite(value):
                return replace(blame, layer=self._subject.graph.layer(x), problem=problem)
        return blame

    def _unseen(self, node: Node) -> list[Node]:
        """The node, after those on the way to it from the values that were stored before."""
        graph = self._subject.graph
        on_the_way = set(walk([node], known=self._want.keys() - {node}))
        return [x for x in _computed_from_inputs(graph) if x in on_the_way]


def _computed_from_inputs(graph: Graph) -> list[Node]:
    """The others are weights and constants, whose faults are put down to the layers that use them."""
    found = dict.fromkeys(graph.inputs)
    for node in graph.nodes:
        if any(x in found for x in node.inputs):
            found[node] = None
    return [node for node in found if node.op is not Op.INPUT]


def _not_finite(array: Array) -> str | None:
    number = array.size - np.count_nonzero(np.isfinite(array))
    return f"{number:,} of {count(array.size, 'element')} with no finite value" if number else None
