"""Decides which values are stored. Every other one is computed inside the stages that use it.

    a = contract(x, w);  b = a + bias;  c = max(b, 0)      stores only c

The graph is visited from its outputs back, so each node knows how it will be read. A view is never stored. A
computed value is inlined if that repeats no work: one stage reads it, each element once. A cheap one that is
made from smaller data, such as a mask, is recomputed by each reader instead.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import NamedTuple

from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import bounds
from glasswork.ir.node import Node, variables_in, walk
from glasswork.ir.op import ELEMENTWISE, FLOAT_FUNCTIONS, PARAMETERS, VIEWS, Op
from glasswork.ir.reasons import Reason
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.kernel.cpu.caches import MOST_DOT_ROWS
from glasswork.kernel.estimates import least, typical
from glasswork.schedule.decoding import decoded_nodes, is_widening

INLINE, RECOMPUTE, WIDEN = "inline", "recompute", "widen"

_LARGEST_STAGE = 128  # operations; bounds the time to compile a kernel, and the depth of its expressions
_MIX_SIZE = _LARGEST_STAGE // 2  # A mix multiplies the size of what is under it, so two nest at the most.
_LARGEST_RECOMPUTED = 8  # So few operations cost each reader less than a store and a load would.
_SHORTEST_RUN = 8  # elements that are worth a vector
# These are stored in parts, so that no load needs a test.
ASSEMBLED = frozenset({Op.PAD, Op.CONCAT, Op.UPDATE, Op.SCATTER})
ORDERED = frozenset({Op.SCAN, Op.ARGSORT})
# A stage has room for one of these. What a fallback leaves to a second stage is mostly a contraction.
_REDUCING = frozenset({Op.REDUCE, Op.CONTRACT, Op.FALLBACK})


class _Use(NamedTuple):
    """Describes how one stage reads a value."""

    stage: Hashable
    path: int = 0  # stands for the views on the way: equal paths read equal elements
    is_whole: bool = True  # each element is read once, and outside any reduction
    is_repeated: bool = False
    needs_memory: bool = False  # as the operand of a contraction does
    is_decoding: bool = False  # it is read by the decoding of a contraction's operand
    is_term: bool = False  # it is read directly by a sum, or by the elementwise work in one
    is_rare: bool = False  # as the exact side of a fallback is


@dataclass
class Fusion:
    stored: list[Node] = field(default_factory=list)  # each after those that it reads
    prepared: list[Node] = field(default_factory=list)  # depend on weights alone, so are made at load


def is_free(node: Node) -> bool:
    """Tells whether a node's elements are known without reading memory."""
    return node.op in (Op.IOTA, Op.INDEX) or (node.op is Op.CONSTANT and node.size == 1)


def reads_parameters(node: Node) -> bool:
    return any(x.op in PARAMETERS for x in walk([node]))


def static_nodes(graph: Graph) -> set[Node]:
    """Returns the nodes that are known at load."""
    static = Static()
    return {node for node in graph.nodes if node in static}


class Static:
    """Holds every node that is known at load, whichever graph it is in or will be in."""

    def __init__(self) -> None:
        self._answers: dict[Node, bool] = {}

    def __contains__(self, root: object) -> bool:
        assert isinstance(root, Node)
        answers = self._answers
        for node in () if root in answers else walk([root], known=answers):
            is_fixed = node.op not in (Op.INPUT, Op.CUSTOM) and all(answers[x] for x in node.inputs)
            answers[node] = is_fixed and 0 not in node.shape and not variables_in([node])
        return self._answers[root]


def fuse(
    graph: Graph,
    outputs: Sequence[Node],
    choices: Choices,
    ready: Collection[Node],
    static: Collection[Node],
    target: Target,
) -> Fusion:
    """Decides what to store. `ready` values are in memory, and `static` ones can be put there at load."""
    return _Fuser(graph, outputs, choices, ready, static, target).run()


