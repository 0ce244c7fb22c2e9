"""Runs a function under a tracer, and finds out what it did to the Python objects round it.

A tensor, a number or a container of them that it put in the place of a like one is a *rebinding*, which each
call can repeat. Any other change makes the trace good for the one call only, and so does a draw from an
iterator or from Python's or NumPy's random numbers. Lists that it only appends to are let be.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any, NamedTuple

from glasswork.errors import TraceError
from glasswork.tensor.jit.arguments import Arguments, replace_leaves
from glasswork.tensor.jit.captures import STATIC, Captures
from glasswork.tensor.jit.opaque import random_states
from glasswork.tensor.jit.slots import Slot
from glasswork.tensor.jit.tracer import History, Tracer
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.numbers import Number, plain
from glasswork.tensor.lazy.values import tracing
from glasswork.tensor.tensor import Tensor


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arguments: Arguments
    captures: Captures
    limits: dict[int, tuple[int, object]]  # see `Captures`


class Outcome(NamedTuple):
    result: Any
    rebound: dict[int, Any]  # what each slot of the captures now holds, by its number
    strays: list[Tensor] | None  # traced tensors left in a changed structure; None if it did not change


def run_traced(call: Call, tracer: Tracer, history: History) -> Outcome | None:
    """None if the function must be traced again, having turned out to change a number that was a constant."""
    slots, start = call.captures.slots, len(call.arguments.leaves)
    originals = tracer.leaves[start : start + len(slots)]
    given = [x if isinstance(x, Tensor) else tracer.number(k) for k, x in enumerate(tracer.leaves)]
    placed = given[start : start + len(slots)]
    states = random_states(call.captures.generators)
    _put(slots, placed)
    try:
        result = _call(call, given[:start], tracer)
        logs = _note_logs(call)
        after = Captures(call.function, call.arguments.objects, call.limits)
    except BaseException:
        _put(slots, originals)
        raise
    links = call.captures.links
    relinked = _changes(links, call.captures.linked, len(slots))
    has_drawn = after.may_iterate or random_states(call.captures.generators) != states
    if has_drawn or after.key != call.captures.key or not all(map(_is_plain_data, relinked.values())):
        for captures in (call.captures, after):
            _make_plain(captures.slots)
        return Outcome(result, {}, [x for x in after.leaves() if _is_traced(x, tracer)])
    changed = {start + k for k, x in enumerate(after.leaves()) if x is not placed[k]}
    rebound = _changes(slots, placed, 0) | relinked
    _put(slots, originals)
    _put(links, call.captures.linked)
    history.varying |= changed
    if not changed.isdisjoint(tracer.fixed):
        for items, length in logs:
            del items[length:]
        return None
    return Outcome(result, rebound, None)


def _call(call: Call, leaves: Sequence[Any], tracer: Tracer) -> Any:
    args, kwargs = replace_leaves((call.args, call.kwargs), leaves)
    before = Arguments(args, kwargs)
    token = tracing.set(tracer)
    try:
        result = call.function(*args, **kwargs)
    finally:
        tracing.reset(token)
    after = Arguments(args, kwargs)
    if after.tokens != before.tokens or not all(map(is_, after.leaves, before.leaves)):
        raise TraceError(
            "a jitted function gets copies of the lists and dicts among its arguments, and this one changed "
            "such a copy. Assign to the tensor itself, as in `state['w'][...] = value`, or return the value"
        )
    return result


def _changes(slots: Sequence[Slot], values: Sequence[Any], first: int) -> dict[int, Any]:
    return {first + k: held for k, slot in enumerate(slots) if (held := _held(slot)) is not values[k]}


def _is_plain_data(x: Any) -> bool:
    """Whether each call can make its own."""
    return all(isinstance(leaf, (Tensor, *STATIC)) for leaf in tree.leaves(x))


def _put(slots: Sequence[Slot], values: Sequence[Any]) -> None:
    for slot, value in zip(slots, values, strict=True):
        if slot.set and _held(slot) is not value:
            _try_set(slot, value)


def _held(slot: Slot) -> Any:
    try:
        return slot.get()
    except (LookupError, ValueError):
        return None


def _try_set(slot: Slot, value: Any) -> None:
    try:
        assert slot.set is not None
        slot.set(value)
    except IndexError:  # The function has shortened the list.
        return


def _make_plain(slots: Sequence[Slot]) -> None:
    for slot in slots:
        if type(held := _held(slot)) is Number:
            _try_set(slot, plain(held))


def _note_logs(call: Call) -> list[tuple[list[Any], int]]:
    """The lists that grew by things that are no part of the trace, each with its old length."""
    logs = [
        (items, length)
        for items, length in call.captures.unread_lists()
        if len(items) > length and not any(isinstance(x, Tensor) for x in tree.leaves(items[length:]))
    ]
    for items, length in logs:
        call.limits.setdefault(id(items), (length, items))
    return logs


def _is_traced(x: object, tracer: Tracer) -> bool:
    return isinstance(x, Tensor) and x.held.tracer is tracer
