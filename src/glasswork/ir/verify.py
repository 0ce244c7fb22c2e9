"""Checks what holds of a whole graph. That each node is well typed was checked when it was made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from glasswork.errors import ModelError
from glasswork.ir.graph import Graph
from glasswork.ir.index import variables
from glasswork.ir.node import variables_in
from glasswork.ir.op import KERNEL_ONLY, PARAMETERS, Op


def verify(graph: Graph) -> None:
    """Raises ModelError for the first fault found."""
    if not graph.outputs:
        raise ModelError("the graph has no outputs")
    _verify_nodes(graph)
    _verify_parameters(graph)
    _verify_symbols(graph)


def _verify_nodes(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op in KERNEL_ONLY:
            raise ModelError(f"layer {graph.layer(node)!r}: {node.op} may stand only inside a kernel")
        if (layer := _repeated(graph.layers.get(node, ()))) is not None:
            raise ModelError(f"a node lists the layer {layer!r} twice")


def _verify_parameters(graph: Graph) -> None:
    for node in graph.inputs:
        if node.op is not Op.INPUT:
            raise ModelError(f"expected only inputs in the list of inputs, but found {node}")
    listed = set(graph.inputs)
    parameters = [node for node in graph.nodes if node.op in PARAMETERS]
    for node in parameters:
        if node.op is Op.INPUT and node not in listed:
            raise ModelError(f"input {node.attrs['name']!r} is used, but is not in the list of inputs")
        if node.op is Op.WEIGHT and variables(*node.shape):
            raise ModelError(f"weight {node.attrs['name']!r} needs a fixed shape, but is {node.type}")
    for nodes in (graph.inputs, parameters):
        if (name := _repeated(node.attrs["name"] for node in nodes)) is not None:
            raise ModelError(f"two parameters are named {name!r}")


def _verify_symbols(graph: Graph) -> None:
    symbols = sorted(variables_in(graph.nodes), key=lambda var: var.name)
    if (name := _repeated(var.name for var in symbols)) is not None:
        raise ModelError(f"the symbol {name!r} has two different ranges")
    for var in symbols:
        if not isinstance(var.last, int | None) or not 0 <= var.first <= var.high:
            raise ModelError(f"the symbol {var.name!r} cannot range from {var.first} to {var.last}")


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