class _Fuser:
    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[Node],
        choices: Choices,
        ready: Collection[Node],
        static: Collection[Node],
        target: Target,
    ) -> None:
        self.sums_blocks = target.gpu is None
        self.graph, self.choices, self.static = graph, choices, static
        self.nodes = walk(outputs, known=ready)
        self.decoded = decoded_nodes(walk(outputs), static)
        self.cheap = _cheap_nodes(self.nodes) | {x for x in self.nodes if _scales_weights(x, static)}
        self.scaled_caches = _scaled_caches(self.nodes)
        self.uses: dict[Node, set[_Use]] = defaultdict(set)
        self.paths: dict[Hashable, int] = {}
        self.sizes: Counter[Hashable] = Counter()
        self.reducing: set[Hashable] = set()
        self.requantised, self.requantising = _requantised(self.nodes), set[Hashable]()
        self.blocked: set[Hashable] = set()  # the stages that sum a contraction in blocks
        # The values that are needed whole, each with the reason
        self.pinned = dict.fromkeys(outputs, "It is an output, of the model or for its next segment.")

    def run(self) -> Fusion:
        fusion, rare = Fusion(), list[Node]()
        for node in reversed(self.nodes):
            uses = self.uses.pop(node, set())
            is_pinned = node in self.pinned
            if node.op in PARAMETERS or not (uses or is_pinned):
                continue
            if node.op is Op.CONSTANT and (is_pinned or not is_free(node)):
                fusion.prepared.append(node)
            elif node.size == 0:
                fusion.stored.append(node)
            elif self._inlines(node, uses):
                self._pass_on(node, uses)
            elif node in self.static:
                (rare if uses and all(use.is_rare for use in uses) else fusion.prepared).append(node)
            else:
                fusion.stored.append(node)
                self._pass_on(node, {_Use(node)})
        fusion.stored.reverse()
        # What only a fallback reads comes last, so that it has no say in how the other weights are made.
        fusion.prepared = [*reversed(fusion.prepared), *reversed(rare)]
        return fusion

    def _inlines(self, node: Node, uses: set[_Use]) -> bool:
        if node in self.pinned:
            return self._stored(node, self.pinned[node])
        if node.op in VIEWS or is_free(node):
            return self._inlined(node, "It is only a view or a constant, so there is nothing to store.")
        if node.op in ASSEMBLED:
            return self._stored(node, "Pads, concatenations and updates are stored, so no load needs a test.")
        if node.op in ORDERED or node.op is Op.CUSTOM:
            return self._stored(node, "A scan, a sort or a custom step cannot compute one element by itself.")
        is_operand = all(use.needs_memory and not use.is_repeated for use in uses)
        if node in self.decoded and (is_operand or is_widening(node)):
            return self._offer(
                node, WIDEN, "Decoding the weights as they are read keeps them small in memory."
            )
        if is_operand and _widens_update(node):
            return self._offer(
                node, WIDEN, "Widening the 16-bit cache as it is read saves a wide copy of it."
            )
        if is_operand and node in self.scaled_caches:
            return self._offer(
                node, INLINE, "Few rows read the cache, so scaling it as they do saves a copy."
            )
        decodes = {use.is_decoding for use in uses if use.needs_memory or use.is_decoding} == {True}
        if decodes and not reads_parameters(node):
            return node in self.cheap  # Such are the shifts that unpack codes, whatever else reads them.
        if any(use.needs_memory for use in uses):
            return self._stored(node, "A product reads it many times over, and so needs it in memory.")
        if any(self.sizes[use.stage] >= _LARGEST_STAGE for use in uses):
            return self._stored(node, "The stage that reads it has as many operations as a stage may have.")
        use = next(iter(uses))
        if len(uses) > 1 or use.is_repeated or node in self.static:
            if node in self.cheap:
                return self._offer(node, RECOMPUTE, "Its few operations cost less than a store and a load.")
            return self._stored(node, lambda: f"{_repetition(uses)}, and it is not cheap to compute again.")
        return self._inlines_once(node, use)

    def _inlines_once(self, node: Node, use: _Use) -> bool:
        """Decides for a value that one stage reads, each element once."""
        if node.op is Op.CONTRACT and "dtype" in node.attrs and use.is_term and use.stage not in self.blocked:
            self.blocked.add(use.stage)
            return self._offer(node, INLINE, "Each block's integer sum goes straight into the total.")
        if node.op in _REDUCING and (crowding := self._crowding(use)):
            return self._stored(node, crowding)
        if node in self.requantised:  # If its contraction cannot follow, bytes are less to store than sums.
            if self._crowding(use) or use.stage in self.requantising:
                return self._stored(node, "Its product cannot join its reader, and bytes are least to store.")
            self.requantising.add(use.stage)
        if node.op is Op.FALLBACK and use.is_rare:
            return self._stored(node, "One fallback cannot lie inside another.")
        if use.is_rare:
            return self._inlined(node, "Only a fallback reads it, and that seldom runs.")
        return self._offer(node, INLINE, "One stage reads each element once, so inlining repeats no work.")

    def _crowding(self, use: _Use) -> str | None:
        """Returns why a stage has no room for a sum, if it has none."""
        if use.stage in self.reducing:
            return "It is a sum or a reduction, and the stage that reads it has one already."
        if not use.is_whole:
            return (
                "It is a sum or a reduction, and its reader takes it through a slice, a shuffle or the like."
            )
        return None

    def _offer(self, node: Node, switch: str, reason: Reason) -> bool:
        return self.choices.switch(self.graph.names[node], switch, True, reason)

    def _stored(self, node: Node, reason: Reason) -> bool:
        """Returns False, and tells the gate why the node cannot be inlined."""
        if self.choices.explains and node not in self.static:
            self.choices.rule_out(self.graph.names[node], INLINE, False, reason)
        elif self.choices.explains and self.graph.is_main(node):
            at_load = "It depends on no input, so it is computed once, at load."
            self.choices.rule_out(self.graph.names[node], INLINE, False, at_load)
        return False

    def _inlined(self, node: Node, reason: Reason) -> bool:
        """Returns True, and tells the gate why the node is never stored, if it stands for its layer."""
        if self.choices.explains and self.graph.is_main(node):
            self.choices.rule_out(self.graph.names[node], INLINE, True, reason)
        return True

    def _pass_on(self, node: Node, uses: set[_Use]) -> None:
        if node.op is Op.CUSTOM:
            self.pinned |= dict.fromkeys(node.inputs, "A custom step needs all of it in memory.")
            return
        if node.op is Op.GATHER:
            self.pinned[node.inputs[0]] = "A gather may look up any part of it, so all of it is stored."
        if node.op is Op.FALLBACK:
            self.pinned[node.inputs[1]] = "It is the flag that decides whether a fallback kernel runs."
        for use in uses:
            self.sizes[use.stage] += _MIX_SIZE if node.op is Op.MIX else node.op not in VIEWS
            if node.op in _REDUCING:
                self.reducing.add(use.stage)
            for x, inner in self._reads(node, use):
                self.uses[x].add(inner)

    def _reads(self, node: Node, use: _Use) -> Iterator[tuple[Node, _Use]]:
        """Yields how a node that is read as `use` reads each of its inputs."""
        if node.op in ELEMENTWISE:
            use = use._replace(is_decoding=use.needs_memory)
            for x in node.inputs:
                yield x, use if x.size == node.size else use._replace(path=-1, is_repeated=True)
        elif node.op is Op.FALLBACK:
            yield node.inputs[0], use
            yield node.inputs[2], _Use((use.stage, node), use.path, is_rare=True)
        elif node.op is Op.SCATTER:
            base, updates, *indices = node.inputs
            yield base, _Use((node, 0))
            yield updates, _Use(node, is_whole=False)
            yield from ((x, _Use(node, -1, False, is_repeated=x.size != updates.size)) for x in indices)
        elif node.op in ASSEMBLED:
            for number, x in enumerate(node.inputs):
                yield x, _Use((node, number), is_repeated=node.op is Op.PAD and number == 1)
        else:
            inputs = node.inputs[node.op is Op.GATHER :]
            repeats = node.op in (Op.EXPAND, Op.WINDOW) or (
                node.op is Op.GATHER and inputs[0].size != node.size
            )
            key = use.path, node.op, node.inputs[0].shape if inputs else (), *node.attrs.items()
            inner = _Use(
                use.stage,
                self.paths.setdefault(key, len(self.paths) + 1),
                is_whole=use.is_whole and node.op in (Op.RESHAPE, Op.PERMUTE) and not _shreds(node),
                is_repeated=use.is_repeated or repeats,
                needs_memory=use.needs_memory or node.op is Op.CONTRACT,
                is_decoding=use.is_decoding,
                is_rare=use.is_rare,
                is_term=self.sums_blocks and _sums_rows(node),
            )
            yield from ((x, inner) for x in inputs)


