"""Matrix products and einsum, as contractions.

An axis that broadcasts is left out of its operand and never expanded, so a matrix of weights stays a matrix:

    matmul(f32[8, 128, 384], f32[384, 1536])  ->  contract "amk,kn->amn"
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters
from typing import NamedTuple

from glasswork.errors import ShapeError
from glasswork.graph.broadcasting import broadcast_dim, coerce, describe
from glasswork.graph.movement import narrow, squeeze
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.op import Op

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class _Term(NamedTuple):
    """An operand, with a letter for each axis."""

    value: Node
    letters: str


def matmul(a: Node, b: Node, assume: Assumptions) -> Node:
    """Computes numPy's `matmul`: leading axes broadcast, and either operand may be a vector."""
    if not a.rank or not b.rank or not assume.equal(a.shape[-1], b.shape[-min(b.rank, 2)]):
        raise ShapeError(_misfit(a, b, assume))
    batch = _unused_letters("mkn", max(a.rank, b.rank, 2) - 2)
    rows, columns = "m" * (a.rank > 1), "n" * (b.rank > 1)
    left, right = (batch + rows + "k")[-a.rank :], (batch + "k" + columns)[-b.rank :]
    return _contract(_Term(a, left), _Term(b, right), batch + rows + columns, assume)


def einsum(equation: str, operands: Sequence[Node], assume: Assumptions) -> Node:
    """Computes numPy's `einsum`. Operands are contracted from left to right."""
    spelt, result = _parse(equation, [x.rank for x in operands])
    values = map(widen, operands) if len(operands) > 2 else operands
    terms = [_diagonals(_Term(x, letters), assume) for x, letters in zip(values, spelt, strict=True)]
    term = terms[0]
    for k in range(1, len(terms)):
        later = result + "".join(spelt[k + 1 :])
        kept = "".join(c for c in dict.fromkeys(later) if c in term.letters + terms[k].letters)
        pair = _sum_out(term, kept + terms[k].letters), _sum_out(terms[k], kept + term.letters)
        term = _Term(_contract(*pair, kept, assume), kept)
    value, letters = _sum_out(term, result)
    return ops.cast(ops.permute(value, [letters.index(c) for c in result]), operands[0].dtype)


def _misfit(a: Node, b: Node, assume: Assumptions) -> str:
    return f"cannot multiply the shapes {describe(a.shape, assume)} and {describe(b.shape, assume)}"


def _unused_letters(used: str, count: int) -> str:
    free = [c for c in ascii_letters if c not in used]
    if count > len(free):
        raise ShapeError(f"a product can have at most {len(ascii_letters)} axes")
    return "".join(free[:count])


def _contract(a: _Term, b: _Term, result: str, assume: Assumptions) -> Node:
    extents = dict(zip(a.letters, a.value.shape, strict=True))
    for letter, n in zip(b.letters, b.value.shape, strict=True):
        extent = broadcast_dim(extents.get(letter, n), n, assume)
        if extent is None:
            raise ShapeError(_misfit(a.value, b.value, assume))
        extents[letter] = extent
    a, b = _fit(a, extents, assume), _fit(b, extents, assume)
    return ops.contract(a.value, b.value, f"{a.letters},{b.letters}->{result}")


def _fit(term: _Term, extents: dict[str, Dim], assume: Assumptions) -> _Term:
    """Drops the axes that broadcast, and spells the others as `extents` does."""
    x, letters = term
    dropped = [
        a
        for a, n in enumerate(x.shape)
        if n != extents[letters[a]] and _is_one(n, extents[letters[a]], assume)
    ]
    kept = "".join(c for a, c in enumerate(letters) if a not in dropped)
    return _Term(coerce(squeeze(x, dropped, assume), [extents[c] for c in kept]), kept)


def _is_one(own: Dim, common: Dim, assume: Assumptions) -> bool:
    """Says whether an extent that is known to broadcast to `common` does so by being 1."""
    return own == 1 or not assume.equal(own, common)


def _sum_out(term: _Term, needed: str) -> _Term:
    x, letters = term
    summed = [a for a, c in enumerate(letters) if c not in needed]
    return _Term(ops.reduce(x, Op.ADD, summed), "".join(c for c in letters if c in needed))


def _diagonals(term: _Term, assume: Assumptions) -> _Term:
    """Leaves each letter once. The diagonal of an n by n matrix is every (n + 1)th element."""
    x, letters = term
    while letter := next((c for c in letters if letters.count(c) > 1), None):
        pair = letters.index(letter), letters.rindex(letter)
        n = assume.fix(x.shape[pair[0]])
        if not assume.equal(x.shape[pair[1]], n):
            raise ShapeError(f"the axes {letter!r} of {describe(x.shape, assume)} differ in size")
        others = [a for a in range(x.rank) if a not in pair]
        flat = ops.reshape(ops.permute(x, [*others, *pair]), [*(x.shape[a] for a in others), n * n])
        x, letters = narrow(flat, len(others), 0, n, n + 1), "".join(letters[a] for a in others) + letter
    return _Term(x, letters)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Returns the letters of each operand and of the result, with the ellipses spelt out."""
    misfit = ShapeError(f"the equation {equation!r} does not fit operands of ranks {list(ranks)}")
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks) or not all(map(_TERM.fullmatch, [*terms, result])):
        raise misfit
    if not arrow:
        result = "..." + "".join(sorted(c for c, n in Counter(inputs).items() if n == 1 and c.isalpha()))
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    batch = _unused_letters(equation, max(0, *spare))
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, spare, strict=True)]
    result = result.replace("...", batch)
    distinct = len(set(result)) == len(result)
    if list(map(len, terms)) != list(ranks) or not distinct or not set(result) <= set("".join(terms)):
        raise misfit
    return terms, result
