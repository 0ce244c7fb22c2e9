"""`jit`: runs a function once on stand-ins, and from then on runs the plan that came of it.

A call is taken apart into its structure and its leaves. The structure selects a family of traces, and the
first whose conditions the leaves meet is run. If there is none, whatever has varied is made variable, and the
function is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import partial, update_wrapper
from operator import is_
from types import MethodType
from typing import Any, NamedTuple, TypeVar, cast, overload

from glasswork.engine.options import Options, in_context, resolve
from glasswork.errors import DTypeError, Error
from glasswork.support.console import warn
from glasswork.support.lock import compiling
from glasswork.tensor.jit.arguments import Arguments, is_array, map_arguments
from glasswork.tensor.jit.captures import Captures
from glasswork.tensor.jit.effects import Call, run_traced
from glasswork.tensor.jit.trace import Trace, Workshop
from glasswork.tensor.jit.tracer import History, Tracer
from glasswork.tensor.lazy.values import pinning, tracing
from glasswork.tensor.ops.building import as_tensor
from glasswork.tensor.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_KEPT = 64  # structures of a function, and traces of a structure
_MANY_TRACES = 50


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

    def __init__(self) -> None:
        self.history = History()
        self.traces: list[Trace] = []


class _Surroundings(NamedTuple):
    """The latest call's, which the next nearly always shares."""

    context: Mapping[str, Any]
    objects: list[object]
    captures: Captures
    options: Options
    families: dict[Hashable, _Family]  # by the structure of the arguments


class Jitted:
    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._keywords = function, options
        self._latest: _Surroundings | None = None
        self._families: dict[Hashable, dict[Hashable, _Family]] = {}  # by options and captured structure
        self._limits: dict[int, tuple[int, object]] = {}
        self._workshop = Workshop(function)
        self._traced = 0

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {self._function!r}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.get() is not None or pinning.get() is not None:
            args, kwargs = map_arguments(lambda x: as_tensor(x) if is_array(x) else x, (args, kwargs))
            return self._function(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        around, captured = self._surroundings(arguments.objects)
        family = around.families.get(tuple(arguments.tokens))
        if family is not None:
            leaves = arguments.leaves + captured + family.history.hidden
            for trace in family.traces:
                if (match := trace.conditions.match(leaves)) is not None:
                    return trace.run(leaves, match, around.captures, arguments.borrowed)
        with compiling:
            around, _ = self._surroundings(arguments.objects)
            call = Call(self._function, args, kwargs, arguments, around.captures, self._limits)
            trace, leaves = self._trace(call, around)
        match = trace.conditions.match(leaves)
        assert match is not None, "a trace serves the call that it was made for"
        return trace.run(leaves, match, around.captures, arguments.borrowed)

    def _surroundings(self, objects: list[object]) -> tuple[_Surroundings, list[Any]]:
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
            options, captures = resolve(self._keywords), Captures(self._function, objects, self._limits)
            families = _entry(self._families, (options, captures.key), dict)
            around = self._latest = _Surroundings(context, objects, captures, options, families)
            return around, captures.leaves()

    def _trace(self, call: Call, around: _Surroundings) -> tuple[Trace, list[Any]]:
        family = _entry(around.families, tuple(call.arguments.tokens), _Family)
        history = family.history
        leaves = call.arguments.leaves + call.captures.leaves() + history.hidden
        for trace in family.traces:  # Another thread may have been first.
            if trace.conditions.match(leaves) is not None:
                return trace, leaves
        self._forget_changed_weights(family, leaves)
        self._count_trace()
        try:
            trace = self._attempt(call, leaves, history, around.options)
        except TypeError as error:
            if isinstance(error, Error) or not history.has_stand_ins:
                raise
            # Some code takes nothing but a true int or float. With no history, all are constants.
            history = history.blank()
            trace = self._attempt(call, leaves, history, around.options)
        if trace.is_reusable:
            family.traces = [*family.traces[1 - _KEPT :], trace]
        return trace, leaves

    def _attempt(self, call: Call, leaves: list[Any], history: History, options: Options) -> Trace:
        while True:
            tracer = Tracer(leaves, history, options)
            try:
                if outcome := run_traced(call, tracer, history):
                    is_placed = self._keywords.get("device") is not None
                    return Trace(call, tracer, outcome, history, self._workshop, is_placed)
            finally:
                tracer.close()

    def _forget_changed_weights(self, family: _Family, leaves: list[Any]) -> None:
        """Such a tensor is an input from now on. All traces go, and with them its packed copies."""
        weights = [pair for trace in family.traces for pair in trace.conditions.weights.items()]
        if changed := {k for k, value in weights if cast(Tensor, leaves[k]).held is not value}:
            family.history.varying |= changed
            self._workshop = Workshop(self._function)
            for families in self._families.values():
                for each in families.values():
                    each.traces = []

    def _count_trace(self) -> None:
        self._traced += 1
        if self._traced == _MANY_TRACES:
            warn(
                f"{getattr(self, '__qualname__', 'a function')} has been traced {_MANY_TRACES} times. "
                "Either Python needs a size or a number that varies (as `range` and `float` do), or a "
                "string, a container or an array that the function can reach keeps changing."
            )


def _entry(table: dict[Hashable, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    """Makes it if it is missing, and forgets the oldest to make room."""
    if key not in table:
        if len(table) >= _KEPT:
            del table[next(iter(table))]
        table[key] = make()
    return table[key]
