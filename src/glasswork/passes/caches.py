"""Turns what a model appends to its own cache into an update in place.

A cache is an input that an output feeds in the next call. It becomes a donated buffer with spare rows, of
which the graph sees a slice:

    present = concat(past, new)        ->    buffer' = update(buffer, new, at past's length)
    scores = contract(q, present)            scores = contract(q, slice(buffer'))

The spare rows are zeros, so a pad with zeros needs no work, and a scatter into such a pad is one into the
buffer. A 16-bit cache stays so even where the model widens it before it appends. Any other output is left to
be computed afresh.

A call that fails must leave the old rows as they were. But a scatter's rows come from data: a short sample of
a padded batch writes over its padding. So the graph takes each sample's `FIRST_FREE` row, writes to no row
before that, and gives the `ROWS` that the model asked for. If one of those was refused, the results are void.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from glasswork.graph.broadcasting import coerce, positions, same_shape
from glasswork.graph.movement import narrow, replaced
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph, Provenance
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.program.source import FIRST_FREE, ROWS, Growth


class _Append(NamedTuple):
    axis: int
    chain: list[Node]  # from the input to the output. Each is the first operand of the next.

    def fits(self, first: _Append) -> bool:
        """Tells whether any scatter is over the samples of the first cache, which `FIRST_FREE` counts."""
        return all(x.shape[0] == first.chain[0].shape[0] != 0 for x in self.chain if x.op is Op.SCATTER)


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
            first = next(iter(appends.values()), append)
            if assume.equal(present.shape[append.axis], length) and append.fits(first):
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
    # A scatter that follows a concatenation is meant for the old rows.
    first_scatter = growing[0] if chain[growing[0]].op is Op.PAD else len(chain)
    for k, node in enumerate(chain[1:], 1):
        is_scatter = node.op is Op.SCATTER and k > first_scatter and _scatters_rows(node, axis)
        is_cast = node.op is Op.CAST and past.dtype.is_half and node.dtype in (past.dtype, DType.f32)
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
    """Tells whether it writes rows of the only sample, or those of each sample along its first axis."""
    first, indices = node.attrs["axis"], node.inputs[2:]
    if node.attrs["kind"] is not Op.UPDATE or axis == 0 or not 0 <= axis - first < len(indices):
        return False
    shape = indices[0].shape
    return node.shape[0] == 1 or (
        first == 0 and shape[:1] == node.shape[:1] and indices[0] is positions(shape, 0)
    )


def _is_respelling(node: Node, assume: Assumptions) -> bool:
    """Tells whether it is a slice that keeps every element, and only spells the sizes differently."""
    return node.op is Op.SLICE and same_shape(node.shape, node.inputs[0].shape, assume)


def _with_buffers(graph: Graph, appends: Mapping[str, _Append], capacity: Dim) -> Graph:
    owners = {node: append for append in appends.values() for node in append.chain}
    provenance, done, buffers = Provenance(), dict[Node, Node](), dict[Node, Node]()
    asked: dict[Node, None] = {}  # the rows of the scatters, by sample
    for node in graph.nodes:
        operands = [done[x] for x in node.inputs]
        if (append := owners.get(node)) is None:
            done[node] = node.with_inputs(operands)
        else:
            if node.op is Op.INPUT:
                shape = replaced(append.chain[-1].shape, append.axis, capacity)
                buffers[node] = ops.input_(node.attrs["name"], node.dtype, shape)
            elif node.op is Op.CONCAT:
                buffers[node] = _concatenated(node, buffers[node.inputs[0]], operands[1:], append.axis)
            elif node.op is Op.SCATTER:
                buffers[node], rows = _scattered(node, buffers[node.inputs[0]], operands[1:], append.axis)
                asked[rows] = None
                provenance.add(rows, graph.layers.get(node, ()))
            else:
                buffers[node] = buffers[node.inputs[0]]
            filled = narrow(buffers[node], append.axis, 0, node.shape[append.axis])
            done[node] = ops.cast(coerce(filled, node.shape), node.dtype)
        provenance.add(done[node], graph.layers.get(node, ()))
    outputs = {name: (buffers if name in appends else done)[x] for name, x in graph.outputs.items()}
    inputs = [buffers.get(x, x) for x in graph.inputs]
    if asked:
        outputs[ROWS] = ops.concat(list(asked), 1)
        inputs.append(_first_free(outputs[ROWS].shape[0]))
    return provenance.graph(inputs, outputs)


def _concatenated(node: Node, buffer: Node, parts: list[Node], axis: int) -> Node:
    start = node.inputs[0].shape[axis]
    for part in parts:
        buffer = ops.update(buffer, ops.cast(part, buffer.dtype), replaced([0] * node.rank, axis, start))
        start += part.shape[axis]
    return buffer


def _scattered(node: Node, buffer: Node, operands: list[Node], axis: int) -> tuple[Node, Node]:
    """Returns the buffer after a scatter, and the rows that each sample asks for.

    A row that is not free, or not in the cache, is written to the last spare row instead.
    """
    updates, *indices = operands
    along, batch, length = axis - node.attrs["axis"], node.shape[0], node.shape[axis]
    shape = (batch, indices[along].size // batch)
    given = ops.reshape(ops.cast(indices[along], DType.i64), shape)
    # This checks the rows against the cache's own length, and counts negative ones back from there.
    rows = ops.gather(ops.iota(length), [given], 0)
    first = ops.expand(ops.reshape(_first_free(batch), (batch, 1)), shape)
    is_free = (rows >= first) & (given < ops.index(length)) & (given >= ops.index(-length))
    safe = ops.select(is_free, rows, ops.index(buffer.shape[axis] - 1))
    indices[along] = ops.reshape(safe, indices[along].shape)
    return ops.scatter(buffer, ops.cast(updates, buffer.dtype), indices, node.attrs["axis"], Op.UPDATE), rows


def _first_free(batch: Dim) -> Node:
    return ops.input_(FIRST_FREE, DType.i64, (batch,))
