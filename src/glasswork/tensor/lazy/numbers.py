"""Python numbers that differ from call to call of a jitted function.

A `Number` stands in for such an int or float while the function is traced. Sums and products of ints stay
symbolic, so they can be sizes and places. All other arithmetic is noted, and done again in Python on each
call. Whenever Python needs the number itself, as `if` and `range` do, it gets it, and a guard holds the trace
to it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import GenericAlias
from typing import Any, TypeAlias

import numpy as np

from glasswork.errors import DTypeError
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, evaluate, proves_at_most

# A step computes a number from the call's leaves, its symbols' values and the results of earlier steps.
Step: TypeAlias = Callable[[Sequence[Any], Mapping[str, int], list[Any]], Any]

_PLAIN = (int, float, np.integer, np.floating)
_ON_DIMS = (operator.add, operator.sub, operator.mul, operator.neg)
_DIVISIONS = (operator.floordiv, operator.mod)
_COMPARISONS: dict[Callable[..., Any], Callable[[Assumptions, Dim, Dim], bool]] = {
    operator.eq: lambda assume, a, b: assume.equal(a, b),
    operator.ne: lambda assume, a, b: not assume.equal(a, b),
    operator.le: lambda assume, a, b: assume.at_most(a, b),
    operator.ge: lambda assume, a, b: assume.at_most(b, a),
    operator.lt: lambda assume, a, b: not assume.at_most(b, a),
    operator.gt: lambda assume, a, b: not assume.at_most(a, b),
}


class Mismatch(Exception):
    """A call's numbers would have taken the function another way than the trace went."""


class Numbers:
    """The numbers of one trace."""

    def __init__(self) -> None:
        self.assume = Assumptions()
        self.steps: list[Step] = []
        self.constants: list[Any] = []  # what the steps compute with, besides the numbers that vary
        self.is_open = True

    def of_dim(self, dim: Dim) -> Any:
        return dim if isinstance(dim, int) else Number(self, self.assume.hint(dim), dim=dim)

    def of_leaf(self, position: int, value: Any) -> Number:
        return Number(self, value, step=self.add(lambda leaves, *_: leaves[position]))

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def step_of(self, number: Any) -> int:
        """Returns the step whose result is the number."""
        if not is_varying(number):
            value = plain(number)
            self.constants.append(value)
            return self.add(lambda *_: value)
        if number.step is None:
            dim = number.dim
            self.constants.append(dim)
            number.step = self.add(lambda _, sizes, __: evaluate(dim, sizes))
        return int(number.step)

    def call(self, function: Callable[..., Any], *operands: Any) -> int:
        steps = list(map(self.step_of, operands))
        return self.add(lambda _, __, results: function(*[results[k] for k in steps]))

    def require(self, step: int, holds: Callable[[Any], bool]) -> None:
        def check(_: object, __: object, results: list[Any]) -> None:
            if not holds(results[step]):
                raise Mismatch

        self.add(check)


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: _apply(function, self, *more)


def _binary(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def forward(self: Number, other: object) -> Any:
        return _apply(function, self, other) if isinstance(other, _PLAIN) else NotImplemented

    def backward(self: Number, other: object) -> Any:
        return _apply(function, other, self) if isinstance(other, _PLAIN) else NotImplemented

    return forward, backward


def _forcing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self.force(), *args, **kwargs)


