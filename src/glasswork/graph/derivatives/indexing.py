"""The derivatives of gathers and scatters, each of which is made of the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from glasswork.graph.movement import filled
from glasswork.graph.precision import widen
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.node import Node
from glasswork.ir.op import Op


@dataclass(frozen=True)
class _Places:
    indices: Sequence[Node]
    axis: int

    def read(self, table: Node) -> Node:
        return ops.gather(table, self.indices, self.axis)

    def write(self, table: Node, updates: Node, kind: Op = Op.ADD) -> Node:
        return ops.scatter(table, updates, self.indices, self.axis, kind)


def gather(node: Node, g: Node, k: int) -> Node:
    table, *indices = node.inputs
    # The sum is wide, since a scatter rounds at each step and a half stalls after a few hundred terms.
    return ops.cast(
        ops.scatter(filled(widen(table), 0), widen(g), indices, node.attrs["axis"], Op.ADD), g.dtype
    )


def scatter(node: Node, g: Node, k: int) -> Node:
    table, updates, *indices = node.inputs
    places, kind = _Places(indices, node.attrs["axis"]), node.attrs["kind"]
    if kind is Op.ADD:
        return g if k == 0 else places.read(g)
    if kind is Op.UPDATE:
        if k == 0:
            return places.write(g, filled(updates, 0), kind)
        return ops.select(_is_last(places, table, updates), places.read(g), 0)
    if kind is Op.MUL:
        return places.write(g, updates, kind) if k == 0 else places.read(g * table) * _others(places, node)
    wins = ops.equal(table, node), ops.equal(updates, places.read(node))
    wide = widen(g)
    ties = places.write(ops.cast(wins[0], wide.dtype), ops.cast(wins[1], wide.dtype))
    share = ops.cast(wide / ties, g.dtype)
    return ops.select(wins[k], share if k == 0 else places.read(share), 0)


def _is_last(places: _Places, table: Node, updates: Node) -> Node:
    """Returns a mask of the updates that no later update replaces."""
    indices, axis = places.indices, places.axis
    turns = ops.reshape(ops.iota(indices[0].size), indices[0].shape)
    nobody = ops.full(table.shape[axis : axis + len(indices)], ops.index(-1))
    last = ops.gather(ops.scatter(nobody, turns, indices, 0, Op.UPDATE), indices, 0)
    return restore(
        ops.equal(last, turns), [*range(axis), *range(axis + turns.rank, updates.rank)], updates.shape
    )


def _others(places: _Places, node: Node) -> Node:
    """Returns, for each update, the product of the other updates at its index. It never divides by zero."""
    table, updates = node.inputs[:2]

    def among_others(x: Node) -> Node:
        return places.read(places.write(filled(table, 0), x)) - x

    is_zero = ops.equal(updates, 0)
    factors = ops.select(is_zero, 1, updates)
    product = places.read(places.write(filled(table, 1), factors, Op.MUL)) / factors
    zeros = among_others(ops.cast(is_zero, updates.dtype))
    # A lone zero stays a factor, so that the result still has a derivative with respect to it.
    lone = ops.select(ops.equal(zeros, 1), among_others(ops.select(is_zero, updates, 0)), 0)
    return product * ops.select(ops.equal(zeros, 0), 1, lone)
