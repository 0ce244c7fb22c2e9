"""Integer arithmetic on symbols: dimensions, sizes and index maps.

A `Dim` is an int or an `Expr`: a polynomial over bounded variables, floor quotients and remainders, kept
in one normal form so that `==` compares structure. Arithmetic gives a plain int whenever it can, and uses
the bounds to cancel divisions:

    i, j = axis("i", 12), axis("j", 64)
    (64 * i + j) // 64 == i        (64 * i + j) % 64 == j

Divisors must be positive.
"""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import TypeAlias

from glasswork.ir.interning import Cached, Interned

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"  # sorted by text; () is the constant term
Terms: TypeAlias = "dict[Monomial, int]"

_NO_VARIABLES: frozenset[Var] = frozenset()
_text_of = attrgetter("text")


class Atom(metaclass=Interned):
    """A factor that multiplication cannot take apart. `low` and `high` bound it in numbers."""

    arguments: tuple[object, ...]  # that it was made from

    def __init__(self, text: str, low: float, high: float, variables: frozenset[Var]) -> None:
        self.text, self.low, self.high, self.variables = text, low, high, variables
        self.expr: Expr = Expr({(self,): 1})

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self.arguments

    def __repr__(self) -> str:
        return self.text


class Var(Atom):
    """A symbol or a loop's axis, from `first` to `last` inclusive. `last` may hold symbols, or be None."""

    def __init__(self, name: str, first: int, last: Dim | None, /) -> None:
        # Models name their dimensions freely, and "n + 1" must not print as a sum.
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        high = math.inf if last is None else bounds(last)[1]
        super().__init__(name if is_plain else ascii(name), first, high, frozenset({self}))
        self.name, self.first, self.last = name, first, last

    @Cached
    def extent(self) -> Dim:
        """The number of values that an axis takes."""
        assert self.last is not None
        return self.last + 1


class Division(Atom):
    """The floor quotient or the remainder of `top` by `bottom`."""

    def __init__(self, top: Dim, bottom: Dim, is_remainder: bool, /) -> None:
        self.top, self.bottom, self.is_remainder = top, bottom, is_remainder
        (low, high), (least, most) = bounds(top), bounds(bottom)
        least = max(least, 1)
        if is_remainder:
            low, high = 0, min(most - 1, high if low >= 0 else math.inf)
        else:
            low = _floor(low, least if low < 0 else most)
            high = _floor(high, most if high < 0 else least)
        sign = "%" if is_remainder else "//"
        super().__init__(f"({_operand(top)} {sign} {_operand(bottom)})", low, high, variables(top, bottom))


