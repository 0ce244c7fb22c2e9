"""Stands between a jitted function and the tensors and numbers from outside it, while the function runs once.

Each such *leaf* has a position: the arguments' come first, then the captured ones. The tracer hands out a
stand-in for each, and notes what is assigned to it. No tensor from outside is changed until the trace is run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from glasswork.engine.options import Options
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, evaluate, symbol
from glasswork.ir.types import Type
from glasswork.tensor.lazy.dtypes import scalar_array
from glasswork.tensor.lazy.numbers import Numbers, same_number
from glasswork.tensor.lazy.values import Value
from glasswork.tensor.tensor import Tensor, escaped

LARGEST_SYMBOL = 1 << 62  # A symbol has to fit in an int64, with room to spare.


class CallHistory:
    """What has been seen at each position, in calls of one structure. Whatever has varied stays variable."""

    def __init__(self) -> None:
        self.varying: set[int] = set()  # numbers, and captured tensors
        self.is_new = True  # No call has been traced yet.
        self._numbers: dict[int, Any] = {}
        self._shapes: dict[tuple[int, DType, int], list[Dim | None]] = {}

    @property
    def has_stand_ins(self) -> bool:
        """Whether the function may be handed a `Number`."""
        return bool(self.varying & self._numbers.keys()) or any(None in x for x in self._shapes.values())

    def blank(self) -> CallHistory:
        """Returns a history in which no number or size has varied."""
        fresh = CallHistory()
        fresh.is_new, fresh.varying = False, self.varying - self._numbers.keys()
        return fresh

    def number_varies(self, position: int, number: Any) -> bool:
        if not same_number(self._numbers.setdefault(position, number), number):
            self.varying.add(position)
        return position in self.varying

    def axes_vary(self, position: int, type: Type) -> list[bool]:
        key = position, type.dtype, len(type.shape)
        seen = self._shapes.get(key, type.shape)
        self._shapes[key] = [old if old == new else None for old, new in zip(seen, type.shape, strict=True)]
        return [n is None for n in self._shapes[key]]


class Tracer:
    def __init__(self, leaves: list[Any], history: CallHistory, options: Options) -> None:
        """Starts a trace. It appends to `leaves` any hidden tensor, which is read but no walk has found."""
        self.leaves, self.options, self.numbers = leaves, options, Numbers()
        self.stand_ins: dict[int, Value] = {}  # by position, of the tensors that were read
        self.assigned: dict[int, Value] = {}
        self.scalars: dict[Value, int] = {}  # the step that gives each its array
        self.fixed: dict[int, Any] = {}  # the numbers that are constants of the trace
        self.integers: list[tuple[str, int, bool]] = []  # symbol, position, and whether it is negative
        self._history = history
        self._sizes: dict[Dim, Dim] = {}
        # A tensor that stands in several positions is known by its first.
        self.positions: dict[int, int] = {
            id(x): k for k, x in reversed(list(enumerate(leaves))) if isinstance(x, Tensor)
        }

    def read(self, tensor: Tensor) -> Value:
        if tensor.held.tracer is self:
            return tensor.held
        position = self._position(tensor)
        return self.assigned.get(position) or self.stand_ins[position]

    def intercept(self, tensor: Tensor, value: Value) -> bool:
        """Takes over an assignment, unless it is to one of the function's own tensors."""
        if tensor.held.tracer is self:
            return False
        self.assigned[self._position(tensor)] = value
        return True

    def number(self, position: int) -> Any:
        """Returns what the function gets for the number at a position."""
        number = self.leaves[position]
        if not self._history.number_varies(position, number):
            self.fixed[position] = number
            return number
        if type(number) not in (int, np.int64) or not -LARGEST_SYMBOL < number < LARGEST_SYMBOL - 1:
            return self.numbers.of_leaf(position, number)
        number = int(number)
        name = f"number{position}"
        self.integers.append((name, position, number < 0))
        self.numbers.assume.hints[name] = symbol_for(number, number < 0)
        return self.numbers.of_dim(-symbol(name) if number < 0 else symbol(name) - 1)

    def scalar(self, number: Any, dtype: DType) -> Value:
        """Returns a varying number as an input of the plan."""
        value = Value(Type(dtype))
        value.tracer = self
        scalar_array(number.value, dtype)  # An integer that does not fit is refused here, at the user's line.
        self.scalars[value] = self.numbers.call(lambda found: scalar_array(found, dtype), number)
        return value

    def close(self) -> None:
        """Ends the trace and drops the call's tensors, since a leaked stand-in may keep the tracer alive."""
        self.numbers.is_open = False
        self.leaves = []

    def _position(self, tensor: Tensor) -> int:
        if tensor.held.tracer is not None:
            raise escaped()
        position: int = self.positions.setdefault(id(tensor), len(self.leaves))
        if position == len(self.leaves):
            self.leaves.append(tensor)
        if position not in self.stand_ins:
            value = tensor.held
            shape = self._shape(value.type.shape, self._history.axes_vary(position, value.type))
            stand_in = self.stand_ins[position] = Value(Type(value.type.dtype, shape), None, value.device)
            stand_in.tracer = self
        return position

    def _shape(self, shape: Sequence[Dim], varies: Sequence[bool]) -> tuple[Dim, ...]:
        """Gives varying axes symbols, shared by equal sizes. A size of 1 stays, as it can be much faster."""
        return tuple(
            self._symbol(n) if free and n not in (0, 1) else n for n, free in zip(shape, varies, strict=True)
        )

    def _symbol(self, size: Dim) -> Dim:
        if size not in self._sizes:
            name = f"size{len(self._sizes)}"
            self._sizes[size] = symbol(name)
            self.numbers.assume.hints[name] = evaluate(size, {})
        return self._sizes[size]


def symbol_for(number: int, is_negative: bool) -> int:
    """Returns the value of the symbol that stands for an integer. Symbols start at 1."""
    return -number if is_negative else number + 1
