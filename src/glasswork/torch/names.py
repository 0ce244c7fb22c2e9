"""Names for layers and weights, as the user knows them: by the module's path.

L['self']._modules['layer']._modules['0']._modules['dense'], aten.addmm   ->   layer.0.dense/addmm
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from operator import getitem

from torch import fx

from glasswork.ir.graph import UniqueNames

# The compiled module itself. Dynamo calls it `fn` where it has wrapped one of PyTorch's own.
_ROOT = re.compile(r"^L\['(?:self|fn)'\]")
_NOISE = frozenset({"L", "G", "_modules", "_parameters", "_buffers"})
_FRAME = re.compile(r'File "(.+)", line (\d+)')


def path_of(source: str) -> str:
    """Returns the dotted path in the expression by which Dynamo reaches a module or a tensor."""
    return ".".join(word for word in re.findall(r"\w+", _ROOT.sub("", source)) if word not in _NOISE)


def operator_name(node: fx.Node) -> str:
    return str(getattr(node.target, "overloadpacket", None) or getattr(node.target, "__name__", node.target))


def name_layers(graph: fx.Graph, parameters: Mapping[fx.Node, str], is_backward: bool) -> dict[fx.Node, str]:
    """Returns a layer's name for each node. The results of one operator share its layer."""
    names = UniqueNames()
    layers: dict[fx.Node, str] = {}
    for node in graph.nodes:
        if node.target is getitem:
            layers[node] = layers[node.args[0]]
        elif node.op != "call_function":
            layers[node] = names.claim(parameters.get(node) or node.name)
        else:
            modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
            paths = [path_of(source) for source, _ in modules.values()]
            words = [*paths[-1:], "grad" * is_backward, operator_name(node).rpartition(".")[2]]
            layers[node] = names.claim("/".join(filter(None, words)))
    return layers


def input_name(node: fx.Node, layers: Mapping[fx.Node, str]) -> str:
    """Returns the name under which a piece reads the node. Each result of an operator needs its own."""
    return f"{layers[node]}:{node.name}" if node.target is getitem else layers[node]


def site_of(node: fx.Node) -> tuple[str, int] | None:
    """Returns the file and line that made the node."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return (frames[-1][0], int(frames[-1][1])) if frames else None