class Number:
    """A stand-in for an int or float that varies. After its trace it acts as the number that it was then."""

    def __init__(self, owner: Numbers, value: Any, dim: Dim | None = None, step: int | None = None) -> None:
        self.owner, self.value, self.dim, self.step = owner, value, dim, step
        self.is_key = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Reports the number's own type, so that `isinstance(n, int)` takes the same branch."""
        return type(self.value)

    def force(self) -> Any:
        """Returns the number itself. The trace then serves only calls in which it is the same."""
        if is_varying(self):
            if self.dim is not None:
                self.owner.assume.fix(self.dim)
            else:
                value = self.value
                self.owner.require(self.owner.step_of(self), lambda found: same_number(found, value))
        return self.value

    def __hash__(self) -> int:
        """Makes the number a constant, so that a trace which fills a cache is like one that reads it."""
        value, self.is_key = self.force(), True
        return hash(value)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return getattr(self.force(), name)

    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod)
    __pow__, __rpow__ = _binary(operator.pow)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
    __divmod__, __rdivmod__ = _binary(lambda a, b: divmod(a, b))
    __eq__, __ne__ = _binary(operator.eq)[0], _binary(operator.ne)[0]
    __lt__, __le__ = _binary(operator.lt)[0], _binary(operator.le)[0]
    __gt__, __ge__ = _binary(operator.gt)[0], _binary(operator.ge)[0]
    __neg__, __pos__, __invert__ = _unary(operator.neg), _unary(operator.pos), _unary(operator.invert)
    __abs__, __round__ = _unary(abs), _unary(round)
    __floor__, __ceil__, __trunc__ = _unary(math.floor), _unary(math.ceil), _unary(math.trunc)
    __index__, __int__, __float__ = _forcing(operator.index), _forcing(int), _forcing(float)
    __repr__, __format__ = _forcing(repr), _forcing(format)
    __array__ = _forcing(np.array)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        """Hands NumPy a Python number, which unlike an array leaves the other operand's type as it is."""
        return getattr(ufunc, method)(*(x.force() if type(x) is Number else x for x in operands), **keywords)

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, memo: object) -> Number:
        return self


class _LikeType(type):
    """The metaclass of `PlainType`. Classes that a trace derives from that one behave as usual."""

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        if cls is not PlainType:
            return super().__call__(*args, **keywords)
        kind = type(*map(plain, args), **keywords)
        return cls if kind is type else kind

    def __instancecheck__(cls, x: object) -> bool:
        return issubclass(type(x), cls)

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(type if cls is PlainType else cls, kind)

    def __eq__(cls, other: object) -> bool:
        return other is cls or (cls is PlainType and other is type)

    def __hash__(cls) -> int:
        return hash(type)


class PlainType(type, metaclass=_LikeType):
    """Acts as the builtin `type`, except that for a `Number` it gives the type of the number."""

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(type, item)


def is_varying(number: object) -> bool:
    return type(number) is Number and number.owner.is_open and not number.is_key


def plain(number: Any) -> Any:
    """Returns the number's value in the current call, without a guard."""
    return number.value if type(number) is Number else number


def same_number(a: Any, b: Any) -> bool:
    """Compares two numbers. Unlike `==`, it tells 0.0 from -0.0, and finds NaN equal to itself."""
    return bool(a == b and (a != 0 or math.copysign(1, a) == math.copysign(1, b))) or bool(a != a and b != b)


def as_int(number: Any, role: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise DTypeError(f"{role} must be an integer, but is {plain(number)!r}") from None


def as_dim(number: Any, role: str = "a size") -> Dim:
    """Returns an integer as a `Dim`, which is symbolic wherever that is possible."""
    if is_varying(number) and number.dim is not None:
        return number.dim  # type: ignore[no-any-return]
    return as_int(number, role)


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    varying = [x for x in operands if is_varying(x)]
    if not varying:
        return function(*map(plain, operands))
    owner = varying[0].owner
    try:
        value = function(*map(plain, operands))
    except ArithmeticError:  # If the function catches it, what follows holds only for these operands.
        for x in varying:
            x.force()
        raise
    if isinstance(value, tuple):
        return operands[0] // operands[1], operands[0] % operands[1]
    dims: list[Any] = [x.dim if is_varying(x) else _whole(plain(x)) for x in operands]
    if function in _COMPARISONS:
        if None not in dims:
            return _COMPARISONS[function](owner.assume, *dims)
        owner.require(owner.call(function, *operands), lambda found: bool(found == value))
        return value
    if None not in dims and (function in _ON_DIMS or (function in _DIVISIONS and proves_at_most(1, dims[1]))):
        return owner.of_dim(function(*dims))
    step = owner.call(function, *operands)
    owner.require(step, lambda found: type(found) is type(value))  # 2 ** n is a float if n is negative
    result = Number(owner, value, step=step)
    return result if isinstance(value, _PLAIN) else result.force()


def _whole(number: object) -> int | None:
    return int(number) if isinstance(number, int | np.integer) else None
