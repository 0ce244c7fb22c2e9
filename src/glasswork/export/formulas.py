"""Turns symbolic sizes into the operations that an exported call evaluates, each of them once.

64 * n + 8   ->   v7 = constant 64;  v8 = multiply v7, v4;  v9 = constant 8;  v10 = add v8, v9
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import TypeVar

from glasswork.execute.arena import plan_arena
from glasswork.export.native.records import Opcode, Value
from glasswork.ir.index import Atom, Dim, Division, Var, evaluate
from glasswork.support.memory import ALIGNMENT

T = TypeVar("T", bound=Hashable)


class Formulas:
    def __init__(self, given: int) -> None:
        """The results follow that many given values."""
        self.symbols: dict[str, Value] = {}
        self._given = given
        self._results: dict[tuple[Opcode, int, int], Value] = {}

    @property
    def operations(self) -> list[int]:
        return [word for operation in self._results for word in operation]

    def apply(self, opcode: Opcode, left: int, right: int = 0) -> Value:
        return self._results.setdefault((opcode, left, right), self._given + len(self._results))

    def fold(self, opcode: Opcode, values: Iterable[Value]) -> Value:
        """Returns the operation over all the values, or 0 if there are none."""
        return reduce(partial(self.apply, opcode), list(values) or [self.of(0)])

    def of(self, dim: Dim) -> Value:
        if isinstance(dim, int):
            return self.apply(Opcode.CONSTANT, dim)
        return self.fold(Opcode.ADD, (self._term(atoms, factor) for atoms, factor in dim.ordered))

    def largest(self, dims: Iterable[Dim]) -> Value:
        return self.fold(Opcode.MAXIMUM, map(self.of, dict.fromkeys(dims)))

    def difference(self, a: Value, b: Value) -> Value:
        return self.apply(Opcode.ADD, a, self.apply(Opcode.MULTIPLY, b, self.of(-1)))

    def aligned(self, nbytes: Value) -> Value:
        padded, unit = self.apply(Opcode.ADD, nbytes, self.of(ALIGNMENT - 1)), self.of(ALIGNMENT)
        return self.apply(Opcode.MULTIPLY, self.apply(Opcode.QUOTIENT, padded, unit), unit)

    def arena(
        self, uses: Sequence[Sequence[T]], nbytes: Mapping[T, Dim], sizes: Mapping[str, int]
    ) -> tuple[dict[T, Value], Value]:
        """Returns what `plan_arena` does, for any sizes.

        The buffers are placed once, at `sizes`. Those that are live together keep that order at all others:
        each starts where the last of those below it ends.
        """
        offsets, _ = plan_arena(uses, {buffer: evaluate(dim, sizes) for buffer, dim in nbytes.items()})
        rank = {buffer: k for k, buffer in enumerate(sorted(offsets, key=offsets.__getitem__))}
        last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
        below: dict[T, dict[T, None]] = {buffer: {} for buffer in rank}
        live: set[T] = set()
        for number, buffers in enumerate(uses):
            live = {buffer for buffer in live if last_use[buffer] >= number}.union(buffers)
            for lower, upper in pairwise(sorted(live, key=rank.__getitem__)):
                below[upper][lower] = None
        starts, ends = dict[T, Value](), dict[T, Value]()
        for buffer in rank:
            starts[buffer] = self.fold(Opcode.MAXIMUM, sorted({ends[x] for x in below[buffer]}))
            ends[buffer] = self.apply(Opcode.ADD, starts[buffer], self.aligned(self.of(nbytes[buffer])))
        return starts, self.fold(Opcode.MAXIMUM, sorted(set(ends.values())))

    def _term(self, atoms: Sequence[Atom], factor: int) -> Value:
        factors = [self.of(factor)] if factor != 1 or not atoms else []
        return self.fold(Opcode.MULTIPLY, [*map(self._atom, atoms), *factors])

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Division):
            opcode = Opcode.REMAINDER if atom.is_remainder else Opcode.QUOTIENT
            return self.apply(opcode, self.of(atom.top), self.of(atom.bottom))
        assert isinstance(atom, Var)
        return self.symbols[atom.name]