class Expr:
    """A sum of integer multiples of monomials. Immutable, and never a constant."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = 0  # Most expressions are never hashed.

    def __reduce__(self) -> tuple[object, ...]:
        return Expr, (self.terms,)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} depends on its symbols")

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if not other:
                return self
            terms = self.terms.copy()
            if constant := terms.pop((), 0) + other:
                terms[()] = constant
            return Expr(terms)
        if not isinstance(other, Expr):
            return NotImplemented
        terms = self.terms.copy()
        for monomial, factor in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else _from_terms({m: c * other for m, c in self.terms.items()})
        if not isinstance(other, Expr):
            return NotImplemented
        return _from_terms(_multiplied(self.terms, other.terms))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: int) -> Dim:
        return _divide(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divide(self, other)[1]

    def __rmod__(self, other: int) -> Dim:
        return _divide(other, self)[1]

    def __repr__(self) -> str:
        return self._text

    @Cached
    def ordered(self) -> list[tuple[Monomial, int]]:
        """The terms in an order that is the same in every process, with the constant last."""
        return sorted(self.terms.items(), key=lambda t: (not t[0], -abs(t[1]), [a.text for a in t[0]]))

    @Cached
    def variables(self) -> frozenset[Var]:
        return _NO_VARIABLES.union(*[atom.variables for monomial in self.terms for atom in monomial])

    def atoms(self) -> list[Atom]:
        return [atom for monomial, _ in self.ordered for atom in monomial]

    @Cached
    def _text(self) -> str:
        text = ""
        for monomial, factor in self.ordered:
            factors = [atom.text for atom in monomial]
            if abs(factor) != 1 or not monomial:
                factors.insert(0, str(abs(factor)))
            text += (" - " if factor < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


def symbol(name: str, first: int = 1, last: int | None = None) -> Expr:
    """Returns a dimension that is known only when the model is called."""
    return Var(name, first, last).expr


def axis(name: str, extent: Dim) -> Dim:
    """Returns an index that runs from 0 up to `extent`."""
    return 0 if extent == 1 else Var(name, 0, extent - 1).expr


def as_var(dim: Dim) -> Var | None:
    """Returns the variable if `dim` is just one variable, and otherwise None."""
    atom = _lone_atom(dim)
    return atom if isinstance(atom, Var) else None


def variables(*dims: Dim) -> frozenset[Var]:
    found = _NO_VARIABLES
    for dim in dims:
        if isinstance(dim, Expr):
            found = found | dim.variables if found else dim.variables
    return found


def total(dims: Iterable[Dim]) -> Dim:
    terms: Terms = {}
    for dim in dims:
        for monomial, factor in _terms(dim).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return _from_terms(terms)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(top: Dim, bottom: Dim) -> Dim:
    return (top + bottom - 1) // bottom


def grain(dim: Dim) -> int:
    """Returns a number that divides `dim`, whatever the values of its variables."""
    return dim if isinstance(dim, int) else math.gcd(*dim.terms.values())


def split_constant(dim: Dim) -> tuple[Dim, int]:
    """Returns the part of `dim` that varies, and the constant that is added to it."""
    constant = _terms(dim).get((), 0)
    return (dim - constant if constant else dim), constant


def substitute(dim: Dim, values: Mapping[Var, Dim]) -> Dim:
    if isinstance(dim, int) or dim.variables.isdisjoint(values):
        return dim
    terms: Terms = {}
    for monomial, factor in dim.terms.items():
        kept: list[Atom] = []
        part: Terms | None = None
        for atom in monomial:
            if atom.variables.isdisjoint(values):
                kept.append(atom)
            elif isinstance(value := _put(atom, values), Expr):
                part = value.terms if part is None else _multiplied(part, value.terms)
            else:
                factor *= value
        rest = tuple(kept)
        if part is None:
            terms[rest] = terms.get(rest, 0) + factor
            continue
        for key, scale in (_multiplied(part, {rest: 1}) if rest else part).items():
            terms[key] = terms.get(key, 0) + scale * factor
    return _from_terms(terms)


def evaluate(dim: Dim, values: Mapping[str, int]) -> int:
    """Returns the value of `dim`, given that of each variable by name."""
    if isinstance(dim, int):
        return dim
    result = 0
    for monomial, factor in dim.terms.items():
        for atom in monomial:
            if isinstance(atom, Division):
                pair = divmod(evaluate(atom.top, values), evaluate(atom.bottom, values))
                factor *= pair[atom.is_remainder]
            elif isinstance(atom, Var):
                factor *= values[atom.name]
        result += factor
    return result


def stride(dim: Dim, var: Var) -> Dim | None:
    """Returns how much `dim` grows with each step of `var`, or None if that differs from step to step."""
    if isinstance(dim, int) or var not in dim.variables:
        return 0
    terms: Terms = {}
    for monomial, factor in dim.terms.items():
        for k, atom in enumerate(monomial):
            if var in atom.variables:
                if atom is not var or var in monomial[:k]:
                    return None
                terms[monomial[:k] + monomial[k + 1 :]] = factor
    return _from_terms(terms)


def row_major(shape: Sequence[Dim]) -> Shape:
    """Returns the strides of a dense array whose last axis varies fastest."""
    return tuple(product(shape[k + 1 :]) for k in range(len(shape)))


def flatten(index: Sequence[Dim], strides: Sequence[Dim]) -> Dim:
    """Returns the offset of `index`, with digits put together again: `d*(x // d) + x % d` is `x`."""
    offset = total(i * step for i, step in zip(index, strides, strict=True))
    while isinstance(offset, Expr) and (joined := _join_digits(offset)) is not None:
        offset = joined
    return offset


def unflatten(offset: Dim, shape: Sequence[Dim]) -> Shape:
    """Returns the index at `offset` in a dense array that is not empty."""
    digits = []
    for extent in reversed(shape[1:]):
        offset, digit = _divide(offset, extent)
        digits.append(digit)
    return (offset, *reversed(digits))[: len(shape)]


def bounds(dim: Dim) -> tuple[float, float]:
    """Returns a lower and an upper bound of `dim`. They may be infinite, and need not be tight."""
    if isinstance(dim, int):
        return dim, dim
    low: float = 0
    high: float = 0
    for monomial, factor in dim.terms.items():
        least: float = factor
        most: float = factor
        if len(monomial) == 1:  # as most terms are
            least, most = factor * monomial[0].low, factor * monomial[0].high
            if factor < 0:
                least, most = most, least
        else:
            for atom in monomial:
                ends = [a * b if a and b else 0 for a in (least, most) for b in (atom.low, atom.high)]
                least, most = min(ends), max(ends)
        low, high = low + least, high + most
    return low, high


def proves_at_most(small: Dim, large: Dim) -> bool:
    """Says whether `small <= large` for all values of the variables. False means "not proven"."""
    gap = large - small
    low, high = bounds(gap)
    if low >= 0 or high < 0 or isinstance(gap, int):
        return low >= 0
    return _proves_not_negative(gap)


@lru_cache(maxsize=1 << 12)
def _proves_not_negative(gap: Expr) -> bool:
    # An axis's end may be a symbol, which numeric bounds lose: put the ends in, and let the symbols cancel.
    if isinstance(worst := -_ceiling(-gap, _axes(gap)), int):
        return worst >= 0
    from_zero = {v: Var(v.name, 0, None).expr + v.first for v in worst.variables}
    return any(
        bounds(least)[0] >= 0 or bounds(substitute(least, from_zero))[0] >= 0
        for least in dict.fromkeys((worst, _clear_quotients(worst)))
    )


def proves_within(dim: Dim, extent: Dim) -> bool:
    return proves_at_most(0, dim) and proves_at_most(dim, extent - 1)


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def _from_terms(terms: Terms) -> Dim:
    """Returns the sum of the terms. It may keep the dict."""
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(terms) if any(terms) else terms.get((), 0)


def _multiplied(a: Terms, b: Terms) -> Terms:
    terms: Terms = {}
    for left, x in a.items():
        for right, y in b.items():
            monomial = tuple(sorted(left + right, key=_text_of)) if left and right else left or right
            terms[monomial] = terms.get(monomial, 0) + x * y
    return terms


def _lone_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def _operand(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) or _lone_atom(dim) else f"({dim})"


def _floor(top: float, bottom: float) -> float:
    if math.isinf(top):
        return top
    return -(top < 0) if math.isinf(bottom) else top // max(bottom, 1)


def _put(atom: Atom, values: Mapping[Var, Dim]) -> Dim:
    """Returns the value of an atom that holds some of the variables."""
    if isinstance(atom, Var):
        return values[atom]
    assert isinstance(atom, Division)
    return _divide(substitute(atom.top, values), substitute(atom.bottom, values))[atom.is_remainder]


def _axes(dim: Expr) -> frozenset[Var]:
    """Returns the variables that start at 0, except those in another's upper bound, which are symbols."""
    in_ends = variables(*(var.last for var in dim.variables if var.last is not None))
    return frozenset(var for var in dim.variables if var.first == 0) - in_ends


