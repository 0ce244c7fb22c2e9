"""Patterns: the left-hand sides of rewrite rules.

    x, shape = wildcards("x shape")
    Reshape(Reshape(x), shape=shape)

Operands are given by position and attributes by name, and an attribute that is left out can be anything. A
wildcard binds a node or an attribute's value, and one that stands twice must bind the same thing twice. The
operands of a commutative primitive match in either order. Counts and names are checked when a pattern
is made.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from glasswork.ir.node import Node
from glasswork.ir.op import COMMUTATIVE, Op
from glasswork.ir.types import signature

Bindings: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Wildcard:
    name: str


@dataclass(frozen=True)
class Scalar:
    """A constant of rank 0 and any type that has this value. 0.0 and -0.0 are different values."""

    value: float


@dataclass(frozen=True)
class Pattern:
    ops: frozenset[Op]
    operands: tuple[Operand, ...] | None = None  # None: any
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None

    def named(self, name: str) -> Pattern:
        """Returns a copy of the pattern that also binds the matched node to `name`."""
        return replace(self, name=name)

    def names(self) -> set[str]:
        """Returns the names that a match binds."""
        found = set() if self.name is None else {self.name}
        for part in (*(self.operands or ()), *self.attrs.values()):
            if isinstance(part, Pattern):
                found |= part.names()
            elif isinstance(part, Wildcard):
                found.add(part.name)
        return found


Operand: TypeAlias = Pattern | Wildcard | Scalar


def wildcards(names: str) -> list[Wildcard]:
    return [Wildcard(name) for name in names.split()]


def primitive(op: Op, *operands: Operand, **attrs: Any) -> Pattern:
    takes = signature(op)
    if not takes.accepts(len(operands)) or not takes.attrs.issuperset(attrs):
        raise TypeError(f"{op} takes {takes}, but the pattern has {len(operands)} and {sorted(attrs)}")
    if not all(isinstance(operand, Pattern | Wildcard | Scalar) for operand in operands):
        raise TypeError(f"the operands of {op} must be patterns, wildcards or scalars")
    return Pattern(frozenset({op}), operands, attrs)


def any_of(ops: Iterable[Op]) -> Pattern:
    """Returns a pattern that matches any of these primitives, whatever the operands."""
    return Pattern(frozenset(ops))


def matches(pattern: object, subject: Any, bound: Bindings) -> Iterator[Bindings]:
    """Yields each way to extend `bound` so that `pattern` matches a node or an attribute's value."""
    if isinstance(pattern, Pattern):
        if subject.op in pattern.ops:
            yield from _match_node(pattern, subject, bound)
    elif isinstance(pattern, Wildcard):
        if bound.get(pattern.name, subject) == subject:
            yield {**bound, pattern.name: subject}
    elif _is_scalar(subject, pattern.value) if isinstance(pattern, Scalar) else pattern == subject:
        yield bound


def _match_node(pattern: Pattern, node: Node, bound: Bindings) -> Iterator[Bindings]:
    pairs = [(part, node.attrs.get(key)) for key, part in pattern.attrs.items()]
    if pattern.name is not None:
        pairs.append((Wildcard(pattern.name), node))
    if pattern.operands is None:
        yield from _match_all(pairs, bound)
    elif len(pattern.operands) == len(node.inputs):
        for inputs in (node.inputs, node.inputs[::-1]) if node.op in COMMUTATIVE else (node.inputs,):
            yield from _match_all([*zip(pattern.operands, inputs, strict=True), *pairs], bound)


def _match_all(pairs: Sequence[tuple[object, object]], bound: Bindings) -> list[Bindings]:
    ways = [bound]
    for pattern, subject in pairs:
        ways = [longer for way in ways for longer in matches(pattern, subject, way)]
    return ways


def _is_scalar(node: Node, value: float) -> bool:
    if node.op is not Op.CONSTANT or node.shape:
        return False
    found = node.array.item()
    return found == value and (not node.dtype.is_float or math.copysign(1, found) == math.copysign(1, value))


# A primitive gets its name here when the first rule needs it.
Add = partial(primitive, Op.ADD)
And = partial(primitive, Op.AND)
Bitcast = partial(primitive, Op.BITCAST)
Cast = partial(primitive, Op.CAST)
Constant = partial(primitive, Op.CONSTANT)
Contract = partial(primitive, Op.CONTRACT)
Div = partial(primitive, Op.DIV)
Exp = partial(primitive, Op.EXP)
Expand = partial(primitive, Op.EXPAND)
Mul = partial(primitive, Op.MUL)
Neg = partial(primitive, Op.NEG)
Not = partial(primitive, Op.NOT)
Or = partial(primitive, Op.OR)
Permute = partial(primitive, Op.PERMUTE)
Pow = partial(primitive, Op.POW)
Reduce = partial(primitive, Op.REDUCE)
Reshape = partial(primitive, Op.RESHAPE)
Round = partial(primitive, Op.ROUND)
Select = partial(primitive, Op.SELECT)
Slice = partial(primitive, Op.SLICE)
Sub = partial(primitive, Op.SUB)
