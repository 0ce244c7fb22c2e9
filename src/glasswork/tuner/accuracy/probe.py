"""Builds a graph that can take on any mixture of precisions without being compiled again.

    contract(x, w)   ->   select(switch == 1, <the product in int8>, <the product in int16>)

It computes each product in every way that is in question, and an input for each layer picks one. So the error
of a layer, or of a mixture, costs a run of the model, where a compilation would take fifty times as long.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from glasswork.ir import ops
from glasswork.ir.choices import Choices, Json
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node, transform
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.passes.precision import choose_precision
from glasswork.passes.storage import choose_storage, learned_nodes

# By a product's name: the name of its input, and the choices for each value of that.
Switches = Mapping[str, tuple[str, Sequence[Mapping[str, Json]]]]


def activations(graph: Graph) -> dict[Node, Node]:
    """Returns, for each product with weights, its other operand."""
    learned = learned_nodes(graph)
    products = (x for x in graph.nodes if x.op is Op.CONTRACT and len(learned.intersection(x.inputs)) == 1)
    return {node: next(x for x in node.inputs if x not in learned) for node in products}


def probe_graph(graph: Graph, switches: Switches, target: Target) -> Graph:
    """Takes a simplified graph, in which the products have the names that their choices go by."""
    operands, done, inputs = activations(graph), dict[Node, Node](), dict.fromkeys(graph.inputs)
    for node in graph.nodes:
        if node not in operands or graph.names[node] not in switches:
            done[node] = node.with_inputs([done[x] for x in node.inputs])
            continue
        name, options = switches[graph.names[node]]
        inputs[switch := ops.input_(name, DType.i32, ())] = None
        result, *others = map(partial(_rounded, node, operands[node], done, target), options)
        for value, other in enumerate(others, 1):
            result = ops.select(ops.equal(switch, value), other, result)
        done[node] = result
    outputs = {name: done[node] for name, node in graph.outputs.items()}
    return Graph(tuple(inputs), outputs, {done[node]: layers for node, layers in graph.layers.items()})


def _rounded(
    product: Node, x: Node, done: Mapping[Node, Node], target: Target, choices: Mapping[str, Json]
) -> Node:
    """Takes one product through the passes that round. They have to see its window and padding."""
    views = []
    source = x
    while source.op in (Op.WINDOW, Op.PAD):
        views.append(source)
        source = source.inputs[0]
    operand = hole = ops.input_("activations", source.dtype, source.shape)
    for view in reversed(views):
        operand = view.with_inputs([operand, *(done[fill] for fill in view.inputs[1:])])
    alone = product.with_inputs([operand if each is x else each for each in product.inputs])
    graph, gate = Graph((hole,), {"y": alone}), Choices(defaults=choices)
    (result,) = choose_precision(choose_storage(graph, target, gate), target, gate).outputs.values()
    return transform([result], lambda node: done[source] if node is hole else node)[result]
