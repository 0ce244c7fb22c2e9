"""Ranks default tactics by a small model of a core.

It counts cycles for a core that starts two vector loads and two multiply-adds in each. It has only to rank
the candidates, which differ by whole factors: idle lanes, strided access, and loads per multiply-add.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from glasswork.ir.choices import Forms, agrees
from glasswork.ir.index import Var, stride
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.kernel.estimates import (
    BYTES_PER_CYCLE,
    arithmetic,
    shares,
    typical,
    typical_bytes,
)
from glasswork.kernel.forms import stage_forms
from glasswork.kernel.kernel import Kernel, Stage, axes_of, is_plain_load
from glasswork.kernel.packing import LARGEST_SQUARE, transposed_axis
from glasswork.kernel.space import StageSpace
from glasswork.kernel.tactic import StageTactic

# These costs are in cycles.
PER_INSTRUCTION = 0.5
FMA_LATENCY = 4
_PER_STRIDED_LANE = 1.5
_PER_TRANSPOSED_VECTOR = 4
_PER_ALTERNATE_VECTOR = 2.5  # of every second element
_THROUGH_SCRATCH = 3  # for a result to be stored, loaded and stored again


class Candidate(NamedTuple):
    cycles: float
    how: StageTactic
    # This returns a contraction's tiles as they were ranked, each with the cycles of its sums alone.
    rivals: Callable[[], Iterable[Candidate]] = tuple


class Costs(StageSpace):
    """Counts the cycles of the parts of one stage."""

    def __init__(
        self, kernel: Kernel, stage: Stage, target: Target, wide: int | None = None, held: Forms = frozenset()
    ) -> None:
        """`wide` is the number of vectors in a tile, if that is settled. Weights may be `held` already."""
        super().__init__(kernel, stage, target)
        self.wide, self.held = wide, held

    def suits(self, how: StageTactic) -> bool:
        """Tells whether a tactic reads the weights as they are held."""
        return not self.held or agrees(stage_forms(self.kernel, self.stage, how), self.held)

    def is_strided(self, node: Node, vector: Var | None) -> bool:
        if vector is None or node.op is not Op.LOAD:
            return False
        gathers = any(vector in axes_of(offset) for offset in node.inputs)
        return gathers or stride(node.attrs["index"], vector) not in (0, 1)

    def scatters(self, vector: Var | None) -> bool:
        return vector is not None and stride(self.stage.index, vector) not in (0, 1)

    def square(self, node: Node, lanes: int, among: Sequence[Var]) -> Var | None:
        """Returns an axis along which a strided load can be read whole and transposed."""
        if not is_plain_load(node) or lanes > LARGEST_SQUARE:
            return None
        index = node.attrs["index"]
        return next((a for a in among if stride(index, a) == 1 and typical(a.extent) >= lanes), None)

    def transposed(self, vector: Var, lanes: int) -> Var | None:
        return transposed_axis(self.stage, self.kept, vector.name, lanes)

    def cycles(self, roots: Sequence[Node], vector: Var | None, lanes: int, square: Var | None) -> float:
        """Returns the cycles that some expressions take for one vector."""
        cycles = arithmetic(roots) * PER_INSTRUCTION
        for node, share in shares(roots).items():
            if vector and self.is_strided(node, vector):
                cycles += share * self._strided_cycles(node, vector, lanes, square)
            elif node.op is Op.LOAD:
                cycles += share * PER_INSTRUCTION
        return cycles

    def store_cycles(self, vector: Var | None, lanes: int, square: Var | None) -> float:
        if vector and (along := self.transposed(vector, lanes)):
            filled = min(lanes, typical(along.extent)) / lanes
            epilogue = self.cycles([self.stage.value], along, lanes, vector)
            return (_THROUGH_SCRATCH + _PER_TRANSPOSED_VECTOR + epilogue) / filled
        store = 2 * _PER_STRIDED_LANE * lanes if self.scatters(vector) else 1
        return store + self.cycles([self.stage.value], vector, lanes, square)

    def reading_cycles(self) -> float:
        """Returns the cycles to fetch the weights for each step of the sum, which dominate with few rows."""
        nbytes = sum(map(typical_bytes, self.weights()))
        return nbytes / BYTES_PER_CYCLE / self.depth

    def _strided_cycles(self, load: Node, vector: Var, lanes: int, square: Var | None) -> float:
        if square is not None and self.square(load, lanes, [square]):
            return _PER_TRANSPOSED_VECTOR
        is_alternate = is_plain_load(load) and stride(load.attrs["index"], vector) == 2
        return _PER_ALTERNATE_VECTOR if is_alternate else _PER_STRIDED_LANE * lanes


def vector_tactic(vector: Var, lanes: int, tile: dict[str, int]) -> StageTactic:
    return StageTactic(vector.name, lanes, {name: size for name, size in tile.items() if size > 1})
