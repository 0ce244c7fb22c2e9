"""Writes each stored value as scalar expressions over its axes, with all that was inlined spelled out.

    c = max(contract(x, w, "mk,kn->mn"), 0)      c[a0, a1] = max(sum(x[a0, k2] * w[k2, a1] for k2), 0)

A draft is a stage before layouts are known. Its loads hold a node of the graph in place of a buffer, and an
index for each of that node's axes, with None where the index comes from data.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

from glasswork.graph.indexing import sort_key
from glasswork.graph.movement import replaced
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Expr, Shape, Var, as_var, flatten, proves_within, row_major, substitute
from glasswork.ir.node import Node, constant, make, transform, walk
from glasswork.ir.op import ELEMENTWISE, VIEWS, Op
from glasswork.ir.ranges import value_range
from glasswork.ir.types import split_spec
from glasswork.kernel.kernel import SMALL_BYTE, Axis, Reduction, Stage, loads_in, pick, points, substitute_in
from glasswork.schedule.decoding import is_widening
from glasswork.schedule.fusion import ASSEMBLED, ORDERED, is_free
from glasswork.schedule.views import source_index


class Read(NamedTuple):
    value: Node
    at: tuple[Dim | None, ...]

    @property
    def known(self) -> list[Dim]:
        return [index for index in self.at if index is not None]


class Spelling(NamedTuple):
    """Holds a draft's expressions as they were first written, for a trace to say where they came from."""

    roots: Sequence[Node] = ()  # those of the reduction, and then the value
    sources: Mapping[Node, Node] = {}  # for each operation, the node of the graph that it spells out


