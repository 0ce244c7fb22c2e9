"""Prints index arithmetic in C: in 32 bits where the bounds prove that every step fits, else in 64.

An index is printed where it is used, since the GPU's own compiler moves it out of loops.
"""

from __future__ import annotations

from glasswork.codegen.gpu_c.source import Body, grouped
from glasswork.ir.dtype import DType
from glasswork.ir.index import Atom, Dim, Division, Expr, Monomial, Var, as_var, bounds, split_constant, total


def index_type(dim: Dim) -> DType:
    """Returns a type that holds each partial product and each partial sum of the index."""
    terms = dim.terms.items() if isinstance(dim, Expr) else [((), dim)]
    reach = 0.0
    for monomial, factor in terms:
        size: float = abs(factor)
        for atom in monomial:
            size *= max(-atom.low, atom.high, 1)
        reach += size
    return DType.i32 if reach <= DType.i32.highest else DType.i64


def is_multiple(dim: Dim, size: int) -> bool:
    return all(factor % size == 0 for factor in (dim.terms.values() if isinstance(dim, Expr) else [dim]))


class Indices:
    """Prints indices. The C type of an index's text is always its `index_type`."""

    def __init__(self, body: Body) -> None:
        self.body, self.source = body, body.source

    def bind(self, var: Var, text: str) -> None:
        self.body.known[var] = [self.body.define(self.type(var.expr), var.name, text)]

    def bind_index(self, var: Var, dim: Dim) -> None:
        """Binds a variable, with no line for a mere alias and only one for a lone quotient."""
        atom = dim.atoms()[0] if isinstance(dim, Expr) else None
        if atom is None or atom.expr != dim or index_type(dim) is not index_type(var.expr):
            self.bind(var, self.text(dim))
        elif isinstance(atom, Division) and atom not in self.body.known:
            self.bind(var, self._division(atom))
            self.body.known[atom] = self.body.known[var]
        else:
            self.body.known[var] = self.body.known[atom]

    def type(self, dim: Dim) -> str:
        return self.source.type(index_type(dim))

    def text(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim) if index_type(dim) is DType.i32 else f"{dim}{self.source.dialect.long_suffix}"
        dtype, text = index_type(dim), ""
        for monomial, factor in dim.ordered:
            text += (" - " if factor < 0 else " + ") + self._term(monomial, abs(factor), dtype)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def text_as(self, dim: Dim, dtype: DType) -> str:
        return self._widened(self.text(dim), dim, dtype)

    def is_positive(self, dim: Dim) -> str:
        """Returns the test `dim > 0`, with the subtracted terms moved to the other side."""
        terms = dim.terms.items() if isinstance(dim, Expr) else ()
        taken = total(Expr({monomial: -factor}) for monomial, factor in terms if factor < 0 and monomial)
        return f"{self.text(taken)} < {self.text(dim + taken)}"

    def shared_text(self, dim: Dim) -> str:
        """Returns the index with its varying part named, as a tile's copies differ only in constants."""
        varying, constant = split_constant(dim)
        if isinstance(varying, int) or as_var(varying):
            return self.text(dim)
        if varying not in self.body.known:
            text = self.text(varying)
            self.body.known[varying] = [self.body.define(self.type(varying), self.body.numbered("at"), text)]
        text = self._widened(self.body.known[varying][0], varying, index_type(dim))
        return f"{text} {'-' if constant < 0 else '+'} {self.text(abs(constant))}" if constant else text

    def _widened(self, text: str, dim: Dim, dtype: DType) -> str:
        return text if index_type(dim) is dtype else f"({self.source.type(dtype)}){grouped(text)}"

    def _term(self, monomial: Monomial, factor: int, dtype: DType) -> str:
        """Prints a term with its first atom widened, which widens every product and sum after it."""
        atoms = [self._atom(atom) for atom in monomial]
        if atoms:
            atoms[0] = self._widened(atoms[0], monomial[0].expr, dtype)
        return " * ".join(atoms if atoms and factor == 1 else [self.text(factor), *atoms])

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Division) and atom not in self.body.known:
            text, stem = self._division(atom), "rest" if atom.is_remainder else "whole"
            self.body.known[atom] = [self.body.define(self.type(atom.expr), self.body.numbered(stem), text)]
        return self.body.known[atom][0]

    def _division(self, atom: Division) -> str:
        top, bottom = grouped(self.text(atom.top)), grouped(self.text(atom.bottom))
        if bounds(atom.bottom)[0] < 1:  # An extent may be empty, and then the result is not used.
            bottom = f"({bottom} < 1 ? 1 : {bottom})"
        if bounds(atom.top)[0] >= 0:
            return f"{top} {'%' if atom.is_remainder else '/'} {bottom}"
        # C rounds toward zero. For a negative x, floor(x / d) is ~(~x / d).
        if atom.is_remainder:
            return f"{top} < 0 ? {bottom} - 1 - ~{top} % {bottom} : {top} % {bottom}"
        return f"{top} < 0 ? ~(~{top} / {bottom}) : {top} / {bottom}"