def _repetition(uses: Collection[_Use]) -> str:
    """Says how a value comes to be read more than once."""
    stages = len({use.stage for use in uses})
    return f"{stages} stages read it" if stages > 1 else "Its reader takes each element several times"


def _sums_rows(node: Node) -> bool:
    """Tells whether it is a sum that keeps the last axis, which a contraction inside it needs for vectors."""
    is_sum = node.op is Op.REDUCE and node.attrs["kind"] is Op.ADD
    return is_sum and node.inputs[0].rank - 1 not in node.attrs["axes"]


def _shreds(view: Node) -> bool:
    """Tells whether it cuts an axis into runs too short for a vector, as a pixel shuffle does."""
    if view.op is not Op.RESHAPE:
        return False
    old, new = (list(accumulate(shape, mul, initial=1)) for shape in (view.inputs[0].shape, view.shape))
    runs = [
        n
        for n, (before, after) in zip(view.shape, pairwise(new), strict=True)
        if after in old and before not in old
    ]
    return any(isinstance(run, int) and run < _SHORTEST_RUN for run in runs)


def _widens_update(node: Node) -> bool:
    return is_widening(node) and _is_updated(node.inputs[0])


def _is_updated(node: Node) -> bool:
    """Tells whether it is a view of a buffer that is updated, which has to be stored anyway."""
    return _under_views(node).op in (Op.UPDATE, Op.SCATTER)


