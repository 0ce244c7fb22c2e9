"""Links the lines of a kernel's listings to one another, and to the layers that they compute.

A stage's expressions keep their form from the draft to the loops, and only their leaves change. So the
operations of two levels are paired by walking both from the root, and the compiler tracks nothing.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.kernel.kernel import Kernel, Stage
from glasswork.kernel.loops import Loops, Store, each_statement
from glasswork.kernel.loops_text import LoopsText
from glasswork.kernel.text import format_kernel
from glasswork.schedule.plan import Step

_DEFINES = re.compile(r" *v\d+: ")
_LITERALS = frozenset({Op.CONSTANT, Op.INDEX})  # Equal ones are one node, whichever layers they serve.
_LEAVES = _LITERALS | {Op.LOAD, Op.VALUE, Op.PICK, Op.CHECK}  # Lowering may put anything in their place.


class StageLines:
    """Knows the stage and the operation on each line of a kernel's text."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        head = len(_lines_of(kernel, ()))
        self.stages: list[int | None] = [None] * head
        self._nodes: list[Node | None] = [None] * head
        for number, stage in enumerate(kernel.stages):
            *lines, _ = _lines_of(kernel, (stage,))[head:]
            parts = stage.operands, stage.inner[len(stage.operands) :], stage.epilogue
            printed = (node for roots in parts for node in walk(roots))
            self._nodes += [*(next(printed) if _DEFINES.match(x) else None for x in lines), stage.value]
            self.stages += [number] * (len(lines) + 1)

    def layers(self, step: Step) -> tuple[int | None, ...]:
        """Returns each line's layer as a place in `step.layers`. The loops and sums are the anchor's."""
        if len(step.credits) != len(self._kernel.stages):
            return ()
        found = []
        for stage, credit in zip(self._kernel.stages, step.credits, strict=True):
            layers: dict[Node | None, str] = {None: credit.layers[0]}
            for root, written in zip([*stage.inner, stage.value], credit.roots, strict=False):
                pairs = _paired(root, written)
                layers |= {x: credit.operations[y] for x, y in pairs if y in credit.operations}
            for node in reversed(stage.nodes):  # A load or a constant goes with its user.
                layers |= {x: layers.get(node, layers[None]) for x in node.inputs if x not in layers}
            found.append(layers)
        places = {layer: k for k, layer in enumerate(step.layers)}
        return tuple(
            None if k is None else places.get(found[k].get(node, found[k][None]), 0)
            for k, node in zip(self.stages, self._nodes, strict=True)
        )

    def behind(self, loops: Loops, text: LoopsText) -> tuple[tuple[int, ...], ...]:
        """Returns for each line of the loops the lines that it computes, where that can be told."""
        launches = (statement for launch in loops.launches for statement in launch.body)
        stores = [x for x in each_statement(launches) if isinstance(x, Store)]
        behind: defaultdict[int, set[int]] = defaultdict(set)
        for number, stage in enumerate(self._kernel.stages):
            own = [k for k, each in enumerate(text.stage_of_line) if each == number]
            spelled = {node for k in own for node in text.nodes_of_line[k]}
            lines = [k for k, each in enumerate(self.stages) if each == number]
            line_of = {self._nodes[k]: k for k in lines[:-1]}
            stored = [x for x in stores if x.access.buffer == stage.buffer]
            origins: dict[Node, int] = {}
            for root, value in _candidates(stage, stored, spelled):
                origins |= {y: line_of[x] for x, y in _paired(root, value) if x.op not in _LITERALS}
            for k in own:
                behind[k].update(origins[node] for node in text.nodes_of_line[k] if node in origins)
            for store in stored:
                behind[text.line_of_statement[id(store)]].add(lines[-1])
        return tuple(tuple(sorted(behind[k])) for k in range(len(text.stage_of_line)))


def _lines_of(kernel: Kernel, stages: tuple[Stage, ...]) -> list[str]:
    return format_kernel(replace(kernel, stages=stages)).split("\n")


def _candidates(
    stage: Stage, stores: Sequence[Store], spelled: Iterable[Node]
) -> Iterator[tuple[Node, Node]]:
    """Yields a stage's expressions, each with one of the loops that may be its value at some point."""
    computed = [root for root in stage.inner if root.op not in _LEAVES]
    yield from ((root, node) for node in spelled for root in computed if node.op is root.op)
    values = {store.value: None for store in stores}
    while shuffles := [x for x in values if x.op is Op.SHUFFLE]:  # A tile may be transposed for storing.
        values = {y: None for x in values for y in (x.inputs if x in shuffles else [x])}
    yield from ((stage.value, value) for value in values)


def _paired(root: Node, other: Node) -> list[tuple[Node, Node]]:
    """Returns the nodes that stand in the same places under two roots, or none if their forms differ."""
    pairs, seen = [(root, other)], {(root, other)}
    for x, y in pairs:
        if x.op in _LEAVES:
            continue
        if x.op is not y.op or len(x.inputs) != len(y.inputs):
            return []
        pairs += [pair for pair in zip(x.inputs, y.inputs, strict=True) if pair not in seen]
        seen.update(zip(x.inputs, y.inputs, strict=True))
    return pairs