@dataclass(frozen=True, eq=False)
class Draft:
    target: Node  # the stored value, of which this may be only a part
    corner: Shape  # where that part starts
    index: Shape  # for each of the target's axes: a variable, two after `split`, or 0 for an extent of 1
    value: Node
    reduction: Reduction | None
    members: tuple[Node, ...]  # the nodes of the graph that it computes
    anchor: Node  # the one that its tactic belongs to
    anchor_offset: Dim | None  # the place in a contraction's result that each point comes from
    gathers: tuple[Node, ...]  # and scatters, by the codes of its checks, from 1
    destination: Node | None = None  # of a scatter: a load of the element that it stores to
    borders: tuple[Draft, ...] = ()  # of the pads that its target lies in, which its kernel fills too
    # This loads a flag. If that is set, the draft overwrites what the one before it stored.
    condition: Node | None = None
    spelling: Spelling = field(default_factory=Spelling)

    @property
    def shape(self) -> Shape:
        return tuple(points(_digits(at)) for at in self.index)

    @property
    def at(self) -> Shape:
        """Returns where in the target it stores."""
        return tuple(start + index for start, index in zip(self.corner, self.index, strict=True))

    @property
    def reduced(self) -> tuple[Var, ...]:
        return self.reduction.axes if self.reduction else ()

    @cached_property
    def axes(self) -> tuple[Var, ...]:
        return tuple(var for at in self.index for var in _digits(at) if var not in self.reduced)

    @cached_property
    def factors(self) -> list[Read]:
        """Returns the reads that it multiplies, if it is a contraction."""
        operands = self.reduction.operands if self.reduction else ()
        loads = loads_in(*operands) if len(operands) == 2 else []
        return [Read(load.attrs["buffer"], load.attrs["index"]) for load in loads]

    def split(self, axis: Var, inner: int) -> Draft:
        """Returns the draft with `axis` split into one axis over runs of `inner` points and one within."""
        high, low = _axis(f"{axis.name}_high", axis.extent // inner), _axis(f"{axis.name}_low", inner)
        values = {axis: high * inner + low}

        def change(node: Node) -> Node:
            if node.op is not Op.LOAD:
                return substitute_in(node, values)
            index = [None if at is None else substitute(at, values) for at in node.attrs["index"]]
            return _load(node.attrs["buffer"], index, *node.inputs)

        stage = Stage("", 0, self.value, (), self.reduction).transformed(change)
        offset = None if self.anchor_offset is None else substitute(self.anchor_offset, values)
        index = tuple(substitute(at, values) for at in self.index)
        return replace(self, index=index, value=stage.value, reduction=stage.reduction, anchor_offset=offset)

    @cached_property
    def reads(self) -> list[Read]:
        roots = [*(self.reduction.roots if self.reduction else ()), self.value]
        nodes = walk([*roots, *(x for x in (self.destination, self.condition) if x is not None)])
        loads = [node for node in nodes if node.op is Op.LOAD and node is not self.destination]
        return [Read(load.attrs["buffer"], load.attrs["index"]) for load in loads]


def drafts_of(node: Node, in_memory: Container[Node]) -> list[Draft]:
    """Returns the drafts that together store a node. Empty parts have none."""
    if node.size == 0 or node.op is Op.CUSTOM:
        return []
    parts = _parts(node) if node.op in ASSEMBLED else [(node, (0,) * node.rank, node.shape)]
    drafts = []
    for part in (part for part in parts if 0 not in part[2]):
        drafts.append((writer := _Writer(node, in_memory)).draft(*part))
        if writer.fallback is not None:
            exact = _Writer(node, in_memory, writer.fallback).draft(*part)
            drafts.append(replace(exact, condition=_load(writer.fallback.inputs[1], ())))
    if node.op is Op.SCATTER and node.inputs[1].size != 0:
        drafts.append(_Writer(node, in_memory).scatter())
    return drafts


def readers_of(drafts: Iterable[Draft]) -> defaultdict[Node, set[Draft]]:
    readers = defaultdict(set)
    for draft in drafts:
        for read in draft.reads:
            readers[read.value].add(draft)
    return readers


def tables_of(drafts: Iterable[Draft]) -> set[Node]:
    """Returns the values that are indexed by data. None can be a temporary, whose strides a tactic sets."""
    return {gather.inputs[0] for draft in drafts for gather in draft.gathers}


def copy_draft(node: Node) -> Draft:
    """Returns a draft that stores a second copy of a value that is already in memory."""
    index = _index_over(node.shape)
    return Draft(node, (0,) * node.rank, index, _load(node, index), None, (node,), node, None, ())


def _parts(node: Node) -> Iterator[tuple[Node, Shape, Shape]]:
    """Yields each part's source, corner and shape. A border is a slab for each side of each axis."""
    corner: list[Dim] = [0] * node.rank
    if node.op in (Op.UPDATE, Op.SCATTER):
        yield node.inputs[0], tuple(corner), node.shape
        if node.op is Op.UPDATE:
            yield node.inputs[1], node.attrs["starts"], node.inputs[1].shape
        return
    if node.op is Op.CONCAT:
        for part in node.inputs:
            yield part, tuple(corner), part.shape
            corner[node.attrs["axis"]] += part.shape[node.attrs["axis"]]
        return
    inside, fill = node.inputs
    shape = list(node.shape)
    for k, (before, after) in enumerate(node.attrs["widths"]):
        for start, width in ((0, before), (before + inside.shape[k], after)):
            corner[k], shape[k] = start, width
            yield fill, tuple(corner), tuple(shape)
        corner[k], shape[k] = before, inside.shape[k]
    yield inside, tuple(corner), inside.shape


def _digits(at: Dim) -> list[Var]:
    """Returns the axes in one entry of a draft's index, outermost first."""
    return [atom for atom in at.atoms() if isinstance(atom, Axis)] if isinstance(at, Expr) else []


def _index_over(shape: Shape) -> Shape:
    return tuple(_axis(f"a{k}", extent) for k, extent in enumerate(shape))


def _axis(name: str, extent: Dim) -> Dim:
    return 0 if extent == 1 else Axis(name, extent).expr


def _load(node: Node, index: Sequence[Dim | None], *from_data: Node) -> Node:
    return make(Op.LOAD, *from_data, buffer=node, index=tuple(index), dtype=node.dtype)


def _weighted_sum(weights: Sequence[float], values: Sequence[Node], dtype: DType) -> Node:
    """Returns the sum, starting from a value of weight 1 if there is one to spare a multiplication."""
    terms = sorted(((w, x) for w, x in zip(weights, values, strict=True) if w), key=lambda term: term[0] != 1)
    if not terms:
        return constant(0, dtype)
    (first, total), *others = terms
    total = total if first == 1 else total * first
    for weight, x in others:
        if abs(weight) == 1:
            total = total + x if weight == 1 else total - x
        else:
            total = ops.fma(x, weight, total) if dtype.is_float else total + x * weight
    return total


_Element = tuple[Node, Shape]


class _Writer:
    def __init__(self, target: Node, in_memory: Container[Node], failed: Node | None = None) -> None:
        """It takes the fast side of a fallback, unless that is the one which has `failed`."""
        self.target, self.in_memory, self.failed = target, in_memory, failed
        self.fallback: Node | None = None
        self.reduction: Reduction | None = None
        self.anchor: Node | None = None
        self.anchor_offset: Dim | None = None
        self.members: dict[Node, None] = {}
        self.sources: dict[Node, Node] = {}
        self.gathers: list[Node] = []
        self.reduced: list[Var] = []
        self.numbers = count()

    def draft(self, source: Node, corner: Shape, shape: Shape) -> Draft:
        index = _index_over(shape)
        value = self._expression((source, index if source.rank else ()))
        return self._finish(corner, index, value)

    def scatter(self) -> Draft:
        """Returns the scatter's draft, which walks the indices in order and the other axes in any."""
        node, kind = self.target, self.target.attrs["kind"]
        _, updates, *indices = node.inputs
        index, start = _index_over(updates.shape), node.attrs["axis"]
        walked = index[start : start + indices[0].rank]
        destination = self._gather(node, node, index, [self._expression((x, walked)) for x in indices])
        value = self._expression((updates, index))
        self.reduction = Reduction(kind, tuple(filter(None, map(as_var, walked))), (), ordered=True)
        value = value if kind is Op.UPDATE else make(kind, destination, value)
        return replace(self._finish((0,) * len(index), index, value), destination=destination)

    def _finish(self, corner: Shape, index: Shape, value: Node) -> Draft:
        members = tuple(self.members | {self.target: None})
        anchor = self.target if self.anchor is None else self.anchor
        return Draft(
            self.target,
            corner,
            index,
            value,
            self.reduction,
            members,
            anchor,
            self.anchor_offset,
            tuple(self.gathers),
            spelling=Spelling([*(self.reduction.roots if self.reduction else ()), value], self.sources),
        )

    def _expression(self, root: _Element) -> Node:
        done: dict[_Element, Node] = {}
        needs: dict[_Element, list[_Element]] = {}
        stack = [root]
        while stack:
            node, index = element = stack[-1]
            if element in done:
                stack.pop()
            elif node is not self.target and node in self.in_memory and not is_free(node):
                done[element] = _load(node, index)
            elif element in needs:
                self.members[node] = None
                done[element] = self._combine(node, index, [done[x] for x in needs[element]])
                self.sources.setdefault(done[element], node)
            else:
                needs[element] = self._operands(node, index)
                stack += reversed(needs[element])
        return done[root]

    def _operands(self, node: Node, index: Shape) -> list[_Element]:
        """Returns the elements that one element of a node is made from."""
        if node.op in VIEWS:
            return [(node.inputs[0], source_index(node, index))]
        if node.op is Op.FALLBACK:
            self.fallback = node
            return [(node.inputs[2 if node is self.failed else 0], index)]
        if node.op is Op.GATHER:
            start, rank = node.attrs["axis"], node.inputs[1].rank
            return [(x, index[start : start + rank]) for x in node.inputs[1:]]
        if node.op is Op.MIX:
            (x,), axis = node.inputs, node.attrs["axis"]
            return [(x, replaced(index, axis, k)) for k in range(len(node.attrs["rows"][0]))]
        if node.op not in (Op.REDUCE, Op.CONTRACT):
            return [(x, index if x.rank else ()) for x in node.inputs]
        if any(x.size == 0 for x in node.inputs):
            return []
        if node.op is Op.REDUCE:
            kept, (x,) = iter(index), node.inputs
            axes = node.attrs["axes"]
            return [(x, tuple(self._reduced(n) if k in axes else next(kept) for k, n in enumerate(x.shape)))]
        *spellings, result = split_spec(node.attrs["spec"])
        at = dict(zip(result, index, strict=True))
        for x, letters in zip(node.inputs, spellings, strict=True):
            at |= {c: self._reduced(n) for c, n in zip(letters, x.shape, strict=True) if c not in at}
        return [(x, tuple(at[c] for c in letters)) for x, letters in zip(node.inputs, spellings, strict=True)]

    def _reduced(self, extent: Dim) -> Dim:
        index = _axis(f"k{next(self.numbers)}", extent)
        self.reduced += filter(None, [as_var(index)])
        return index

    def _combine(self, node: Node, index: Shape, operands: list[Node]) -> Node:
        if node.op in VIEWS or node.op is Op.FALLBACK:
            return operands[0]
        if node.op in ELEMENTWISE:
            return node.with_inputs(operands)
        if node.op is Op.CONSTANT:
            return constant(node.array.reshape(()), node.dtype)
        if node.op is Op.IOTA:
            return ops.index(index[0])
        if node.op is Op.GATHER:
            return self._gather(node, node.inputs[0], index, operands)
        if node.op is Op.MIX:
            sums = [_weighted_sum(row, operands, node.dtype) for row in node.attrs["rows"]]
            return pick(index[node.attrs["axis"]], sums)
        if node.op in ORDERED:
            return self._walk(node, index, *operands)
        return node if node.op is Op.INDEX else self._reduce(node, index, operands)

    def _walk(self, node: Node, index: Shape, x: Node) -> Node:
        axis = as_var(index[node.attrs["axis"]])
        if axis is None:
            return x if node.op is Op.SCAN else ops.index(0)
        if node.op is Op.ARGSORT:
            x = sort_key(x, descending=node.attrs["descending"])
        self.reduction = Reduction(node.attrs.get("kind", node.op), (axis,), (x,), ordered=True)
        return ops.cast(self.reduction.result, node.dtype)

    def _reduce(self, node: Node, index: Shape, operands: list[Node]) -> Node:
        kind = node.attrs.get("kind", Op.ADD)
        if not operands:
            return ops.identity(kind, node.dtype)
        if node.op is Op.CONTRACT:
            # A contraction widens half-precision operands by itself, after they are packed.
            operands = [x.inputs[0] if is_widening(x) else x for x in operands]
            self.anchor_offset = flatten(index, row_major(node.shape))
        elif self.reduction:
            return self._sum_blocks(node, self.reduction, *operands)
        self.anchor = node
        dtype = node.dtype.accumulator if node.op is Op.CONTRACT else None
        self.reduction = Reduction(
            kind, tuple(self.reduced), tuple(operands), dtype=dtype, in_halves=_fits_halves(node)
        )
        return ops.cast(self.reduction.result, node.dtype)

    def _sum_blocks(self, node: Node, contraction: Reduction, term: Node) -> Node:
        """Makes one reduction of a sum and the contraction inside it, whose axes come after the sum's."""
        blocks = sum(node.inputs[0].shape[axis] != 1 for axis in node.attrs["axes"])
        term = transform([term], lambda x: contraction.block_sum if x is contraction.result else x)[term]
        self.reduction = replace(contraction, term=term, blocks=blocks)
        return ops.cast(self.reduction.result, node.dtype)

    def _gather(self, node: Node, table: Node, index: Shape, places: list[Node]) -> Node:
        start = node.attrs["axis"]
        known: list[Dim | None] = []
        checked = []
        for place, extent in zip(places, table.shape[start:], strict=False):
            if place.op is Op.INDEX and proves_within(place.attrs["value"], extent):
                known.append(place.attrs["value"])
            else:
                self.gathers.append(node)
                known.append(None)
                checked.append(make(Op.CHECK, place, extent=extent, code=len(self.gathers)))
        return _load(table, (*index[:start], *known, *index[start + node.inputs[-1].rank :]), *checked)


def _fits_halves(node: Node) -> bool:
    """Tells whether it contracts bytes in int16, and no pair of their products can overflow that."""
    if node.dtype is not DType.i16 or [x.dtype for x in node.inputs] != [DType.u8, DType.i8]:
        return False
    return max(map(abs, value_range(node.inputs[1]))) <= SMALL_BYTE
