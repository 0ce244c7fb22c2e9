"""The nodes of a model as a flat list of calls, with the functions that it defines inlined.

Each call has a layer name that no other has, and comes after the calls that it reads from.
"""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto

from glasswork.errors import ModelError
from glasswork.ir.graph import UniqueNames
from glasswork.onnx.subgraphs import captured_by, rewritten, with_inner_nodes
from glasswork.onnx.tensors import text

# PyTorch records a list of the enclosing modules' paths, and last the name of the operation.
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_INNERMOST_MODULE = re.compile(r"'([^']+)', '[^']*'\]$")
# Functions that each call the next one twice would otherwise fill the memory.
MOST_INLINED = 1_000_000

_Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload


@dataclass(frozen=True)
class OnnxCall:
    layer: str
    domain: str
    op: str
    overload: str
    opset: int | None  # of the domain, if the model imports it
    inputs: tuple[str, ...]  # "" where one is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, AttributeProto]

    @property
    def name(self) -> str:
        """The operator's registered name, which starts with its domain unless that is the standard one."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def title(self) -> str:
        return f"layer {self.layer!r} ({self.op})"


def calls_of(
    graph: GraphProto,
    defined: Iterable[FunctionProto],
    opsets: Mapping[str, int],
    given: Iterable[str],
    layers: UniqueNames,
    values: UniqueNames,
) -> list[OnnxCall]:
    """Returns the graph's calls. `given` names values that no node makes, and `values` names inlined ones."""
    functions = {(_domain(f.domain), f.name, f.overload): f for f in defined}
    if functions:
        _check_expansion(graph, functions)
    pending = [_call(node, opsets) for node in reversed(graph.node)]
    calls = []
    while pending:
        call = pending.pop()
        function = functions.get((call.domain, call.op, call.overload))
        if function is None:
            calls.append(replace(call, layer=layers.claim(call.layer)))
            continue
        body = inline(call, function, opsets, values)
        pending += [replace(c, layer=f"{call.layer}/{c.layer}") for c in reversed(body)]
    return _in_order(calls, set(given))


def _check_expansion(graph: GraphProto, functions: Mapping[_Key, FunctionProto]) -> None:
    """Refuses functions that call themselves or expand to too many nodes, by counting and not inlining."""

    def callees(nodes: Iterable[NodeProto]) -> list[_Key]:
        return [key for x in nodes if (key := (_domain(x.domain), x.op_type, x.overload)) in functions]

    sizes: dict[_Key, int] = {}
    called: dict[_Key, list[_Key]] = {}
    roots = callees(with_inner_nodes(graph.node))
    pending = list(roots)
    while pending:
        if (key := pending.pop()) not in called:
            nodes = with_inner_nodes(functions[key].node)
            sizes[key], called[key] = len(nodes) + 1, callees(nodes)
            pending += called[key]
    try:
        for key in graphlib.TopologicalSorter(called).static_order():
            sizes[key] = min(sizes[key] + sum(sizes[x] for x in called[key]), MOST_INLINED + 1)
    except graphlib.CycleError as error:
        raise ModelError(f"the function {error.args[1][0][1]!r} calls itself") from None
    if sum(sizes[key] for key in roots) > MOST_INLINED:
        raise ModelError(f"its functions expand to too many nodes, more than {MOST_INLINED:,}")


def inline(
    call: OnnxCall, function: FunctionProto, opsets: Mapping[str, int], values: UniqueNames
) -> list[OnnxCall]:
    """Returns the function's body, with the arguments and attributes of `call` put in."""
    if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
        raise ModelError(f"{call.title} has more inputs or outputs than its function")
    names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.inputs, strict=False))
    attributes = {a.name: a for a in function.attribute_proto} | dict(call.attributes)
    opsets = {**opsets, **opsets_of(function.opset_import)}

    def rename(name: str) -> str:
        if name not in names:
            names[name] = values.claim(f"{call.layer}/{name}")
        return names[name]

    def in_scope(attribute: AttributeProto) -> AttributeProto:
        if not attribute.HasField("g"):
            return attribute
        return AttributeProto(type=AttributeProto.GRAPH, g=rewritten(attribute.g, rename, attributes))

    body = []
    for node in function.node:
        inner = _call(node, opsets)
        bound = {
            key: attributes.get(a.ref_attr_name) if a.ref_attr_name else in_scope(a)
            for key, a in inner.attributes.items()
        }
        inputs, outputs = tuple(map(rename, inner.inputs)), tuple(map(rename, inner.outputs))
        present = {key: a for key, a in bound.items() if a is not None}
        body.append(replace(inner, inputs=inputs, outputs=outputs, attributes=present))
    # Results go through Identity, since a function may return one of its inputs, or one value twice.
    for result, output in zip(function.output, call.outputs, strict=False):
        if output:
            source = (rename(result),)
            body.append(OnnxCall(result, "", "Identity", "", opsets.get(""), source, (output,), {}))
    return body


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _call(node: NodeProto, opsets: Mapping[str, int]) -> OnnxCall:
    domain, op = _domain(node.domain), text(node.op_type)
    inputs, outputs = _names(node.input), _names(node.output)
    layer = text(node.name) or "_".join([op, *outputs[:1]])
    for entry in node.metadata_props:
        if entry.key == _SCOPES_KEY and (module := _INNERMOST_MODULE.search(text(entry.value))):
            layer = f"{module[1]}/{layer}"
    attributes = {text(a.name): a for a in node.attribute}
    return OnnxCall(layer, domain, op, node.overload, opsets.get(domain), inputs, outputs, attributes)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    found = list(map(text, names))
    while found and not found[-1]:
        found.pop()
    return tuple(found)


def _in_order(calls: list[OnnxCall], given: set[str]) -> list[OnnxCall]:
    makers: dict[str, int] = {}
    for k, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if name in given or name in makers:
                raise ModelError(f"{call.title} makes {name!r}, which is defined twice")
            makers[name] = k
    reads = [(*call.inputs, *captured_by(call.attributes.values())) for call in calls]
    for call, names in zip(calls, reads, strict=True):
        for name in names:
            if name and name not in given and name not in makers:
                raise ModelError(f"{call.title} reads {name!r}, which nothing in the model makes")
    needs = {k: [makers[name] for name in names if name in makers] for k, names in enumerate(reads)}
    if all(maker < k for k in needs for maker in needs[k]):
        return calls
    try:  # the standard asks for sorted nodes, but tools that edit graphs do not all keep them so
        return [calls[k] for k in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ModelError(f"{calls[error.args[1][0]].title} depends on its own result") from None
