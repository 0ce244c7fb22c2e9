"""Measures how far the outputs of a quantised graph depend on which way its near ties are rounded.

Two right programs differ in the last bits of a float, so now and then they round it to different codes. Later
layers spread that step, up to about the error of quantising itself. How far depends on the model and its
inputs, so it is measured: the reference device runs again, with each value nudged before it becomes a code.

    cast(round(x) + zero, u8)  ->  cast(round(x + 2e-6 * (|x| + 128)) + zero, u8)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from glasswork.ir import ops
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.support.comparison import Comparison, Tolerance, compare

# Shares of a value's size, about the error of a float32 sum. The first two move every code that the
# others do. Those are more samples, for an output so small that the first two may move it little by chance.
_NUDGES = (2e-6, -2e-6, 1.5e-6, -1.5e-6, 1e-6, -1e-6, 5e-7, -5e-7)
# A sum that cancels has the error of its terms, which span the codes. So this is added to each value's size.
_TYPICAL_STEPS = 128
# No code is further from zero. The limit keeps infinities as they are.
_MOST_STEPS = 1 << 16
# A right program is one more sample, and may well be somewhat further off than those that were taken.
_MARGIN = 2


def quantisers(graph: Graph) -> set[Node]:
    """Returns the nodes that round to a code of up to 16 bits."""
    casts = (x for x in graph.nodes if x.op is Op.CAST and x.dtype.is_integer and x.dtype.bits <= 16)
    wholes = (x.inputs[0] for x in casts)
    return {x for whole in wholes for x in (whole, *whole.inputs) if x.op is Op.ROUND}


def nudged(graph: Graph, nudge: float) -> Graph:
    """Returns the graph with each value moved by this share of its size before it is rounded to a code."""
    if not nudge:
        return graph
    roundings, made = quantisers(graph), dict[Node, Node]()
    for node in graph.nodes:
        inputs = [made[x] for x in node.inputs]
        if node in roundings:
            inputs = [x + ops.minimum(abs(x) + _TYPICAL_STEPS, _MOST_STEPS) * nudge for x in inputs]
        made[node] = node.with_inputs(inputs)
    outputs = {name: made[x] for name, x in graph.outputs.items()}
    return Graph(graph.inputs, outputs, {made[x]: graph.layers[x] for x in made if x in graph.layers})


class RoundingNoise:
    """Compares outputs with room for other roundings. It runs nothing until a comparison needs that room.

    `run` gives the reference device's outputs under a nudge, and is None if nothing is quantised.
    """

    def __init__(self, run: Callable[[float], Mapping[str, Array]] | None) -> None:
        self._run = run
        self._slack: dict[str, float] = {}
        self._samples = self._sample()

    @staticmethod
    def of(graph: Graph, outputs_of: Callable[[Graph], Mapping[str, Array]]) -> RoundingNoise:
        return RoundingNoise((lambda nudge: outputs_of(nudged(graph, nudge))) if quantisers(graph) else None)

    def compare(self, name: str, got: Array, want: Array, tolerance: Tolerance) -> Comparison:
        """Compares one output. A tolerance that the user gave is never widened."""
        result = compare(got, want, tolerance)
        while result.problem and tolerance.is_default:
            result = compare(got, want, replace(tolerance, slack=self._slack.get(name, 0.0)))
            if result.problem and not next(self._samples, False):
                break
        return result

    def measure(self) -> None:
        """Takes all the samples at once, for a process whose children would otherwise each take them."""
        for _ in self._samples:
            pass

    def _sample(self) -> Iterator[bool]:
        if self._run is None:
            return
        exact = self._run(0.0)
        for number, nudge in enumerate(_NUDGES):
            if number == 2 and not any(self._slack.values()):
                return
            for name, array in self._run(nudge).items():
                moved = compare(array, exact[name], Tolerance()).max_error or 0.0
                self._slack[name] = max(self._slack.get(name, 0.0), _MARGIN * moved)
            yield True
