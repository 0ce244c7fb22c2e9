"""One trace of a jitted function, compiled: it feeds a call's leaves to a plan, and hands out results."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from glasswork.errors import TraceError
from glasswork.support.console import warn
from glasswork.support.lock import compiling
from glasswork.tensor.jit.captures import Captures
from glasswork.tensor.jit.conditions import Conditions, Match
from glasswork.tensor.jit.constants import STATIC, has_address, static_token
from glasswork.tensor.jit.effects import Effects, JitCall
from glasswork.tensor.jit.tracer import CallHistory, Tracer
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.compute import compute, on_device
from glasswork.tensor.lazy.disputes import Disputed, undisputed, whole
from glasswork.tensor.lazy.host import copied, snapshot
from glasswork.tensor.lazy.numbers import is_varying, plain
from glasswork.tensor.lazy.plans import RecipePlan, updated_in_place
from glasswork.tensor.lazy.residence import find_spread, host_array
from glasswork.tensor.lazy.tape import Tape, TapeCache
from glasswork.tensor.lazy.values import ArrayOrigin, Value, common_device, dry_run
from glasswork.tensor.lazy.weights import JitWeights
from glasswork.tensor.tensor import Tensor, assign, escaped, hold

# It makes an output from the plan's results, the results of the steps on numbers, and the captures.
_Maker: TypeAlias = Callable[[list[Value], list[Any], Captures], Any]

_PLANS_KEPT = 64
_UNSHARED = ArrayOrigin("copy", "of a tensor that is assigned to while something else sees it")


class JitCache:
    """What the traces of one function share."""

    def __init__(self, function: object) -> None:
        self.weights = JitWeights(str(getattr(function, "__qualname__", type(function).__qualname__)))
        self.plans: TapeCache[tuple[RecipePlan, list[int]]] = TapeCache(_PLANS_KEPT)


class JitTrace:
    def __init__(
        self,
        call: JitCall,
        tracer: Tracer,
        outcome: Effects,
        history: CallHistory,
        jit_cache: JitCache,
        is_placed: bool,
    ) -> None:
        """Compiles the trace. Unless `is_placed` by an option, it runs on the device of its results."""
        start = len(call.arguments.leaves)
        end = start + len(call.captures.slots)
        self.is_reusable, self.impurity = outcome.strays is None, outcome.impurity
        self.hidden = tracer.leaves[end:]  # These tensors follow each call's own leaves.
        self._handed_out: list[object] = []  # the form of all that the function returned or rebound
        self._roots: dict[Value, int] = {}
        self._result = self._maker(outcome.result, call.captures, tracer)
        self._disputes = _take_disputes(tracer.assigned)
        self._assigned = [(position, self._root(value)) for position, value in tracer.assigned.items()]
        self._is_exclusive = any(position >= end for position in tracer.assigned)
        self._rebound = [(k, self._maker(x, call.captures, tracer)) for k, x in outcome.rebound.items()]
        self._strays = [(tensor, self._root(tensor.held)) for tensor in outcome.strays or ()]
        roots = list(self._roots)
        self._roots.clear()
        tape = Tape(roots, lambda value: False)
        fixed = {k for k in tracer.stand_ins if k >= start and k not in history.varying} - {*tracer.assigned}
        # An impure function may meet other hidden tensors in each call, and weights are kept for good.
        fixed = {k for k in fixed if not tracer.leaves[k].held.may_change and (k < end or not self.impurity)}
        weights = {
            k: tracer.leaves[k].held
            for k, x in tracer.stand_ins.items()
            if self.is_reusable and k in fixed and x in tape.leaves and x.type == tracer.leaves[k].held.type
        }
        self.conditions = Conditions(tracer, weights, outcome.patchable)
        self._spread = spread = find_spread(tape, roots, tracer.options.device)
        self._device = None if spread else common_device(roots)
        own = spread.default if spread else None if is_placed else self._device
        self._options = on_device(tracer.options, own)
        free = self._compile(tape, roots, tracer, jit_cache)
        positions = {x: k for k, x in tracer.stand_ins.items()}
        self.summary: object = self._summarise(tape, roots, tracer, positions)
        self._arguments = [weights.get(positions.get(x, -1), x) for x in free]
        self._fed = [
            (n, positions[x]) for n, x in enumerate(free) if x in positions and positions[x] not in weights
        ]
        self._scalars = [(n, tracer.scalars[x], x.type) for n, x in enumerate(free) if x in tracer.scalars]
        for number in [n for n, x in enumerate(free) if x.tracer and self._arguments[n] is x]:
            self._arguments[number] = Value(free[number].type)  # which does not keep the tracer alive
        for constant in self._arguments:
            constant.is_owned = False  # A call may return it, and the next needs it as it was.

    def run(self, leaves: Sequence[Any], match: Match, captures: Captures, borrowed: Collection[int]) -> Any:
        """Runs the plan for one call. The leaves at the `borrowed` positions are the caller's arrays."""
        if not self._is_exclusive:
            return self._run(leaves, match, captures, borrowed)
        with compiling:  # It updates a hidden tensor, like the state of `random`, which all threads share.
            return self._run(leaves, match, captures, borrowed)

    def _run(self, leaves: Sequence[Any], match: Match, captures: Captures, borrowed: Collection[int]) -> Any:
        if borrowed and any(position in borrowed for position, _ in self._assigned):
            raise TraceError(
                "the function assigns to a NumPy array or to a view of one, but arrays are only read. "
                "Pass a tensor"
            )
        sizes, numbers = match
        arguments = self._arguments.copy()
        for number, position in self._fed:
            value = arguments[number] = leaves[position].held
            if value.array is None:
                self._compute([leaves[k].held for _, k in self._fed])
        for number, step, type in self._scalars:
            arguments[number] = Value(type, numbers[step])
        is_dry_run = dry_run.get()
        for number in self._donated:
            value = arguments[number]
            if is_dry_run or not value.is_owned or value.readers != 1:
                arguments[number] = _copy(value)
        # A result may be an argument itself, whose array the caller can change.
        results = list(map(snapshot, self._plan.run(arguments, sizes, self._device)))
        if is_dry_run:
            if self.is_reusable:
                return self._result(results, numbers, captures)
            # Tracing has changed the objects already, and their tensors wait for these results.
            warn("the function changes Python objects, which cannot be undone: tuning it counts as a call.")
        for position, number in self._assigned:
            value = results[number]
            if layer := self._disputes.get(position):
                value = Disputed(value, whole(value.type.shape), layer)
            assign(leaves[position], value)
        for tensor, number in self._strays:
            hold(tensor, results[number])
            tensor.view = None  # It was cut from a stand-in.
        for slot, make in self._rebound:
            if put := captures.slot(slot).set:
                put(make(results, numbers, captures))
        return self._result(results, numbers, captures)

    def _compute(self, values: list[Value]) -> None:
        if any(value.tracer for value in values):
            raise escaped()
        compute(map(undisputed, values), self._options)

    def _compile(self, tape: Tape, roots: list[Value], tracer: Tracer, jit_cache: JitCache) -> list[Value]:
        """Finds the plan, and returns the leaves of the tape that are its arguments."""
        weights = {tracer.stand_ins[k]: value for k, value in self.conditions.weights.items()}
        self._compute(list(weights.values()))
        names = {x: jit_cache.weights.name(value) for x, value in weights.items()}
        states = {
            tracer.stand_ins[k]: x for k, x in tracer.assigned.items() if tracer.stand_ins[k] not in roots
        }

        def build(fixed: Collection[int]) -> tuple[RecipePlan, list[int]]:
            recipe, free = tape.join(roots, fixed), tape.free_leaves(fixed)
            outputs = dict(zip(roots, recipe.outputs, strict=True))
            bases = {updated_in_place(recipe, outputs[new]) for new in states.values()}
            donated = [number for number, x in enumerate(free) if number in bases and x in states]
            named = {number: names[x] for number, x in enumerate(free) if x in names}
            plan = RecipePlan(recipe, self._options, donated, named, jit_cache.weights, self._spread)
            for value in weights.values():
                plan.log_source(value)
            return plan, donated

        roles = tuple((names.get(x), x in states) for x in tape.leaves)
        (self._plan, self._donated), free = jit_cache.plans.find(
            (tape.key(roots), roles, self._options, *[x.device for x in roots]), tape, build
        )
        return free

    def _root(self, value: Value) -> int:
        return self._roots.setdefault(undisputed(value), len(self._roots))

    def _summarise(
        self, tape: Tape, roots: list[Value], tracer: Tracer, positions: dict[Value, int]
    ) -> object:
        """Returns something that is equal for two traces if they do the same."""
        leaves = [(x.type, positions.get(x), tracer.scalars.get(x), _digest(x)) for x in tape.leaves]
        # A custom function that is defined inside the traced one has a new name each time.
        steps = [
            (step.layer if step.recipe.customs else step.recipe.outputs, *map(tape.address, step.inputs))
            for step in tape.operations
        ]
        results = [(tape.address(x), x.device) for x in roots]
        rebound = [slot for slot, _ in self._rebound]
        state = self._assigned, self._disputes, rebound, list(map(id, self.hidden))
        return leaves, steps, results, state, self._handed_out, list(map(repr, tracer.numbers.constants))

    def _maker(self, x: Any, captures: Captures, tracer: Tracer) -> _Maker:
        """Returns a function that gives each call its own version of something that the function made."""
        note = self._handed_out.append
        if isinstance(x, Tensor):
            note(root := self._root(tracer.read(x)))
            return lambda results, _, __: Tensor(results[root])
        if is_varying(x):
            note(step := tracer.numbers.step_of(x))
            return lambda _, numbers, __: numbers[step]
        if isinstance(x, STATIC):
            note(static_token(x))
            if has_address(x):
                self.impurity = "it returns or stores the address of an object"
            return lambda *_: plain(x)
        if isinstance(x, np.ndarray):
            note((x.shape, x.tobytes()))
            return lambda *_: x.copy()
        known = next((number for number, other in enumerate(captures.objects) if other is x), None)
        if known is not None:
            note(known)
            return lambda _, __, captures: captures.objects[known]
        items = tree.children(x)
        if items is None:
            raise TraceError(
                "a jitted function returns tensors, numbers, strings and containers of them, "
                f"but this one returned a {type(x).__name__}"
            )
        note((type(x), list(items)))
        makers = {key: self._maker(item, captures, tracer) for key, item in items.items()}
        model = type(x)() if type(x) in (list, tuple, dict) else x
        return lambda *given: tree.rebuilt(model, {key: make(*given) for key, make in makers.items()})


def _take_disputes(assigned: dict[int, Value]) -> dict[int, str]:
    """Replaces each disputed value by its elements, and returns a layer that disputed it, by position.

    A region may differ from call to call, so after each call the whole tensor is disputed.
    """
    disputed = {k: x for k, x in assigned.items() if isinstance(x, Disputed)}
    assigned |= {k: x.elements for k, x in disputed.items()}
    return {k: layer for k, x in disputed.items() for layer in x.layers.values()}


def _digest(leaf: Value) -> bytes | None:
    """Returns a hash of a constant's elements, or None for a stand-in."""
    return None if leaf.array is None else hashlib.sha256(host_array(leaf).tobytes()).digest()


def _copy(value: Value) -> Value:
    assert value.array is not None
    array = (
        copied(value.array, value.type.dtype) if isinstance(value.array, np.ndarray) else value.array.copy()
    )
    twin = Value(value.type, array, value.device, True)
    twin.origin = _UNSHARED
    return twin
