"""Defines `jit`, which traces a function on stand-ins, and from then on runs the compiled plan.

A call is taken apart into its structure and its leaves. The structure selects a family of traces, and the
first whose conditions the leaves meet is run. If there is none, whatever has varied is made variable, and the
function is traced again.

A trace is trusted only once a second call has given the same one. A function that gives another, or that is
seen to read the world outside, is traced on every call, which is slow and right.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import partial, update_wrapper
from operator import is_
from types import MethodType
from typing import Any, NamedTuple, TypeVar, overload

from glasswork.engine.options import Options, in_context, resolve
from glasswork.errors import DTypeError, TraceError
from glasswork.support.console import warn
from glasswork.support.lock import compiling
from glasswork.tensor.jit.arguments import Arguments, is_array, map_arguments
from glasswork.tensor.jit.captures import Captures
from glasswork.tensor.jit.conditions import Match
from glasswork.tensor.jit.effects import JitCall, NeedsConstants, run_traced
from glasswork.tensor.jit.observer import Observations
from glasswork.tensor.jit.trace import JitCache, JitTrace
from glasswork.tensor.jit.tracer import CallHistory, Tracer
from glasswork.tensor.lazy.values import pinning, tracing
from glasswork.tensor.ops.building import as_tensor

F = TypeVar("F", bound=Callable[..., Any])

_KEPT = 64  # structures of a function, and traces of a structure
_MANY_TRACES = 50  # A function warns at this many, which is far more than it takes to learn what varies.


@overload
def jit(function: F, /, **options: Any) -> F: ...
@overload
def jit(**options: Any) -> Callable[[F], F]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compiles a function of tensors as a whole. The keywords are options: see `glasswork.options`.

    Sizes and numbers that vary between calls stop causing compilation once they have been seen to vary.
    Tensors that the function assigns to are updated on each call.
    """
    resolve(options)
    if function is None:
        return partial(jit, **options)
    if not callable(function):
        raise DTypeError(f"jit takes a function, but was given a {type(function).__name__}")
    return Jitted(function, options)


class _Family:
    """The traces for one structure."""

    def __init__(self, history: CallHistory | None = None) -> None:
        self.history = history or CallHistory()
        self.trusted: list[JitTrace] = []
        self.unchecked: list[JitTrace] = []
        self.impurity: str | None = None

    def find(self, leaves: list[Any]) -> tuple[JitTrace, list[Any], Match] | None:
        for trace in self.trusted:
            given = leaves + trace.hidden
            if (match := trace.conditions.match(given)) is not None:
                return trace, given, match
        return None

    def add(self, trace: JitTrace, leaves: list[Any]) -> None:
        """Compares the trace of a call with any earlier one that claims to serve that call."""
        earlier = [
            other
            for other in self.unchecked
            if other.conditions.is_like(trace.conditions) and other.conditions.match(leaves + other.hidden)
        ]
        if any(other.summary != trace.summary for other in earlier):
            self.impurity = "two calls with the same arguments and state did different things"
        self.unchecked = [other for other in self.unchecked[1 - _KEPT :] if other not in earlier]
        if earlier and not (self.impurity or trace.impurity):
            trace.summary = None  # It holds the graph, which is no longer needed.
            self.trusted = [*self.trusted[1 - _KEPT :], trace]
        elif trace.is_reusable:
            self.unchecked.append(trace)


class _Environment(NamedTuple):
    """The options and captures of the latest call, which the next nearly always shares."""

    context: Mapping[str, Any]
    objects: list[object]
    captures: Captures
    options: Options
    families: dict[Hashable, _Family]  # by the structure of the arguments