def _ceiling(dim: Dim, axes: frozenset[Var]) -> Dim:
    """Returns an upper bound of `dim` in which the axes are replaced by their ends."""
    parts = []
    for monomial, factor in _terms(dim).items():
        if all(atom.low >= 0 for atom in monomial):
            parts.append(product(_end(atom, axes, upper=factor > 0) for atom in monomial) * factor)
        else:
            parts.append(Expr({monomial: factor}))
    return total(parts)


def _end(atom: Atom, axes: frozenset[Var], *, upper: bool) -> Dim:
    if axes.isdisjoint(atom.variables):
        return atom.expr  # only symbols, which are left to cancel
    if not upper:
        return int(atom.low)
    if isinstance(atom, Division):
        return atom.bottom - 1 if atom.is_remainder else _ceiling(atom.top, axes) // atom.bottom
    assert isinstance(atom, Var)
    return atom.expr if atom.last is None else atom.last


def _clear_quotients(dim: Dim) -> Dim:
    """Returns an expression that is negative wherever `dim` is, and has no quotient by a number."""
    while isinstance(dim, Expr):
        for monomial, factor in dim.ordered:
            match monomial:
                case (Division(top=top, bottom=int(bottom), is_remainder=False) as quotient,):
                    # Scale by the divisor: bottom * (top // bottom) is from top - bottom + 1 up to top.
                    least = top - bottom + 1 if factor > 0 else top
                    dim = (dim - quotient.expr * factor) * bottom + least * factor + bottom - 1
                    break
        else:
            break
    return dim


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _holds_terms(whole: Dim, part: Dim) -> bool:
    """Says whether each varying term of `part` is also in `whole`, so that subtracting only removes terms."""
    return all(_terms(whole).get(m) == factor for m, factor in _terms(part).items() if m)


