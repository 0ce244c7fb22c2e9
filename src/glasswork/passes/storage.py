"""Chooses the type in which each contraction's float32 weights are kept. The arithmetic stays float32.

    contract(x, w)   ->   contract(x, cast(cast(w, f16), f32))

The inner cast is made once, at load, and the outer one as the weights are read. Anything but float32 rounds
the weights, so it is never the compiler's own choice.
"""

from __future__ import annotations

from glasswork.ir import ops
from glasswork.ir.choices import Choices, one_of
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import VIEWS, Op
from glasswork.ir.pattern import Contract, wildcards
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.target import Target
from glasswork.kernel.estimates import least
from glasswork.schedule.decoding import decoded_nodes
from glasswork.schedule.fusion import static_nodes

WEIGHTS = "weights"

_TYPES = {dtype.value: dtype for dtype in (DType.f32, DType.f16, DType.bf16)}
_SPACE = one_of(list(_TYPES), DType.f32.value, [DType.f32.value])

a, b = wildcards("a b")


def choose_storage(graph: Graph, target: Target, choices: Choices) -> Graph:
    static = static_nodes(graph)
    learned = (_made_from_weights(graph) & static) - decoded_nodes(graph.nodes, static).keys()

    @rule(Contract(a, b), required=True)
    def narrow_weights(node: Node, name: str) -> Node | None:
        weights = [x for x in node.inputs if x in learned and _would_shrink(x)]
        if len(weights) != 1 or node in static or node.dtype is not DType.f32:
            return None
        stored = ops.cast(weights[0], _TYPES[choices.choose(name, WEIGHTS, _SPACE)])
        return node.with_inputs([ops.cast(stored, x.dtype) if x in weights else x for x in node.inputs])

    return rewrite(graph, [narrow_weights], choices)


def _made_from_weights(graph: Graph) -> set[Node]:
    """Not all that is known at load is a weight: a range is not, nor is the gradient of a mean."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.op is Op.WEIGHT or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _would_shrink(operand: Node) -> bool:
    """Tells whether a copy would be smaller. It is not if it spells out what views only repeat."""
    source = operand
    while source.op in VIEWS:
        source = source.inputs[0]
    return least(operand.size) <= least(source.size)
