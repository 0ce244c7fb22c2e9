"""Chooses the type in which float32 weights are kept. The arithmetic stays float32.

    contract(x, w)   ->   contract(x, cast(cast(w, f16), f32))

The inner cast is made once, at load, and the outer one as the weights are read. Integers are kept in blocks
along the sum, each with a scale, and an embedding table can be kept as those too. Anything but float32 rounds
the weights, so it is never the compiler's own choice.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from glasswork.graph.movement import narrow
from glasswork.graph.quantisation import block_size, from_blocks, in_blocks
from glasswork.ir import ops
from glasswork.ir.choices import Choices, Json, Space, StaleChoiceError, one_of
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import grain
from glasswork.ir.node import Node
from glasswork.ir.op import VIEWS, Op
from glasswork.ir.pattern import Contract, any_of, wildcards
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.kernel.estimates import least
from glasswork.schedule.decoding import decoded_nodes, is_widening
from glasswork.schedule.fusion import static_nodes

WEIGHTS = "weights"

_FLOATS = {dtype.value: dtype for dtype in (DType.f32, DType.f16, DType.bf16)}
_INTEGERS = {"int8": (8, 128), "int4": (4, 32)}  # the bits of a code, and the most codes that share a scale
_LOSSY = "Any narrower type rounds the weights, so the compiler never picks one by itself."
_SPACE = one_of([*_FLOATS, *_INTEGERS], DType.f32.value, [DType.f32.value], _LOSSY)
_SHORTEST_ROW = 16  # Scales for fewer weights, such as a depthwise filter's, would take what the codes save.

a, b = wildcards("a b")


def choose_storage(graph: Graph, target: Target, choices: Choices) -> Graph:
    static = static_nodes(graph)
    decoded = decoded_nodes(graph.nodes, static)
    wide = learned_nodes(graph) - decoded.keys()
    factors = _factors(graph)

    @rule(Contract(a, b), required=True)
    def narrow_weights(node: Node, name: str) -> Node | None:
        weights = [x for x in node.inputs if x in wide and _would_shrink(x)]
        if node in static:
            return None
        if len(weights) != 1 or node.dtype is not DType.f32:
            choices.rule_out(name, WEIGHTS, None, lambda: _objection(node, wide, decoded))
            return None
        (w,), (*spellings, result) = weights, split_spec(node.attrs["spec"])
        summed = [k for k, letter in enumerate(spellings[node.inputs.index(w)]) if letter not in result]
        along = max(summed, key=lambda k: grain(w.shape[k]), default=None)
        has_rows = along is not None and grain(w.shape[along]) >= _SHORTEST_ROW
        names = [*_FLOATS, *(_INTEGERS if has_rows else ())]
        # With no sum, these are rates such as a rotary embedding's, whose error grows with the position.
        is_outer = all(w.shape[k] == 1 for k in summed)
        chosen = choices.choose(name, WEIGHTS, _among([DType.f32.value] if is_outer else names))
        if along is not None and chosen in _INTEGERS:
            stored = from_blocks(*_in_blocks(w, along, chosen), along)
        else:
            stored = ops.cast(ops.cast(w, _FLOATS[chosen]), w.dtype)
        return node.with_inputs([stored if x is w else x for x in node.inputs])

    @rule(any_of({Op.GATHER}), required=True)
    def narrow_table(node: Node, name: str) -> Node | None:
        table, *indices = node.inputs
        is_table = table in wide and table.rank == 2 and (node.attrs["axis"], len(indices)) == (0, 1)
        if (
            not is_table
            or node in static
            or node.dtype is not DType.f32
            or grain(table.shape[1]) < _SHORTEST_ROW
        ):
            return None
        names = [DType.f32.value, *(() if table in factors else _INTEGERS)]
        chosen = choices.choose(name, WEIGHTS, _among(names))
        return _gathered(node, *_in_blocks(table, 1, chosen), chosen) if chosen in _INTEGERS else None

    return rewrite(graph, [narrow_weights, narrow_table], choices)


def _factors(graph: Graph) -> set[Node]:
    """Returns the nodes whose elements only ever multiply activations, as a rotary embedding's tables do.

    Such a table is no embedding. It is small, and its error would enter every layer.
    """
    varying = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
    others = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node.op is Op.MUL and len(varying.intersection(node.inputs)) == 2:
            continue
        if node in others or node.op not in {*VIEWS, Op.GATHER, Op.CONCAT, Op.CAST}:
            others.update(node.inputs)
    return set(graph.nodes) - others


def _objection(node: Node, wide: Container[Node], decoded: Container[Node]) -> str:
    """Says why a product has no weights to narrow."""
    if any(x in decoded for x in node.inputs):
        return "The model keeps its weights in a narrow type already."
    if not any(x in wide for x in node.inputs):
        return "Neither of its operands is a weight."
    if node.dtype is not DType.f32:
        return f"It is computed in {node.dtype.value}, and only float32 weights are narrowed."
    return "Its weights repeat a smaller array, so a narrow copy of them would save nothing."


def _among(names: Sequence[str]) -> Space[str]:
    def decode(data: Json) -> str:
        if _SPACE.decode(data) not in names:
            raise StaleChoiceError(f"these weights cannot be kept as {data}")
        return str(data)

    return replace(_SPACE, decode=decode, offered=lambda: names)


def _in_blocks(w: Node, axis: int, name: str) -> tuple[Node, Node]:
    bits, most = _INTEGERS[name]
    return in_blocks(w, axis, block_size(grain(w.shape[axis]), most), bits)


def _gathered(gather: Node, codes: Node, scale: Node, name: str) -> Node:
    """Decodes only the rows that are wanted. Two codes of 4 bits share a byte, half a block apart."""
    indices, half = gather.inputs[1:], codes.shape[2] // 2
    if name == "int4" and codes.shape[2] % 2 == 0:
        low, high = (narrow(ops.bitcast(codes, DType.u8), 2, start, half) for start in (0, half))
        pairs = ops.bitcast(gather.with_inputs([low & 15 | high << 4, *indices]), DType.i8)
        rows = ops.concat([pairs << 4 >> 4, pairs >> 4], pairs.rank - 1)
    else:
        rows = gather.with_inputs([codes, *indices])
    scales = gather.with_inputs([scale.inputs[0] if is_widening(scale) else scale, *indices])
    return from_blocks(rows, ops.cast(scales, scale.dtype), rows.rank - 2)


def learned_nodes(graph: Graph) -> set[Node]:
    """Returns what is made from weights alone. A range is known at load too, as is the gradient of a mean."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.op is Op.WEIGHT or not found.isdisjoint(node.inputs):
            found.add(node)
    return found & static_nodes(graph)


def _would_shrink(operand: Node) -> bool:
    """Tells whether a copy would be smaller. It is not if it spells out what views only repeat."""
    source = operand
    while source.op in VIEWS:
        source = source.inputs[0]
    return least(operand.size) <= least(source.size)