def _under_views(node: Node) -> Node:
    return _under_views(node.inputs[0]) if node.op in VIEWS else node


def _scaled_caches(nodes: Sequence[Node]) -> set[Node]:
    """Returns each cache times a scalar that a few rows are multiplied with, as a token's keys may be."""
    found = set()
    for product in (node for node in nodes if node.op is Op.CONTRACT):
        *operands, result = split_spec(product.attrs["spec"])
        for x, letters in zip(map(_under_views, product.inputs), operands, strict=True):
            rows = prod(typical(n) for c, n in zip(result, product.shape, strict=True) if c not in letters)
            tensors = [y for y in x.inputs if y.rank]
            if x.op is Op.MUL and len(tensors) == 1 and _is_updated(*tensors) and rows <= MOST_DOT_ROWS:
                found.add(x)
    return found


def _scales_weights(node: Node, static: Collection[Node]) -> bool:
    """Tells whether known values are multiplied by a scalar from data, such as a dynamic scale."""
    is_known = [x in static for x in node.inputs if x.rank]
    return node.op is Op.MUL and node not in static and is_known == [True]


def _requantised(nodes: Sequence[Node]) -> set[Node]:
    """Returns the casts that turn an integer contraction's result into bytes."""
    results: set[Node] = set()
    found = set()
    for node in nodes:
        follows = (node.op in ELEMENTWISE or node.op in VIEWS) and not results.isdisjoint(node.inputs)
        if follows and node.op is Op.CAST and node.dtype in (DType.i8, DType.u8):
            found.add(node)
        elif follows or (node.op is Op.CONTRACT and "dtype" in node.attrs):
            results.add(node)
    return found


def _cheap_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Returns those that a few plain operations make of indices, constants and repeated smaller values."""
    costs: dict[Node, int] = {}
    read: dict[Node, int] = {}  # the elements of the largest value that is repeated in it
    for node in nodes:
        is_plain = node.op in ELEMENTWISE and node.op not in FLOAT_FUNCTIONS and node.op is not Op.POW
        read[node] = max((read.get(x, 0) if x in costs else least(x.size) for x in node.inputs), default=0)
        if is_free(node):
            costs[node] = 0
        elif node.op is Op.EXPAND:
            costs[node] = costs.get(node.inputs[0], 0)
        elif node.op is Op.SLICE and 1 < read[node] >= bounds(node.size)[1]:
            continue  # It takes the repeats out again.
        elif (is_plain or node.op in VIEWS) and all(x in costs for x in node.inputs):
            cost = is_plain + sum(costs[x] for x in node.inputs)
            if cost <= _LARGEST_RECOMPUTED:
                costs[node] = cost
    return set(costs)
