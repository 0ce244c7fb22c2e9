"""Makes one product of several that read the same input, as attention's queries, keys and values do.

    (x @ wq + bq) * s,  x @ wk + bk,  x @ wv + bv    ->    slices of (x @ [wq wk wv] + [bq bk bv]) * [s 1 1]

Each element is computed just as before. There are fewer steps to wait for, and more tasks to share out. A
product with any more work in its epilogue is left alone, since that work would then need a kernel of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from glasswork.graph.movement import narrow
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.index import Dim, Shape, total
from glasswork.ir.node import Node, constant, walk
from glasswork.ir.op import ELEMENTWISE, Op
from glasswork.ir.pattern import any_of
from glasswork.ir.ranges import value_range
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.passes.codes import quantised
from glasswork.schedule.decoding import is_widening
from glasswork.schedule.fusion import static_nodes
from glasswork.support.wording import listing

MERGE = "merge"

_RESHAPING = frozenset({Op.RESHAPE, Op.PERMUTE})
# A merged result is held until its last slice is read, and all the layers of a decoder may read one input.
_MOST_MERGED = 6

_NOT_DENSE = "Only products with known weights, which give the result its last axis, are merged."
_OTHER_WORK = (
    "Products are merged only if their results go on to other products alone, through no more than a bias, "
    "a scale and reshapes."
)
_ALONE = "No other product that it could be merged with reads the same input."


class _Branch(NamedTuple):
    """Holds a product and what follows it, up to the operand of another."""

    nodes: Sequence[Node]
    bias: Node | None  # with extent 1 along all but the last axis
    scale: Node | None  # a scalar
    decoding: Sequence[Node] = ()  # the first nodes after a product of codes, which all work by column

    @property
    def product(self) -> Node:
        return self.nodes[0]


def merge_products(graph: Graph, target: Target, choices: Choices) -> Graph:
    chosen: dict[str, tuple[list[_Branch], int]] = {}
    for alike in _alike_branches(graph, choices):
        reason = partial(_reason, [graph.names[each.product] for each in alike])
        merged = [each for each in alike if choices.switch(graph.names[each.product], MERGE, True, reason)]
        chosen |= {graph.names[each.nodes[-1]]: (merged, k) for k, each in enumerate(merged) if merged[1:]}
    credits: dict[Node, tuple[str, ...]] = {}

    @rule(any_of({Op.CONTRACT, *ELEMENTWISE, *_RESHAPING}), required=True)
    def slice_merged_product(node: Node, name: str) -> Node | None:
        if name not in chosen:
            return None
        branches, number = chosen.pop(name)
        product = _product(_source(branches[number], node), branches)
        layers = (graph.layer(x) for each in branches for x in each.nodes if x.op not in _RESHAPING)
        whole, first = _with_epilogue(product, branches), graph.layer(branches[0].product)
        credits.update(dict.fromkeys(walk([whole], known=_given(product, branches)), (first,)))
        credits[product] = tuple(dict.fromkeys(layers))
        return _slice(whole, branches, number)

    return rewrite(graph, [slice_merged_product], choices).credited(credits) if chosen else graph


def _reason(names: Sequence[str]) -> str:
    return (
        f"{listing(names)} read the same input. As one product they are one step, with more tasks to share."
    )


def _alike_branches(graph: Graph, choices: Choices) -> list[list[_Branch]]:
    static, outputs = static_nodes(graph), set(graph.outputs.values())
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            readers[x].append(node)
    found: dict[Hashable, list[_Branch]] = defaultdict(list)
    for node in graph.nodes:
        if node.op is not Op.CONTRACT or node in static:
            continue
        is_dense = _is_dense(node, static)
        branch = _branch(node, readers, static) if is_dense else None
        objection = _OTHER_WORK if is_dense else _NOT_DENSE
        if branch and outputs.isdisjoint(branch.nodes[:-1]):  # or else its product would be done twice
            objection = _ALONE  # If it is not, its choice takes the place of this.
            x, w = node.inputs
            form = [_form(step, before) for before, step in pairwise([node, *branch.decoding])]
            found[x, node.attrs["spec"], _storage(w), *form].append(branch)
        if choices.explains and graph.is_main(node):
            choices.rule_out(graph.names[node], MERGE, False, objection)
    runs = (each[k : k + _MOST_MERGED] for each in found.values() for k in range(0, len(each), _MOST_MERGED))
    return [alike for alike in runs if len(alike) > 1]


def _form(step: Node, before: Node) -> Hashable:
    """Returns what elementwise steps must share to be merged. Only their operands by column may differ."""
    by_row = tuple(x.inputs[0] if _is_by_row(x) else None for x in step.inputs)
    return step.op, step.dtype, step.inputs.index(before), by_row


def _is_dense(node: Node, static: Container[Node]) -> bool:
    """Tells whether it is a product with known weights, from which only its last axis comes."""
    if node.inputs[1] not in static:
        return False
    left, right, result = split_spec(node.attrs["spec"])
    is_suitable = node.dtype.is_float or quantised(node.inputs[1]) is not None
    return is_suitable and bool(result) and set(right) - set(left) == {result[-1]}


def _branch(product: Node, readers: Mapping[Node, list[Node]], static: Container[Node]) -> _Branch | None:
    nodes, bias, scale = [product], None, None
    while (
        quantised(product.inputs[1])
        and len(readers[nodes[-1]]) == 1
        and _is_by_column(node := readers[nodes[-1]][0], nodes[-1])
    ):
        nodes.append(node)
    decoding = nodes[1:]
    while len(readers[nodes[-1]]) == 1 and (node := readers[nodes[-1]][0]).op is not Op.CONTRACT:
        other = next((x for x in node.inputs if x is not nodes[-1]), node)
        row = other.inputs[0] if other.op is Op.EXPAND else other  # A product of one row expands no bias.
        if node.op is Op.ADD and len(nodes) == 1 and row.shape == _row(product) and row in static:
            bias = row
        elif node.op is Op.MUL and scale is None and other.op is Op.CONSTANT and not other.rank:
            scale = other
        elif node.op not in _RESHAPING:
            return None
        nodes.append(node)
    is_operand = readers[nodes[-1]] and all(node.op is Op.CONTRACT for node in readers[nodes[-1]])
    return _Branch(nodes, bias, scale, decoding) if is_operand else None


def _is_by_column(node: Node, before: Node) -> bool:
    """Tells whether each other operand of elementwise work on a product goes by its columns, or its rows."""
    others = [x for x in node.inputs if x is not before and not _is_by_row(x)]
    is_alike = all(not x.rank or (x.op is Op.EXPAND and x.inputs[0].shape == _row(before)) for x in others)
    return node.op in ELEMENTWISE and node.inputs.count(before) == 1 and is_alike


def _is_by_row(x: Node) -> bool:
    return x.op is Op.EXPAND and x.inputs[0].shape[-1] == 1


def _storage(weights: Node) -> Hashable:
    """Returns what weights must have in common to lie in one buffer, without any of them growing."""
    if found := quantised(weights):
        return found.codes.dtype, value_range(found.codes), found.scale is None
    return _stored(weights).dtype


def _row(product: Node) -> Shape:
    return (*[1] * (product.rank - 1), product.shape[-1])


def _stored(weights: Node) -> Node:
    return weights.inputs[0] if is_widening(weights) else weights


def _given(product: Node, branches: Sequence[_Branch]) -> set[Node]:
    """Returns what a merged product and its epilogue are made from."""
    parts = (x for each in branches for x in (_stored(each.product.inputs[1]), each.bias, each.scale))
    operands = (x for each in branches for step in each.decoding for x in step.inputs)
    return {
        product.inputs[0],
        *(x for x in parts if x is not None),
        *walk(operands, known={x for each in branches for x in each.nodes}),
    }


def _source(branch: _Branch, last: Node) -> Node:
    """Returns the shared input under `last`, which may have been rebuilt for an earlier merge."""
    for node, before in zip(branch.nodes[:0:-1], branch.nodes[-2::-1], strict=True):
        last = last.inputs[node.inputs.index(before)]
    return last.inputs[0]


def _product(x: Node, branches: Sequence[_Branch]) -> Node:
    spec = branches[0].product.attrs["spec"]
    _, right, result = split_spec(spec)
    weights = ops.concat([_stored(each.product.inputs[1]) for each in branches], right.index(result[-1]))
    return ops.contract(x, ops.cast(weights, x.dtype), spec)


def _with_epilogue(y: Node, branches: Sequence[_Branch]) -> Node:
    """Applies the merged epilogue. Where a branch lacks a step, it adds -0.0 or multiplies by 1."""

    def joined(values: Sequence[Node | None], otherwise: float) -> Node:
        parts = [constant(otherwise, y.dtype) if x is None else x for x in values]
        rows = [x if x.rank else ops.full(_row(b.product), x) for x, b in zip(parts, branches, strict=True)]
        return ops.expand(ops.concat(rows, y.rank - 1), y.shape)

    for k, step in enumerate(branches[0].decoding):
        operands = zip(*(each.decoding[k].inputs for each in branches), strict=True)
        y = step.with_inputs(
            [
                y if same[0] is branches[0].nodes[k] else _by_column(same, branches, y.shape)
                for same in operands
            ]
        )
    if any(each.bias is not None for each in branches):
        y = y + joined([each.bias for each in branches], -0.0)
    if any(each.scale is not None for each in branches):
        y = y * joined([each.scale for each in branches], 1)
    return y


def _by_column(values: Sequence[Node], branches: Sequence[_Branch], shape: Shape) -> Node:
    """Returns an operand for the merged result, from that of each branch."""
    if _is_by_row(values[0]):
        return ops.expand(values[0].inputs[0], shape)
    row = _joined(
        [x.inputs[0] if x.rank else x for x in values], [each.product.shape[-1] for each in branches]
    )
    return ops.expand(ops.reshape(row, (*[1] * (len(shape) - 1), shape[-1])), shape) if row.rank else row


def _joined(values: Sequence[Node], lengths: Sequence[Dim]) -> Node:
    """Joins vectors or scalars. One that scales them all is taken out, so the rest is joined at load."""
    if len(set(values)) == 1 and not values[0].rank:
        return values[0]
    if all(x.op is Op.RESHAPE for x in values):
        return _joined([x.inputs[0] for x in values], lengths)
    if all(x.op is Op.MUL and x.rank for x in values):
        a, b = (_joined(same, lengths) for same in zip(*(x.inputs for x in values), strict=True))
        return a * b
    return ops.concat(
        [ops.reshape(x, [n]) if x.rank else ops.full([n], x) for x, n in zip(values, lengths, strict=True)], 0
    )


def _slice(y: Node, branches: Sequence[_Branch], number: int) -> Node:
    columns = [each.product.shape[-1] for each in branches]
    y = narrow(y, y.rank - 1, total(columns[:number]), columns[number])
    for node in branches[number].nodes:
        y = node.with_inputs([y]) if node.op in _RESHAPING else y
    return y
