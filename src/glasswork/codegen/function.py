"""Builds the text of one LLVM function, with its names, nested scopes and index arithmetic.

LLVM's optimiser is not run, so the little that matters is done here. Each index and address is computed once,
in the outermost loop where its variables are known, and its constant part is left to the addressing mode.

An address or a stride from outside a loop is passed in through `freeze`, which costs no instruction. It hides
how the value was made from LLVM's strength reduction, which would try every way to regroup those sums. With
symbolic sizes that took two thirds of LLVM's time, and gave no faster code.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from itertools import count

from glasswork.ir.index import Atom, Dim, Division, Expr, Monomial, Var, bounds, split_constant, variables
from glasswork.kernel.loops import Statement


@dataclass
class Scope:
    """Holds the body of the function or a loop. It accepts lines while a loop inside it is open."""

    label: str  # of the block that the next line goes into
    lines: list[tuple[str, Statement | None]] = field(default_factory=list)  # each with its reason
    known: dict[Hashable, str] = field(default_factory=dict)  # all that is in scope, from outside too


class LlvmFunction:
    def __init__(self) -> None:
        self.scopes = [Scope("entry")]
        self.statement: Statement | None = None  # the one that is being printed
        self.declarations: dict[str, None] = {}
        self._values: dict[Var, str] = {}
        self._depths: dict[Var, int] = {}
        self._numbers = count()

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append((f"  {text}", self.statement))

    def block(self, label: str) -> None:
        self.scopes[-1].lines.append((f"{label}:", self.statement))
        self.scopes[-1].label = label

    def assign(self, instruction: str, depth: int = -1) -> str:
        name = f"%v{next(self._numbers)}"
        self.scopes[depth].lines.append((f"  {name} = {instruction}", self.statement))
        return name

    def pure(self, instruction: str, depth: int = -1) -> str:
        """Assigns as `assign` does, but reuses an equal instruction that is still in scope."""
        found = self.scopes[depth].known.get(instruction)
        return found or self._remember(instruction, self.assign(instruction, depth), depth)

    def open_scope(self, label: str) -> None:
        self.scopes.append(Scope(label, known=self.scopes[-1].known.copy()))

    def _remember(self, key: Hashable, value: str, depth: int) -> str:
        for scope in self.scopes[depth:]:
            scope.known[key] = value
        return value

    def call(self, result: str, intrinsic: str, *arguments: tuple[str, str]) -> str:
        """Returns the text of a call, given each argument's type and value.

        LLVM works out the suffixes of an overloaded name. Those of x86 have one signature, and no suffix.
        """
        types = ", ".join([type for type, _ in arguments])
        callee = _callee(result, intrinsic, types)
        self.declarations[f"declare {callee}({types})"] = None
        return f"call {callee}({', '.join(map(' '.join, arguments))})"

    def splat(self, value: str, type: str, lanes: int, depth: int = -1) -> str:
        if not value.startswith("%"):
            return f"splat ({type} {value})"
        vector = f"<{lanes} x {type}>"
        first = self.pure(f"insertelement {vector} poison, {type} {value}, i32 0", depth)
        picks = f"<{lanes} x i32> zeroinitializer"
        return self.pure(f"shufflevector {vector} {first}, {vector} poison, {picks}", depth)

    def bind(self, var: Var, value: str) -> None:
        self._values[var], self._depths[var] = value, len(self.scopes) - 1

    def depth(self, dim: Dim) -> int:
        """Returns the outermost scope in which the index is known. A lane is known in all."""
        return max([self._depths.get(var, 0) for var in variables(dim)], default=0)

    def index(self, dim: Dim, lane: Var | None = None) -> str:
        """Returns the index as an i64, or with `lane` as a vector of them."""
        if lane is not None and lane not in variables(dim):
            return self.splat(self.index(dim), "i64", _lanes(lane), self.depth(dim))
        if isinstance(dim, int):
            return str(dim)
        if (found := self.scopes[-1].known.get((dim, lane))) is None:
            depth = self.depth(dim)
            outer, inner = self._split(dim, depth)
            values = [self._product(atoms, scale, lane, depth) for atoms, scale in inner.items()]
            found, *others = values if outer == 0 else [*values, self.index(outer, lane)]
            for value in others:
                found = self.pure(f"add {_type(lane)} {found}, {value}", depth)
            self._remember((dim, lane), found, depth)
        return found

    def address(self, base: str, element: str, dim: Dim) -> str:
        varying, constant = split_constant(dim)  # The copies in a tile differ only in their constants.
        known, used_at = self.scopes[-1].known, len(self.scopes) - 1
        if (pointer := known.get((base, varying, used_at))) is None:
            pointer = known[base, varying, used_at] = self._pointer(base, element, varying, used_at)
        return self.pure(f"getelementptr {element}, ptr {pointer}, i64 {constant}") if constant else pointer

    def _pointer(self, base: str, element: str, dim: Dim, used_at: int) -> str:
        if isinstance(dim, int):
            return base
        depth = self.depth(dim)
        if (pointer := self.scopes[depth].known.get((base, dim))) is None:
            outer = self._split(dim, depth)[0]
            start, step = self._pointer(base, element, outer, depth), self.index(dim - outer)
            pointer = self.pure(f"getelementptr {element}, ptr {start}, i64 {step}", depth)
            self._remember((base, dim), pointer, depth)
        return self.pure(f"freeze ptr {pointer}", depth) if depth < used_at else pointer

    def _split(self, dim: Expr, depth: int) -> tuple[Dim, dict[Monomial, Dim]]:
        """Returns the part of an index that is known outside a scope, and the rest as multiples of its atoms.

        So `i*h*w + 2*i*w` takes one multiplication in the loop over `i`, by a stride from outside it.
        """
        scales: dict[Monomial, Dim] = {}
        for monomial, factor in dim.ordered:
            inner = tuple([atom for atom in monomial if self._is_bound_at(atom, depth)])
            rest = tuple([atom for atom in monomial if atom not in inner])
            scales[inner] = scales.get(inner, 0) + (Expr({rest: factor}) if rest else factor)
        return scales.pop((), 0), scales

    def _is_bound_at(self, atom: Atom, depth: int) -> bool:
        return depth == 0 or depth in map(self._depths.get, atom.variables)

    def _product(self, atoms: Monomial, scale: Dim, lane: Var | None, depth: int) -> str:
        if lane is not None and lane not in variables(term := Expr({atoms: 1}) * scale):
            return self.index(term, lane)
        values = [self._atom(atom, lane) for atom in atoms]
        if scale != 1:
            factor = self.index(scale, lane)
            if isinstance(scale, Expr):
                factor = self.pure(f"freeze {_type(lane)} {factor}", self.depth(scale))
            values.append(factor)
        result, *others = values
        for value in others:
            result = self.pure(f"mul {_type(lane)} {result}, {value}", depth)
        return result

    def _atom(self, atom: Atom, lane: Var | None) -> str:
        if lane is not None and lane not in atom.variables:
            return self.index(atom.expr, lane)
        if isinstance(atom, Division):
            return self._division(atom, lane)
        assert isinstance(atom, Var)
        if atom == lane:
            return f"<{', '.join(f'i64 {k}' for k in range(_lanes(atom)))}>"
        return self._values[atom]

    def _division(self, atom: Division, lane: Var | None) -> str:
        type, depth = _type(lane), self.depth(atom.expr)
        top, bottom = self.index(atom.top, lane), self.index(atom.bottom, lane)
        if not isinstance(atom.bottom, int):
            # Hoisted out of a loop that never runs, a division could otherwise trap on an empty extent.
            one = self.index(1, lane)
            bottom = self.pure(self.call(type, "smax", (type, bottom), (type, one)), depth)
        if bounds(atom.top)[0] >= 0:
            return self.pure(f"{'urem' if atom.is_remainder else 'udiv'} {type} {top}, {bottom}", depth)
        # For a negative x, floor(x / d) is ~(~x / d).
        sign = self.pure(f"ashr {type} {top}, {self.index(63, lane)}", depth)
        size = self.pure(f"udiv {type} {self.pure(f'xor {type} {top}, {sign}', depth)}, {bottom}", depth)
        quotient = self.pure(f"xor {type} {size}, {sign}", depth)
        if not atom.is_remainder:
            return quotient
        return self.pure(f"sub {type} {top}, {self.pure(f'mul {type} {quotient}, {bottom}', depth)}", depth)


@cache
def _callee(result: str, intrinsic: str, types: str) -> str:
    suffix = "" if intrinsic.startswith("x86.") else "." + "".join(filter(str.isalnum, result + types))
    return f"{result} @llvm.{intrinsic}{suffix}"


def _lanes(lane: Var) -> int:
    return int(lane.high) + 1


def _type(lane: Var | None) -> str:
    return "i64" if lane is None else f"<{_lanes(lane)} x i64>"
