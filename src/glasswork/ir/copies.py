"""Finds the devices on which a graph's copies put its values."""

from collections.abc import Container

from glasswork.errors import DeviceError
from glasswork.ir.devices import FILE, HOST
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.op import Op


def source_of(copy: Node) -> str:
    source: str = copy.attrs["source"]
    return HOST if source == FILE else source


def find_homes(graph: Graph, anywhere: Container[Node] = ()) -> dict[Node, str]:
    """Returns the device of each value that follows from a copy. Others are computed where they are read.

    So are those that can be `anywhere`, such as weights, even if they are copied.
    """
    homes: dict[Node, str] = {}
    for node in graph.nodes:
        found = list(dict.fromkeys(homes[x] for x in node.inputs if x in homes))
        if node.op is Op.COPY and found not in ([], [source_of(node)]):
            problem = f"it copies from {source_of(node)}, but the value is on {found[0]}"
            raise DeviceError(f"layer {graph.layer(node)!r}: {problem}.")
        if len(found) > 1:
            problem = f"expected values on one device, but found {found[0]} and {found[1]}"
            raise DeviceError(f"layer {graph.layer(node)!r}: {problem}. Move one of them with to_device.")
        if node not in anywhere and (found or node.op is Op.COPY):
            homes[node] = node.attrs["device"] if node.op is Op.COPY else found[0]
    return homes


def named_devices(graph: Graph) -> list[str]:
    """Returns the devices that the graph's copies name."""
    copies = (node for node in graph.nodes if node.op is Op.COPY)
    return list(dict.fromkeys(name for node in copies for name in (source_of(node), node.attrs["device"])))
