"""The graphs inside If, Loop and the like, which may read any value of the graphs around them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from onnx import AttributeProto, GraphProto, NodeProto

from glasswork.onnx.tensors import text


def captured_by(attributes: Iterable[AttributeProto]) -> list[str]:
    """Returns the values from outside that a node's graphs read."""
    return list({name: None for a in attributes if a.HasField("g") for name in captured_in(a.g)})


def defined_in(graph: GraphProto) -> list[str]:
    given = [*graph.input, *graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    names = [*(x.name for x in given), *(name for node in graph.node for name in node.output)]
    return list({text(name): None for name in names if name})


def rewritten(
    graph: GraphProto, rename: Callable[[str], str], arguments: Mapping[str, AttributeProto] | None = None
) -> GraphProto:
    """Returns a copy with its values renamed. `arguments` are the enclosing function's attributes."""
    copy = GraphProto.FromString(graph.SerializeToString())
    for each in _with_inner_graphs(copy):
        for value in (*each.input, *each.output, *each.initializer):
            value.name = rename(text(value.name))
        for node in each.node:
            node.input[:] = [rename(text(name)) for name in node.input]
            node.output[:] = [rename(text(name)) for name in node.output]
            if arguments is not None:
                _bind(node, arguments)
    return copy  # type: ignore[no-any-return]


def captured_in(graph: GraphProto) -> Iterator[str]:
    """Yields the outer values that the graph reads. Protobuf's limit on nesting bounds the recursion."""
    own = {"", *defined_in(graph)}
    read = [name for node in graph.node for name in (*node.input, *captured_by(node.attribute))]
    return (name for name in map(text, [*read, *(x.name for x in graph.output)]) if name not in own)


def with_inner_nodes(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Returns the nodes, and those of their graphs at any depth."""
    found = list(nodes)
    for node in found:
        found += [inner for a in node.attribute if a.HasField("g") for inner in a.g.node]
    return found


def _with_inner_graphs(graph: GraphProto) -> list[GraphProto]:
    graphs = [graph]
    for each in graphs:
        graphs += [a.g for node in each.node for a in node.attribute if a.HasField("g")]
    return graphs


def _bind(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> None:
    for attribute in [a for a in node.attribute if a.ref_attr_name]:
        if (given := arguments.get(attribute.ref_attr_name)) is None:
            node.attribute.remove(attribute)
        else:
            name = attribute.name
            attribute.CopyFrom(given)
            attribute.name = name
