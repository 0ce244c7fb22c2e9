"""Draws seeded weights and inputs for a recorded graph, scaled so that a deep network stays finite.

Plain normal weights would multiply the activations by the root of the width in every layer, and give half
of a batch norm's variances a minus sign. So each is drawn to suit what reads it.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import numpy as np

from glasswork.engine.seeded import find_tables, seeded_parameter
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.index import evaluate
from glasswork.ir.node import Node
from glasswork.ir.op import VIEWS, Op
from glasswork.ir.types import split_spec
from glasswork.program.domain import Sizes

_KEEPS_SIZE = VIEWS | {Op.CAST, Op.PAD, Op.CONCAT}
_KEEPS_SIGN = _KEEPS_SIZE | {Op.ADD, Op.MUL, Op.DIV}
_NEEDS_POSITIVE = {Op.SQRT, Op.LOG, Op.LOG1P}
_SPREAD = 0.1  # of a bias round 0, and of a scale round 1


class StandIns:
    def __init__(self, graph: Graph, sizes: Sizes) -> None:
        self._sizes, self._tables = sizes, find_tables(graph)
        self._terms: dict[Node, int] = {}  # in the longest sum of products that a value enters
        self._scales: set[Node] = set()
        self._positive: set[Node] = set()
        for node in reversed(graph.nodes):
            self._pass_back(node)

    def of(self, node: Node) -> Array:
        """Returns values for an input or a weight, which depend on its name, its type and its use."""
        array = seeded_parameter(node, self._sizes, self._tables)
        if node.dtype.is_float:
            array = self._tamed(node, array)
        return np.asarray(array, node.dtype.numpy)

    def _tamed(self, node: Node, normal: Array) -> Array:
        is_vector = sum(extent != 1 for extent in normal.shape) <= 1
        if node.op is Op.WEIGHT and node in self._terms:
            return normal * self._terms[node] ** -0.5  # type: ignore[no-any-return]
        if node.op is Op.WEIGHT and is_vector:
            return normal * _SPREAD + int(node in self._scales or node in self._positive)
        return np.abs(normal) if node in self._positive else normal

    def _pass_back(self, node: Node) -> None:
        """Tells the node's inputs what its readers, and it itself, ask of them."""
        if node.op is Op.CONTRACT:
            self._count_terms(node, _terms_of(node, self._sizes))
        elif node.op in _KEEPS_SIZE and node in self._terms:
            self._count_terms(node, self._terms[node])
        if node.op in (Op.MUL, Op.DIV) or (node.op in _KEEPS_SIZE and node in self._scales):
            self._scales.update(node.inputs)
        is_square = node.op is Op.MUL and node.inputs[0] is node.inputs[1]
        if node.op in _NEEDS_POSITIVE or (
            node.op in _KEEPS_SIGN and node in self._positive and not is_square
        ):
            self._positive.update(node.inputs)

    def _count_terms(self, node: Node, terms: int) -> None:
        for x in node.inputs:
            self._terms[x] = max(self._terms.get(x, 1), terms)


def _terms_of(contraction: Node, sizes: Mapping[str, int]) -> int:
    left, right, result = split_spec(contraction.attrs["spec"])
    extents = dict(zip(left + right, (n for x in contraction.inputs for n in x.shape), strict=True))
    return prod(evaluate(extent, sizes) for letter, extent in extents.items() if letter not in result)