def _degree(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return len(term[0]), [atom.text for atom in term[0]]


def _take_multiples(top: Dim, bottom: Dim) -> tuple[Dim, Dim]:
    """Returns `q` and `r` with `top == q * bottom + r`. `q` takes the terms that `bottom` plainly divides."""
    lead, scale = max(_terms(bottom).items(), key=_degree)
    quotient: Dim = 0
    while True:
        multiples = {
            others: factor // scale
            for monomial, factor in _terms(top).items()
            if (others := _without(monomial, lead)) is not None and (factor % scale == 0 or not monomial)
        }
        part = _from_terms(multiples)
        quotient, top = quotient + part, top - part * bottom
        # Long division by a sum brings in new terms, of lower degree, which may be multiples too.
        if part == 0 or len(_terms(bottom)) == 1:
            return quotient, top


def _common_factors(top: Dim, bottom: Dim) -> list[Dim]:
    """Returns the proper factors of `bottom` that divide a term of `top`."""
    if len(_terms(bottom)) > 1 or isinstance(top, int):
        return []
    ((lead, scale),) = _terms(bottom).items()
    found = (
        _from_terms({tuple(a for a in dict.fromkeys(lead) if a in monomial): math.gcd(factor, scale)})
        for monomial, factor in top.ordered
        if monomial
    )
    return [factor for factor in dict.fromkeys(found) if factor not in (1, bottom)]


@lru_cache(maxsize=1 << 14)
def _divide(top: Dim, bottom: Dim) -> tuple[Dim, Dim]:
    """Returns the floor quotient and the remainder."""
    if isinstance(top, int) and isinstance(bottom, int):
        return divmod(top, bottom)
    if isinstance(bottom, int) and bottom <= 0:
        raise ZeroDivisionError(f"({top}) is divided by {bottom}, which is not positive")
    whole, rest = _take_multiples(top, bottom)
    if rest == 0:
        return whole, 0
    for carry in (0, -1):
        if proves_within(rest - carry * bottom, bottom):
            return whole + carry, rest - carry * bottom
    for factor in _common_factors(rest, bottom):
        high, low = _take_multiples(rest, factor)
        if proves_within(low, factor):
            quotient, remainder = _divide(high, _take_multiples(bottom, factor)[0])
            return whole + quotient, remainder * factor + low
    quotient, remainder = (Division(rest, bottom, is_remainder).expr for is_remainder in (False, True))
    varying, constant = split_constant(rest)
    inner = _lone_atom(varying)
    if isinstance(inner, Division) and not inner.is_remainder:
        # So the size after any number of strided layers is one quotient.
        if not constant or (isinstance(inner.bottom, int) and isinstance(bottom, int)):
            quotient = (inner.top + constant * inner.bottom) // (inner.bottom * bottom)
    elif isinstance(inner, Division) and not constant and inner.bottom % bottom == 0:
        remainder = inner.top % bottom
    return whole + quotient, remainder


def _join_digits(offset: Expr) -> Dim | None:
    """Returns `offset` with one remainder and its quotient recombined, or None if it has no such pair."""
    for monomial, factor in offset.ordered:
        for atom in monomial:
            if isinstance(atom, Division) and atom.is_remainder:
                scale = _from_terms({_without(monomial, (atom,)) or (): factor})
                quotient = atom.top // atom.bottom * atom.bottom * scale
                if isinstance(quotient, Expr) and _holds_terms(offset, quotient):
                    return offset - quotient + (atom.top - atom.expr) * scale
    return None
