"""Puts stages that work on the same rows into one kernel, so that what passes between them stays in cache.

    m[i] = max(x[i, :]);  e[i, j] = exp(x[i, j] - m[i]);  s[i] = sum(e[i, :]);  y[i, j] = e[i, j] / s[i]

Each of these reads the others only at its own `i`, so all four share that axis, and `m`, `e` and `s` become
temporaries. Nothing here knows a softmax, a layer norm, attention or the phases of Winograd's algorithm: they
are what the rule finds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from glasswork.ir.choices import Choices
from glasswork.ir.index import Var
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.reasons import Reason, Verdict
from glasswork.ir.target import Target
from glasswork.kernel.estimates import least, least_points, typical, typical_points
from glasswork.schedule.drafts import Draft, readers_of, tables_of
from glasswork.schedule.fusion import ASSEMBLED
from glasswork.schedule.sharing import Shared, joined, with_whole_runs
from glasswork.support.wording import count, size_text

GROUP = "group"

_MOST_STAGES = 12  # This bounds the time to compile a kernel, and has room for attention.
_POINTS_PER_CORE = 2  # With as many shared points, a task may be long, and a temporary may take half of L2.
# With fewer, at one shared point. Past these a task is too long to leave the other cores idle.
_LARGEST_TEMPORARY, _MOST_WORK = 1 << 15, 1 << 20
_MOST_WORK_ALONE = 1 << 15  # with no shared axis, a kernel is one task
_WEIGHTS_IN_L2 = 5 / 8  # the part of it that a group's weights may take
# On a GPU, at one shared point:
_MOST_WORK_IN_GROUP = 1 << 14  # of a stage, where the points are fewer than the units: a launch's worth
_LARGEST_FACTOR = 1 << 16  # elements of the operand that every block of rows reads whole, as attention's keys
_LONGEST_ROW = 512  # of a product's results, so that a block of such rows fits in shared memory


@dataclass
class Group:
    """Holds the drafts of one kernel, in order. Each has its own variables for the shared axes."""

    shared: dict[Draft, tuple[Var, ...]]
    temporaries: set[Node] = field(default_factory=set)

    @property
    def result(self) -> Node:
        return next(reversed(self.shared)).target

    @property
    def results(self) -> list[Node]:
        """Returns the values that it stores whole. Only a group that others have joined has several."""
        return [draft.target for draft in self.shared if draft.target not in self.temporaries]


def group(
    drafts: Sequence[Draft],
    pinned: Container[Node],
    weights: Container[Node],
    names: Mapping[Node, str],
    choices: Choices,
    target: Target,
) -> list[Group]:
    """Returns the groups in an order that can run. `pinned` values must be stored whole."""
    grouper = _Grouper(drafts, pinned, weights, names, choices, target)
    groups: list[Group] = []
    for draft in reversed(drafts):
        if draft not in grouper.taken:
            groups.append(grouper.grow(draft))
    return groups[::-1]


class _Grouper:
    def __init__(
        self,
        drafts: Sequence[Draft],
        pinned: Container[Node],
        weights: Container[Node],
        names: Mapping[Node, str],
        choices: Choices,
        target: Target,
    ) -> None:
        self.weights, self.names, self.choices, self.target = weights, names, choices, target
        self.position = {draft: k for k, draft in enumerate(drafts)}
        tables = tables_of(drafts)
        parts = Counter(draft.target for draft in drafts)
        self.producer: dict[Node, Draft] = {}
        for draft in drafts:
            value = draft.target
            if value in tables:
                self._rule_out(value, "A gather may look up any part of it, so all of it is stored.")
            elif value in pinned:
                self._rule_out(
                    value, "It is stored whole, for an output, a custom step, a pad or a concatenation."
                )
            elif parts[value] > 1 or (value.op in ASSEMBLED and not _pads_input(draft, weights)):
                self._rule_out(
                    value, "It is written in parts, or into a larger buffer, so it is stored whole."
                )
            else:
                self.producer[value] = draft
        self.readers = readers_of(drafts)
        self.taken: set[Draft] = set()

    def grow(self, draft: Draft) -> Group:
        """Returns the group that ends in a draft, with each producer that only the group reads."""
        if draft.condition is not None:
            return Group({draft: draft.axes})
        last = with_whole_runs(draft, self.producer)
        shared = {last: last.axes}
        pending = [read.value for read in reversed(last.reads)]
        while pending:
            producer = self.producer.get(pending.pop())
            if producer and producer not in shared and (wider := self._with(producer, shared, draft)):
                shared = wider
                pending += [read.value for read in reversed(producer.reads)]
        self.taken.update(shared)
        producers = sorted(shared.keys() - {last}, key=self.position.__getitem__)
        parts = {part: shared[each] for each in producers for part in (*each.borders, each)}
        return Group(parts | {last: shared[last]}, {each.target for each in producers})

    def _with(self, producer: Draft, shared: Shared, last: Draft) -> dict[Draft, tuple[Var, ...]] | None:
        """Returns the group with the producer added, if that is possible and the gate agrees."""
        value = producer.target
        if others := self.readers[value] - {last, *shared}:
            self._rule_out(value, lambda: self._shared_with(last, others))
        elif len(shared) >= _MOST_STAGES:
            self._rule_out(value, f"Its readers' kernel has {_MOST_STAGES} stages, which is the limit.")
        elif not (wider := joined(shared, producer, self.weights)):
            self._rule_out(value, "It is not computed along all the axes that its readers' kernel is cut by.")
        elif reason := excess(Group(wider, {each.target for each in list(wider)[1:]}), self.target):
            self._rule_out(value, reason)
        else:
            verdict = self._pays_on_gpu(wider) if self.target.gpu else self._pays(wider)
            return wider if self.choices.switch(self.names[value], GROUP, *verdict) else None
        return None

    def _rule_out(self, value: Node, reason: Reason) -> None:
        self.choices.rule_out(self.names[value], GROUP, False, reason)

    def _shared_with(self, last: Draft, others: Iterable[Draft]) -> str:
        first, other = (self.names[x.anchor] for x in (last, min(others, key=self.position.__getitem__)))
        return f"More than one kernel reads it: one computes {first}, and another {other}."

    def _pays(self, shared: Shared) -> Verdict:
        """Tells whether the weights, which every task reads, stay in L2 while some value would not."""
        # A filter that is learned is an input, but a convolution reads it as it does weights.
        spares_copy = any(draft.borders for draft in list(shared)[1:])
        factors = {read.value for draft in shared for read in draft.factors}
        weights = {x for x in factors if x in self.weights or (spares_copy and x.op is not Op.PAD)}
        if not weights:
            return (
                True,
                "Its readers take it a part at a time, and in one kernel each part stays in the cache.",
            )
        if any(
            draft.factors and weights.isdisjoint(read.value for read in draft.factors) for draft in shared
        ):
            return False, (
                "It would join a product with weights to one without. The latter, as in attention, does "
                "better with tasks for each head, which the former cannot share."
            )
        # A small value is worth taking in for the sake of a large one behind it.
        values = (read.value for draft in shared for read in draft.reads if read.value in self.producer)
        largest, cache = max(map(_least_bytes, values)), self.target.cores * self.target.l2_bytes // 2
        nbytes, room = sum(map(_least_bytes, weights)), self.target.l2_bytes * _WEIGHTS_IN_L2

        def passing() -> str:
            return (
                f"The largest value that the stages read takes {size_text(largest)}, and half of the cores' "
                f"L2 is {size_text(cache)}."
            )

        def rereading() -> str:
            return f"Each task would read {size_text(nbytes)} of weights, and {size_text(room)} stay in L2."

        if largest <= cache and not spares_copy:
            return False, lambda: f"It stays in the cache between two kernels too. {passing()}"
        if nbytes > room:
            return False, lambda: f"One kernel's weights would not fit the cache. {rereading()}"
        if not _is_shared_out(shared, self.target):
            return False, f"One kernel would have fewer than {_POINTS_PER_CORE} tasks for each core."
        if spares_copy:
            return True, lambda: f"One kernel saves a padded copy of the whole input. {rereading()}"
        return True, lambda: f"One kernel keeps its values in the cache. {passing()} {rereading()}"

    def _pays_on_gpu(self, shared: Shared) -> Verdict:
        """Tells whether the stages are light enough for one group of threads, without square tiles."""
        for draft, axes in shared.items():
            own = [axis for axis in draft.axes if axis not in axes]
            work = typical_points([*own, *draft.reduced])
            if draft.factors:
                is_light = own and work <= _LARGEST_FACTOR and typical_points(own) <= _LONGEST_ROW
                if not is_light or any(read.value in self.weights for read in draft.factors):
                    return False, "A product with weights or long rows needs square tiles, in its own kernel."
            elif work > _MOST_WORK_IN_GROUP and typical_points(axes) < self.target.cores:
                return False, "One kernel would have long tasks, and fewer of them than the GPU has units."
        return True, "One group of threads can run all the stages, which saves a launch and a trip to memory."


def excess(group: Group, target: Target) -> str | None:
    """Returns how the group's tasks would be too large, or None if they are small enough."""
    for draft, axes in group.shared.items():
        own = [axis for axis in draft.axes if axis not in axes]
        every = [*own, *draft.reduced]
        if sum(not isinstance(axis.extent, int) for axis in every) > bool(axes):
            return "In one kernel with its readers, each task would grow with too many sizes that vary."
        size, itemsize = prod(map(typical, draft.target.shape)), draft.target.dtype.itemsize
        held = size // typical_points(axes) if draft.target in group.temporaries else 0
        if _is_shared_out(group.shared, target) and held * itemsize <= target.l2_bytes // 2:
            continue
        if held > _LARGEST_TEMPORARY:
            return (
                f"In one kernel with its readers, each task would hold a temporary of "
                f"{size_text(held * itemsize)}, which is too large."
            )
        if (steps := typical_points(every)) > (_MOST_WORK if axes else _MOST_WORK_ALONE):
            return (
                f"In one kernel with its readers, there would be {count(least_points(axes), 'task')} of "
                f"{steps:,} operations or more, too few to keep the cores busy."
            )
    return None


def _is_shared_out(shared: Shared, target: Target) -> bool:
    return least_points(next(iter(shared.values()))) >= _POINTS_PER_CORE * target.cores


def _pads_input(draft: Draft, weights: Container[Node]) -> bool:
    """Tells whether it pads an input or a weight. Other pads are written in place, and cost no copy."""
    is_given = all(read.value.op is Op.INPUT or read.value in weights for read in draft.reads)
    return draft.target.op is Op.PAD and bool(draft.borders) and not draft.reduction and is_given


def _least_bytes(value: Node) -> int:
    return prod(map(least, value.shape)) * value.dtype.itemsize
