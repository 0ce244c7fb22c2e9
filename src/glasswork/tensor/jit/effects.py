"""Runs a function under a tracer, and finds out what it did to the Python objects round it.

A tensor, a number or a container of them that it put in the place of a like one is a *rebinding*, which is
undone here, and which each run of the trace repeats. Any other change stays, and the trace serves one call.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from glasswork.errors import Error, TraceError
from glasswork.tensor.jit.arguments import Arguments, replace_leaves
from glasswork.tensor.jit.captures import Captures
from glasswork.tensor.jit.constants import STATIC
from glasswork.tensor.jit.observer import Observations, Observer
from glasswork.tensor.jit.slots import Accessor
from glasswork.tensor.jit.tracer import CallHistory, Tracer
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.numbers import plain
from glasswork.tensor.lazy.values import tracing
from glasswork.tensor.tensor import Tensor

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence)


class JitCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arguments: Arguments
    captures: Captures
    seen: Observations  # What the function is seen to use is added to this.


class Effects(NamedTuple):
    result: Any
    rebound: dict[int, Any]  # what each of the captures' slots, and then links, now holds, by its number
    strays: list[Tensor] | None  # traced tensors left in a changed structure; None if it did not change
    impurity: str | None  # why the same leaves may give another trace next time
    patchable: Sequence[Accessor] = ()  # The trace holds as long as these are as it left them.


class NeedsConstants(Exception):
    """Some code takes only a true int or float, and the function has consumed and changed nothing so far."""


def run_traced(call: JitCall, tracer: Tracer, history: CallHistory) -> Effects:
    captures, start = call.captures, len(call.arguments.leaves)
    slots, originals = captures.slots, tracer.leaves[start:]
    if history.is_new:
        history.varying |= {start + k for k, slot in enumerate(slots) if slot.varies}
    given = [x if isinstance(x, Tensor) else tracer.number(k) for k, x in enumerate(tracer.leaves)]
    # Where an alias holds the real `type`, no number is a stand-in, and `alias is type` must stay true.
    observer, states = Observer(not captures.reaches_type), _random_states(captures)

    def impurity() -> str | None:
        if _random_states(captures) != states:
            return "it draws from NumPy's random numbers, where gw.random would need no trace"
        if captures.reads_clock(call.arguments.tokens):
            return "it can read a clock through NumPy's dates"
        return f"it calls {observer.outside}" if observer.outside else captures.stream

    # Observing makes a trace two or three times as slow. The first can do without, as it is never trusted.
    observing = nullcontext() if history.is_new and not history.has_stand_ins else observer
    history.is_new = False
    _put(slots, given[start:])
    try:
        result = _call(call, given[:start], tracer, observing)
        after = Captures(call.function, call.arguments.objects, call.seen)
    except BaseException as error:
        _put(slots, originals)
        if isinstance(error, TypeError) and not isinstance(error, Error) and history.has_stand_ins:
            if not (impurity() or captures.read() is None):
                raise NeedsConstants from error
            error.add_note("In gw.jit a number that varies is a stand-in. int() or float() gives the number.")
        raise
    call.seen.update(observer.seen)
    relinked = _changes(captures.links, captures.linked, len(slots))
    is_plain = all(isinstance(x, (Tensor, *STATIC)) for x in tree.leaves(list(relinked.values())))
    rebound = _changes(slots, given[start:], 0) | relinked
    can_repeat = is_plain and all(captures.slot(k).set for k in rebound)  # A `ContextVar` has no setter here.
    if after.key != captures.key or not can_repeat:
        for each in (slots, after.slots):
            _put(each, [plain(_held(slot)) for slot in each])
        strays = [x for x in after.leaves() if isinstance(x, Tensor) and x.held.tracer is tracer]
        return Effects(result, {}, strays, "it changes a container, an array or the kind of an attribute")
    history.varying |= {start + k for k, x in enumerate(after.leaves()) if x is not given[start + k]}
    _put(slots, originals)
    _put(captures.links, captures.linked)
    return Effects(result, rebound, None, impurity(), observer.patchable)


def _call(
    call: JitCall, leaves: Sequence[Any], tracer: Tracer, observing: AbstractContextManager[Any]
) -> Any:
    args, kwargs = replace_leaves((call.args, call.kwargs), leaves)
    before = Arguments(args, kwargs)
    token = tracing.set(tracer)
    try:
        with observing:
            result = call.function(*args, **kwargs)
    finally:
        tracing.reset(token)
    after = Arguments(args, kwargs)
    held = [*after.leaves, *after.objects], [*before.leaves, *before.objects]
    if after.tokens != before.tokens or not all(map(is_, *held)):
        raise TraceError(
            "a jitted function gets copies of the lists and dicts among its arguments, and this one changed "
            "such a copy. Assign to the tensor itself, as in `state['w'][...] = value`, or return the value"
        )
    return result


def _random_states(captures: Captures) -> bytes:
    generators = [x for x in captures.objects if isinstance(x, _GENERATORS)]
    return pickle.dumps([np.random.get_state(legacy=False), *generators])


def _changes(slots: Sequence[Accessor], values: Sequence[Any], first: int) -> dict[int, Any]:
    return {first + k: held for k, slot in enumerate(slots) if (held := _held(slot)) is not values[k]}


def _put(slots: Sequence[Accessor], values: Sequence[Any]) -> None:
    for slot, value in zip(slots, values, strict=True):
        if slot.set and _held(slot) is not value:
            with suppress(IndexError):  # The function has shortened the list.
                slot.set(value)


def _held(slot: Accessor) -> Any:
    with suppress(LookupError, ValueError):
        return slot.get()
    return None
