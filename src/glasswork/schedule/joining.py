"""Appends light stages to the kernel that makes what they read, although other kernels read its result too.

    y[i, j] = norm(x[i, :]);   scale[i] = max(abs(y[i, :])) / 127;   codes[i, j] = round(y[i, j] / scale[i])

Grouping leaves these apart, since a product reads both `scale` and `codes`, and neither can be a temporary.
Joined, they are one kernel with several outputs, and each row is measured and quantised while it is in L1.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from glasswork.ir.choices import Choices
from glasswork.ir.dtype import CODES
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.reasons import Verdict
from glasswork.ir.target import Target
from glasswork.kernel.estimates import typical_points
from glasswork.schedule.drafts import Draft, readers_of, tables_of
from glasswork.schedule.fusion import ASSEMBLED
from glasswork.schedule.grouping import Group, excess
from glasswork.schedule.sharing import in_step

JOIN = "join"

_MOST_STAGES = 16  # This bounds the time to compile a kernel, and has room for a norm and its codes.
_STEPS_PER_TASK = 1 << 12  # One thread takes about as long over these as a second one needs to start.

_ONLY_ON_CPUS = "On a GPU, the threads of a group would have to wait for one another's stores to memory."
_ONLY_LIGHT = "Only elementwise work and plain reductions join, and only a kernel of such stages."
_TOO_MANY_STAGES = f"The kernel that makes its input would have more than {_MOST_STAGES} stages."


def join(
    groups: Sequence[Group],
    position: Mapping[Node, int],
    pinned: Container[Node],
    embedded: Container[Node],
    names: Mapping[Node, str],
    choices: Choices,
    target: Target,
) -> tuple[list[Group], dict[Node, int]]:
    """Returns the groups that remain, and the new position of each stored value in the order of work.

    The group that is appended is called the guest, and the one that it is appended to the host.
    `pinned` values must be stored whole, and `embedded` ones share a buffer with a pad or a concatenation.
    """
    if target.gpu:
        for each in groups:
            choices.rule_out(names[each.result], JOIN, False, _ONLY_ON_CPUS)
        return list(groups), dict(position)
    joined, position = dict(enumerate(groups)), dict(position)
    drafts = [draft for each in groups for draft in each.shared]
    parts = Counter(draft.target for draft in drafts)
    light = {
        position[each.result]: number
        for number, each in joined.items()
        if all(_is_light(x) and parts[x.target] == 1 and x.target not in embedded for x in each.shared)
    }
    readers, quantising, tables = readers_of(drafts), _quantising(groups), tables_of(drafts)
    for number, guest in enumerate(groups):
        name = names[guest.result]
        # Whatever else the guest reads is ready by the time that its latest producer runs.
        latest = max((position.get(value, -1) for value in _inputs(guest)), default=-1)
        host = joined[light[latest]] if latest in light else None
        if host is None or light.get(position[guest.result]) != number:
            choices.rule_out(name, JOIN, False, _ONLY_LIGHT)
            continue
        both = _appended(host, guest)
        private = {x for x in host.results if x not in pinned and readers[x] <= both.shared.keys()}
        both.temporaries |= private - tables
        if reason := _TOO_MANY_STAGES if len(both.shared) > _MOST_STAGES else excess(both, target):
            choices.rule_out(name, JOIN, False, reason)
        elif choices.switch(name, JOIN, *_verdict(host, guest, both, guest.result in quantising, target)):
            joined[light[latest]], position[guest.result] = both, latest
            del joined[number]
    return list(joined.values()), position


def _verdict(host: Group, guest: Group, both: Group, is_quantising: bool, target: Target) -> Verdict:
    if not is_quantising:
        return False, "Kernels of their own can each take the tasks and the vector axis that suit them."
    if _tasks(both) < min(max(_tasks(host), _tasks(guest)), target.cores):
        return False, "In the kernel that makes its input, there would be too few tasks for the cores."
    return True, "It is part of quantising a value, and the kernel that makes the value still has it in L1."


def _tasks(each: Group) -> int:
    """Estimates how many tasks are worth starting."""
    shared = next(iter(each.shared.values()))
    return max(1, min(typical_points(shared), max(map(_steps, each.shared)) // _STEPS_PER_TASK))


def _steps(draft: Draft) -> int:
    return typical_points([*draft.axes, *draft.reduced])


def _inputs(each: Group) -> set[Node]:
    return {read.value for draft in each.shared for read in draft.reads} - each.temporaries


def _is_light(draft: Draft) -> bool:
    """Tells whether it stores a whole value, every time, by elementwise work or a plain reduction."""
    is_ordered = draft.reduction is not None and draft.reduction.ordered
    is_partial = draft.borders or draft.target.op in ASSEMBLED or draft.condition is not None
    return not (draft.factors or is_ordered or is_partial)


def _appended(host: Group, guest: Group) -> Group:
    """Returns one group for both. It shares only the axes along which the guest reads the host in step."""
    count, own = (len(next(iter(each.shared.values()))) for each in (host, guest))
    matches = [[m for m in range(own) if _is_in_step(host, k, guest, m)] for k in range(count)]
    pairs = {found[0]: k for k, found in enumerate(matches) if len(found) == 1}
    shared = {draft: tuple(axes[k] for k in pairs.values()) for draft, axes in host.shared.items()}
    shared |= {draft: tuple(axes[m] for m in pairs) for draft, axes in guest.shared.items()}
    return Group(shared, host.temporaries | guest.temporaries)


def _is_in_step(host: Group, k: int, guest: Group, m: int) -> bool:
    """Tells whether the guest's point on its shared axis `m` reads only that point of the host's `k`."""
    writers = {draft.target: draft for draft in host.shared}
    return all(
        host.shared[writers[value]][k] in in_step(writers[value], index, axes[m])
        for reader, axes in guest.shared.items()
        for value, index in reader.reads
        if value in writers
    )


def _quantising(groups: Sequence[Group]) -> set[Node]:
    """Returns the codes that products read, with their sums, ranges, scales and zero points."""
    factors = {read.value for each in groups for draft in each.shared for read in draft.factors}
    codes = {value for value in factors if value.dtype in CODES}
    found, wanted = set(codes), set[Node]()
    for each in reversed(groups):
        if each.result in codes or (each.result in wanted and _is_range(each)):
            found.add(each.result)
            wanted |= _inputs(each)
    for each in groups:
        if not each.result.dtype.is_float and not found.isdisjoint(_inputs(each)):
            found.add(each.result)
    return found


def _is_range(each: Group) -> bool:
    """Tells whether a group's result is a scalar, or minima or maxima that are fewer than its inputs."""
    *_, last = each.shared
    has_extreme = any(x.reduction and x.reduction.kind in (Op.MIN, Op.MAX) for x in each.shared)
    points = typical_points(last.axes)
    return points == 1 or (has_extreme and points < max(map(_steps, each.shared)))
