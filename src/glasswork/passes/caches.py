"""Turns what a model appends to its own cache into an update in place.

A cache is an input that an output feeds in the next call. It becomes a donated buffer with spare rows, of
which the graph sees a slice:

    present = concat(past, new)        ->    buffer' = update(buffer, new, at past's length)
    scores = contract(q, present)            scores = contract(q, slice(buffer'))

The spare rows are zeros, so a pad with zeros needs no work, and a scatter into such a pad is one into the
buffer. A 16-bit cache stays so even where the model widens it before it appends. Any other output is left to
be computed afresh.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from glasswork.graph.broadcasting import coerce, same_shape
from glasswork.graph.movement import narrow, replaced
from glasswork.ir import ops
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.program.source import Growth


class _Append(NamedTuple):
    axis: int
    chain: list[Node]  # from the input to the output. Each is the first operand of the next.


def append_in_place(
    graph: Graph, pairs: Mapping[str, str], spare: Dim, assume: Assumptions
) -> tuple[Graph, Growth | None]:
    """Returns the graph with a buffer for each cache that grows, and how they grow.

    `pairs` gives the input that each output feeds. Such an input and its output are then whole buffers, which
    are longer than the new cache by `spare`. The buffers share one capacity, and so must share one length.
    """
    inputs = {node.attrs["name"]: node for node in graph.inputs}
    appends: dict[str, _Append] = {}
    length: Dim | None = None
    for output, name in pairs.items():
        present = graph.outputs.get(output)
        if present is not None and (append := _find_append(present, inputs[name], assume)):
            length = present.shape[append.axis] if length is None else length
            if assume.equal(present.shape[append.axis], length):
                appends[output] = append
    if length is None:
        return graph, None
    growth = Growth(length, {pairs[output]: append.axis for output, append in appends.items()})
    return _with_buffers(graph, appends, length + spare), growth


def without_unchanged(graph: Graph, pairs: Mapping[str, str]) -> Graph:
    """Drops each output that only hands its own input back, since that would be a copy."""
    outputs = {
        output: node
        for output, node in graph.outputs.items()
        if node.op is not Op.INPUT or node.attrs["name"] != pairs.get(output)
    }
    return Graph(graph.inputs, outputs or graph.outputs, graph.layers)


def _find_append(present: Node, past: Node, assume: Assumptions) -> _Append | None:
    chain = [present]
    while chain[0] is not past and chain[0].inputs:
        chain.insert(0, chain[0].inputs[0])
    growing = [k for k, node in enumerate(chain) if node.op in (Op.CONCAT, Op.PAD)]
    if chain[0] is not past or len(growing) != 1 or (axis := _growing_axis(chain[growing[0]])) is None:
        return None
    # A scatter that follows a concatenation is meant for the old rows, which a failed call must not change.
    first_scatter = growing[0] if chain[growing[0]].op is Op.PAD else len(chain)
    for k, node in enumerate(chain[1:], 1):
        is_scatter = node.op is Op.SCATTER and k > first_scatter and _scatters_rows(node, axis)
        is_cast = node.op is Op.CAST and node.dtype in (past.dtype, past.dtype.accumulator)
        if not (k == growing[0] or is_scatter or is_cast or _is_respelling(node, assume)):
            return None
    return _Append(axis, chain)


def _growing_axis(node: Node) -> int | None:
    if node.op is Op.CONCAT:
        return int(node.attrs["axis"])
    fill, widths = node.inputs[1], node.attrs["widths"]
    padded = [axis for axis, pair in enumerate(widths) if pair != (0, 0)]
    is_zero = fill.op is Op.CONSTANT and not any(fill.attrs["bits"])
    return padded[0] if is_zero and len(padded) == 1 and widths[padded[0]][0] == 0 else None


def _scatters_rows(node: Node, axis: int) -> bool:
    return node.attrs["kind"] is Op.UPDATE and 0 <= axis - node.attrs["axis"] < len(node.inputs) - 2


def _is_respelling(node: Node, assume: Assumptions) -> bool:
    """Tells whether it is a slice that keeps every element, and only spells the sizes differently."""
    return node.op is Op.SLICE and same_shape(node.shape, node.inputs[0].shape, assume)


def _with_buffers(graph: Graph, appends: Mapping[str, _Append], capacity: Dim) -> Graph:
    owners = {node: append for append in appends.values() for node in append.chain}
    provenance, done, buffers = Provenance(), dict[Node, Node](), dict[Node, Node]()
    for node in graph.nodes:
        operands = [done[x] for x in node.inputs]
        if (append := owners.get(node)) is None:
            done[node] = node.with_inputs(operands)
        else:
            if node.op is Op.INPUT:
                shape = replaced(append.chain[-1].shape, append.axis, capacity)
                buffers[node] = ops.input_(node.attrs["name"], node.dtype, shape)
            else:
                buffers[node] = _applied(node, buffers[node.inputs[0]], operands[1:], append.axis)
            filled = narrow(buffers[node], append.axis, 0, node.shape[append.axis])
            done[node] = ops.cast(coerce(filled, node.shape), node.dtype)
        provenance.add(done[node], graph.layers.get(node, ()))
    outputs = {name: (buffers if name in appends else done)[x] for name, x in graph.outputs.items()}
    return provenance.graph([buffers.get(x, x) for x in graph.inputs], outputs)


def _applied(node: Node, buffer: Node, operands: list[Node], axis: int) -> Node:
    """Returns the buffer after a node of its chain, whose other operands are given."""
    if node.op is Op.CONCAT:
        start = node.inputs[0].shape[axis]
        for part in operands:
            buffer = ops.update(buffer, ops.cast(part, buffer.dtype), replaced([0] * node.rank, axis, start))
            start += part.shape[axis]
    elif node.op is Op.SCATTER:
        updates, *indices = operands
        # This checks the rows against the cache's own length, and counts negative ones back from there.
        along = axis - node.attrs["axis"]
        indices[along] = ops.gather(ops.iota(node.shape[axis]), [indices[along]], 0)
        buffer = ops.scatter(buffer, ops.cast(updates, buffer.dtype), indices, node.attrs["axis"], Op.UPDATE)
    return buffer
