"""The conditions that a call's leaves must meet for a trace to serve it. They are checked on every call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, is_, itemgetter
from typing import Any, TypeAlias

from glasswork.errors import Error
from glasswork.ir.index import variables
from glasswork.tensor.jit.slots import Accessor, comparer
from glasswork.tensor.jit.tracer import LARGEST_SYMBOL, Tracer, symbol_for
from glasswork.tensor.lazy.numbers import Mismatch, same_number
from glasswork.tensor.lazy.values import Value
from glasswork.tensor.tensor import Tensor

# The value of each symbol, and the result of each step on numbers.
Match: TypeAlias = tuple[dict[str, int], list[Any]]

_value_of = attrgetter("held")


class Conditions:
    def __init__(self, tracer: Tracer, weights: Mapping[int, Value], patchable: Sequence[Accessor]) -> None:
        self.weights = weights
        self._is_unpatched = comparer(patchable) if patchable else None
        self._pick_weights, self._weights = _picker(list(weights)), list(weights.values())
        # The arguments come first, since they are what most often tells traces apart.
        inputs = {k: tracer.stand_ins[k] for k in sorted(tracer.stand_ins) if k not in weights}
        self._exact = [(k, x.type, x.device) for k, x in inputs.items() if not variables(*x.type.shape)]
        self._symbolic = [
            (k, x.type.dtype, x.device, [n if isinstance(n, int) else str(n) for n in x.type.shape])
            for k, x in inputs.items()
            if variables(*x.type.shape)
        ]
        # `==` is right for all floats but zeros and NaN.
        self._odd = [(k, x) for k, x in tracer.fixed.items() if not isinstance(x, int) and (x == 0 or x != x)]
        ordinary = {k: x for k, x in tracer.fixed.items() if x == x}
        self._pick_numbers, self._numbers = _picker(list(ordinary)), tuple(ordinary.values())
        self._integers, self._guards = tracer.integers, tracer.numbers.assume.guards
        self._steps = tracer.numbers.steps
        firsts = {k: tracer.positions[id(x)] for k, x in enumerate(tracer.leaves) if isinstance(x, Tensor)}
        self._aliases = [(k, first) for k, first in firsts.items() if k != first]
        # An assignment to one position is seen through another if the two hold one tensor.
        distinct = {*tracer.stand_ins} if tracer.assigned else set()
        self._pick_distinct, self._distinct = _picker(list(distinct)), len(distinct)
        self._form = list(tracer.fixed), self._integers, self._aliases
        self._types = {k: x.type for k, x in tracer.stand_ins.items()}

    def is_like(self, other: Conditions) -> bool:
        """Says whether both traces got the same stand-ins. Only then must a function do the same in both."""
        common = self._types.keys() & other._types.keys()
        return self._form == other._form and all(self._types[k] == other._types[k] for k in common)

    def match(self, leaves: Sequence[Any], is_traced_call: bool = False) -> Match | None:
        """The call that was traced is served whatever has been patched since, as by another thread."""
        for position, type, device in self._exact:
            value = leaves[position].held
            if value.type != type or value.device != device:
                return None
        if self._numbers and self._pick_numbers(leaves) != self._numbers:
            return None
        if self._odd and not all(same_number(leaves[k], number) for k, number in self._odd):
            return None
        if self._aliases and not all(leaves[k] is leaves[first] for k, first in self._aliases):
            return None
        if self._distinct > 1 and len(set(map(id, self._pick_distinct(leaves)))) != self._distinct:
            return None
        sizes = self._sizes(leaves) if self._symbolic or self._integers else {}
        if sizes is None or (self._weights and not self._has_weights(leaves)):
            return None
        if self._is_unpatched and not (is_traced_call or self._is_unpatched()):
            return None
        results: list[Any] = []
        try:
            for step in self._steps:
                results.append(step(leaves, sizes, results))
        except (Mismatch, ArithmeticError, ValueError, Error):  # A new trace will meet the error itself.
            return None
        return sizes, results

    def _has_weights(self, leaves: Sequence[Any]) -> bool:
        return all(map(is_, map(_value_of, self._pick_weights(leaves)), self._weights))

    def _sizes(self, leaves: Sequence[Any]) -> dict[str, int] | None:
        sizes: dict[str, int] = {}
        for position, dtype, device, pattern in self._symbolic:
            value = leaves[position].held
            found, shape = value.type
            if found is not dtype or value.device != device or len(shape) != len(pattern):
                return None
            for wanted, n in zip(pattern, shape, strict=True):
                if n != (wanted if isinstance(wanted, int) else sizes.setdefault(wanted, n or 1)):
                    return None
        for name, position, is_negative in self._integers:
            size = sizes[name] = symbol_for(int(leaves[position]), is_negative)
            if not 0 < size < LARGEST_SYMBOL:
                return None
        for guard in self._guards:
            if not guard.holds(sizes):
                return None
        return sizes


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda leaves: (leaves[positions[0]],) if positions else ()
