"""The IR as text: one node to a line, in Python's syntax, and the same in every process.

    # glasswork-ir 1
    symbol(b, first=1, last=32)
    v0: f32[b, 64] = input(name="x")
    v1: f32[64, 128] = weight(name="w")
    v2: f32[b, 128] = contract(v0, v1, spec="mk,kn->mn") @ "dense"
    outputs = {"y": v2}

The `input` lines stand in the order of the graph's inputs. `glasswork.ir.parse` reads the text back.
"""

from __future__ import annotations

import hashlib
import keyword
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import Expr
from glasswork.ir.literals import format_elements
from glasswork.ir.node import Node, variables_in, walk
from glasswork.ir.op import Op
from glasswork.ir.types import Type

FORMAT = "glasswork-ir"
VERSION = 1
HEADER = f"# {FORMAT} {VERSION}"
SPELLINGS = {op: f"{op}_" if keyword.iskeyword(op) else str(op) for op in Op}


def format_graph(graph: Graph) -> str:
    lines, names = format_nodes([*graph.inputs, *graph.outputs.values()])
    body = [line + format_credit(graph.layers.get(node, ())) for line, node in zip(lines, names, strict=True)]
    outputs = format_outputs({name: names[node] for name, node in graph.outputs.items()})
    return "\n".join([HEADER, *format_symbols(names), *body, outputs, ""])


def format_nodes(roots: Sequence[Node]) -> tuple[list[str], dict[Node, str]]:
    """Returns a line for each node that `roots` depend on, and in the same order each node's name.

    A variable shows only its name, and not its bounds.
    """
    lines = []
    names: dict[Node, str] = {}
    for node in walk(roots):
        names[node] = name = f"v{len(names)}"
        lines.append(f"{name}: {node.type} = {SPELLINGS[node.op]}({_arguments(node, names)})")
    return lines, names


def hash_graph(graph: Graph) -> str:
    """Returns a hash of all that the graph holds, its layers included."""
    return hashlib.sha256(format_graph(graph).encode()).hexdigest()


def hash_nodes(roots: Sequence[Node]) -> str:
    """Returns a hash of what `roots` compute, the bounds of their variables included."""
    lines, names = format_nodes(roots)
    text = "\n".join([*format_symbols(names), *lines, *(names[root] for root in roots)])
    return hashlib.sha256(text.encode()).hexdigest()


def format_symbols(nodes: Iterable[Node]) -> list[str]:
    return sorted(f"symbol({var}, first={var.first}, last={var.last})" for var in variables_in(nodes))


def format_outputs(names: Mapping[str, str]) -> str:
    return f"outputs = {{{', '.join(f'{_quote(output)}: {name}' for output, name in names.items())}}}"


def format_credit(layers: tuple[str, ...]) -> str:
    return f" @ {_attribute(layers[0] if len(layers) == 1 else layers)}" if layers else ""


def format_attributes(node: Node) -> str:
    """Returns the text that follows the inputs among a node's arguments."""
    if node.op is Op.CONSTANT:
        elements = ", ".join(format_elements(node.attrs["bits"], node.dtype))
        return f"[{elements}]" if node.shape else elements
    # Sorted, because a node keeps its attributes in the order of whichever call made it first.
    return ", ".join(f"{key}={_attribute(node.attrs[key])}" for key in sorted(node.attrs) if key != "type")


def _arguments(node: Node, names: Mapping[Node, str]) -> str:
    return ", ".join(filter(None, [*(names[x] for x in node.inputs), format_attributes(node)]))


def _attribute(value: object) -> str:
    match value:
        case bool():
            return str(value)
        case int() | np.integer():
            return str(int(value))
        case Expr() | Type() | Op() | None:
            return str(value)
        case str():
            return _quote(value)
        case DType():
            return value.name
        case tuple():
            return f"({', '.join(map(_attribute, value))}{',' * (len(value) == 1)})"
    if type(value).__repr__ is object.__repr__:
        raise TypeError(f"a {type(value).__name__} has no text that is the same in every process")
    return repr(value)


def _quote(text: str) -> str:
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'