class Jitted:
    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._keywords = function, options
        self._latest: _Environment | None = None
        self._families: dict[Hashable, dict[Hashable, _Family]] = {}  # by options and captured structure
        self._seen = Observations()
        self._jit_cache = JitCache(function)
        self._traced = self._checks = 0  # A check is a trace that has confirmed another.

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {self._function!r}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.get() is not None or pinning.get() is not None:
            args, kwargs = map_arguments(lambda x: as_tensor(x) if is_array(x) else x, (args, kwargs))
            return self._function(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        around, captured = self._environment(arguments.objects)
        family = around.families.get(tuple(arguments.tokens))
        found = None if family is None else family.find(arguments.leaves + captured)
        if found is None:
            with compiling:
                around, captured = self._environment(arguments.objects)
                family = _entry(around.families, tuple(arguments.tokens), _Family)
                leaves = arguments.leaves + captured
                call = JitCall(self._function, args, kwargs, arguments, around.captures, self._seen)
                # Another thread may have been first.
                found = family.find(leaves) or self._trace(call, family, leaves, around.options)
        trace, leaves, match = found
        return trace.run(leaves, match, around.captures, arguments.borrowed)

    def _environment(self, objects: list[object]) -> tuple[_Environment, list[Any]]:
        around, context = self._latest, in_context()
        if (
            around is not None
            and around.context is context
            and len(objects) == len(around.objects)
            and (not objects or all(map(is_, objects, around.objects)))
            and (captured := around.captures.read()) is not None
        ):
            return around, captured
        with compiling:  # While another thread traces, stand-ins may be in the place of captured numbers.
            options, captures = resolve(self._keywords), Captures(self._function, objects, self._seen)
            families = _entry(self._families, (options, captures.key), dict)
            around = self._latest = _Environment(context, objects, captures, options, families)
            return around, captures.leaves()

    def _trace(
        self, call: JitCall, family: _Family, leaves: list[Any], options: Options
    ) -> tuple[JitTrace, list[Any], Match]:
        self._forget_changed_weights(family, leaves)
        known = len(self._seen)
        history = family.history.blank() if call.captures.reaches_type else family.history
        try:
            trace = self._attempt(call, leaves, history, options, family.impurity)
        except NeedsConstants:
            trace = None  # Outside this block, a second error is not chained to the first.
        if trace and len(self._seen) > known and history.has_stand_ins and self._walk(call).reaches_type:
            if trace.impurity:
                raise TraceError(
                    "a library that this function calls takes the `type` of a number that varies, in a way "
                    "that gw.jit cannot follow. Hand it `int(n)` or `float(n)`"
                )
            trace = None
        trace = trace or self._attempt(call, leaves, history.blank(), options, family.impurity)
        if len(self._seen) > known:
            self._watch_new_code(call, family.history)
        family.add(trace, leaves)
        self._traced += 1
        if trace in family.trusted:
            self._checks += 1
        elif self._traced - self._checks == _MANY_TRACES:
            self._warn_of_traces(trace.impurity or family.impurity, call.captures.reaches_type)
        match = trace.conditions.match(leaves + trace.hidden, is_traced_call=True)
        assert match is not None, "a trace serves the call that it was made for"
        return trace, leaves + trace.hidden, match

    def _walk(self, call: JitCall) -> Captures:
        return Captures(self._function, call.arguments.objects, self._seen)

    def _watch_new_code(self, call: JitCall, history: CallHistory) -> None:
        """Adds the globals of code that has newly run. If they hold no leaves, what has varied is kept."""
        self._latest = None
        around, _ = self._environment(call.arguments.objects)
        if len(around.captures.slots) == len(call.captures.slots):
            _entry(around.families, tuple(call.arguments.tokens), partial(_Family, history))

    def _attempt(
        self, call: JitCall, leaves: list[Any], history: CallHistory, options: Options, impurity: str | None
    ) -> JitTrace:
        tracer = Tracer(list(leaves), history, options)
        try:
            outcome = run_traced(call, tracer, history)
            outcome = outcome._replace(impurity=outcome.impurity or impurity)
            is_placed = self._keywords.get("device") is not None
            return JitTrace(call, tracer, outcome, history, self._jit_cache, is_placed)
        finally:
            tracer.close()

    def _forget_changed_weights(self, family: _Family, leaves: list[Any]) -> None:
        """Makes each weight that has changed an input, and drops all traces and their packed weights."""
        changed: set[int] = set()
        for trace in (*family.trusted, *family.unchecked):
            given = leaves + trace.hidden
            changed |= {k for k, value in trace.conditions.weights.items() if given[k].held is not value}
        if changed:
            family.history.varying |= changed
            self._jit_cache = JitCache(self._function)
            for families in self._families.values():
                for each in families.values():
                    each.trusted, each.unchecked = [], []

    def _warn_of_traces(self, impurity: str | None, reaches_type: bool) -> None:
        if impurity:
            advice = f"Each call is traced, because {impurity}. Do that outside, and pass the result in."
        elif reaches_type:
            advice = (
                "No size or number can become variable, because the function can reach the builtin `type` "
                "under another name, or in a container. Name it `type`, or do that part outside."
            )
        else:
            advice = (
                "Either Python needs a size or a number that varies (as `range` and `float` do), or a "
                "string, a container or an array that the function can reach keeps changing."
            )
        warn(f"{getattr(self, '__qualname__', 'a function')} has been traced {_MANY_TRACES} times. {advice}")


def _entry(table: dict[Hashable, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    """Returns the entry for `key`. If it is missing, makes it, and forgets the oldest to make room."""
    if key not in table:
        if len(table) >= _KEPT:
            del table[next(iter(table))]
        table[key] = make()
    return table[key]
