"""Makes up data for inputs and weights that were given none. It is valid, and alike in every process."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from glasswork.engine.shapes import Inputs
from glasswork.ir.dtype import Array, DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import Dim, evaluate
from glasswork.ir.node import Node
from glasswork.ir.op import PARAMETERS, VIEWS, Op

Tables: TypeAlias = Mapping[str, Sequence[Dim]]  # by parameter, the extents of the axes that it indexes


def seeded_array(name: str, dtype: DType, shape: Sequence[int], extents: Iterable[int] = ()) -> Array:
    """Returns normal floats, indices within all the extents, or else ones: a random mask would give NaN."""
    random = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    if dtype.is_float:
        return random.standard_normal(tuple(shape), np.float32).astype(dtype.numpy, copy=False)
    if dtype.is_integer and (end := min(extents, default=0)):
        return random.integers(min(end, int(dtype.highest) + 1), size=tuple(shape), dtype=dtype.numpy)
    return np.ones(shape, dtype.numpy)


def seeded_parameter(node: Node, sizes: Mapping[str, int], tables: Tables) -> Array:
    name = node.attrs["name"]
    shape, extents = ([evaluate(dim, sizes) for dim in dims] for dims in (node.shape, tables.get(name, ())))
    return seeded_array(name, node.dtype, shape, extents)


def seeded_inputs(
    inputs: Inputs, sizes: Mapping[str, int], tables: Tables, given: Mapping[str, Array]
) -> dict[str, Array]:
    """Returns an array for each of a model's inputs, which is seeded unless it is `given`."""

    def seeded(name: str) -> Array:
        extents = [evaluate(extent, sizes) for extent in tables.get(name, ())]
        return seeded_array(name, inputs.ports[name].dtype, inputs.shape(name, sizes), extents)

    return {name: given[name] if name in given else seeded(name) for name in inputs.ports}


def seeded_feeds(graph: Graph, sizes: Mapping[str, int]) -> dict[str, Array]:
    tables = find_tables(graph)
    return {node.attrs["name"]: seeded_parameter(node, sizes, tables) for node in graph.inputs}


def find_tables(graph: Graph) -> Tables:
    """Returns the tables of each parameter whose elements become a gather's indices unchanged.

    So a mask has none, even if positions are computed from it or it is itself a table.
    """
    extents: defaultdict[Node, set[Dim]] = defaultdict(set)
    for node in reversed(graph.nodes):
        if node in extents:
            for x in _copied_from(node):
                extents[x] |= extents[node]
        if node.op is Op.GATHER:
            table, *indices = node.inputs
            for x, extent in zip(indices, table.shape[node.attrs["axis"] :], strict=False):
                extents[x].add(extent)
    return {x.attrs["name"]: sorted(found, key=str) for x, found in extents.items() if x.op in PARAMETERS}


def _copied_from(node: Node) -> Sequence[Node]:
    """Returns the inputs whose elements reappear in the node's result."""
    if node.op in VIEWS or node.op in (Op.PAD, Op.GATHER, Op.CAST):
        return node.inputs[:1]
    if node.op in (Op.CONCAT, Op.MIN, Op.MAX):
        return node.inputs
    return node.inputs[1:] if node.op is Op.SELECT else ()
