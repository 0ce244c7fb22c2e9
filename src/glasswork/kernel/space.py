"""Lists the tactics that suit one stage on a target: its vector axes, lanes, tiles and packing.

The default tactic ranks these by a model of a core, and the tuner walks them by measuring. `legality.check`
says what is legal, which is far more, and only random tactics go there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod

from glasswork.ir.index import Dim, Var, variables
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.ir.types import LARGEST_MIX
from glasswork.kernel.estimates import typical
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, is_packed_at_load
from glasswork.kernel.tactic import packable, word_sizes

MOST_VECTORS, MOST_ROWS = 8, 16  # across a contraction's tile, and down it
_LONG_BLOCK = 128  # terms, which repay storing and loading a tile's totals


class StageSpace:
    def __init__(
        self, kernel: Kernel, stage: Stage, target: Target, size_of: Callable[[Dim], int] = typical
    ) -> None:
        """`size_of` gives the number that an extent is taken to be."""
        self.kernel, self.stage, self.target = kernel, stage, target
        self.kept = (*kernel.shared, *stage.axes)
        self.extents = {axis.name: size_of(axis.extent) for axis in (*self.kept, *stage.reduced)}
        self.outputs = prod(self.extents[axis.name] for axis in self.kept)
        self.depth = prod(self.extents[axis.name] for axis in stage.reduced)
        self.picking = picking_tile(stage, self.kept)

    def lanes(self, axis: Var) -> int:
        """Returns how many of the stage's widest values fill a register, or fewer for a short axis."""
        sums = [self.stage.reduction.result] if self.stage.is_contraction and self.stage.reduction else []
        width = max(x.dtype.accumulator.itemsize for x in (self.stage.value, *self.stage.operands, *sums))
        width = max(width, 4 * self.in_halves, *(min(node.dtype.itemsize, 4) for node in self.stage.nodes))
        return min(self.target.vector_bytes // width, 1 << (self.extents[axis.name] - 1).bit_length())

    @property
    def multiplies_apart(self) -> bool:
        """Tells whether it multiplies codes with no instruction that adds the products to a sum too."""
        has_codes = self.stage.is_contraction and all(
            x.dtype.is_integer and x.dtype.bits <= 16 for x in self.stage.operands
        )
        return has_codes and not (self.target.has_vnni or self.target.is_arm)

    @property
    def has_nibbles(self) -> bool:
        return self.stage.reduction is not None and self.stage.reduction.nibbles is not None

    @property
    def in_halves(self) -> bool:
        return self.stage.reduction is not None and self.stage.reduction.in_halves

    def fits_registers(self, wide: int, high: int, held: int) -> bool:
        """Tells whether a tile fits, beside `held` values of one operand and one of the other."""
        each, per_column, spare = self._register_needs
        return (each * high + per_column) * wide + min(held, wide, high) + spare <= self.target.registers

    @cached_property
    def _register_needs(self) -> tuple[int, int, int]:
        """Returns the registers that a tile takes for each result, for each of its columns, and besides."""
        spare = 1 + (not self.target.has_fma) + 3 * self.target.is_arm  # Arm loads scalars in pairs.
        spare += self.multiplies_apart and (self.target.has_fma or self.has_nibbles)
        spare += 2 * any(x.inputs for x in self.stage.operands)  # for the codes, and a mask or a scale
        # A short block's sum is held beside the total. During a long one the total can wait in memory.
        block = prod(self.extents[axis.name] for axis in self.stage.block_axes)
        is_short = (block < _LONG_BLOCK and not self.in_halves) or self.has_nibbles
        each = 2 if self.stage.term is not None and is_short else 1
        if self.multiplies_apart and self.has_nibbles:
            # The whole block is unrolled, so each vector's codes and scales are live.
            return each, 2, spare - 1
        return each, 0, spare

    def dot(self, vector: Var | None) -> dict[str, int]:
        """Returns the steps that the target's dot product takes at once, if it has one for this stage."""
        if (
            vector not in self.kept
            or not self.stage.is_contraction
            or not word_sizes(self.kernel, self.stage)
        ):
            return {}
        (a, b), axis = self.stage.operands, self.stage.reduced[-1]
        size = self.target.dot_size(a.dtype, b.dtype, self.has_nibbles or self.in_halves)
        is_shared = all(axis in axes_of(x) for x in self.stage.operands) and self.extents[axis.name] >= size
        is_elementwise = all(vector in self.axes(x) for x in self.stage.operands)  # as a depthwise filter is
        return {axis.name: size} if size > 1 and is_shared and not is_elementwise else {}

    def packable(self) -> Iterator[int]:
        """Yields the operands that packing could speed up. A temporary already lies as it is read."""
        return (k for k in packable(self.stage) if not self.is_temporary(self.stage.operands[k]))

    def axes(self, operand: Node) -> set[Var]:
        """Returns the axes along which an operand varies, which for a temporary include the shared ones."""
        return {*axes_of(operand), *(self.kernel.shared if self.is_temporary(operand) else ())}

    def weights(self) -> list[Node]:
        return [x for x in self.stage.operands if is_packed_at_load(self.kernel, self.stage, x)]

    def is_temporary(self, node: Node) -> bool:
        return node.op is Op.LOAD and self.kernel.buffer(node.attrs["buffer"]).role is Role.TEMPORARY


def picking_tile(stage: Stage, kept: Sequence[Var]) -> dict[str, int]:
    """Returns a tile in which each copy knows its option, and shares what the options have in common."""
    picks = [node for node in stage.nodes if node.op is Op.PICK and not stage.is_ordered]
    tile = {x.name: len(p.inputs) for p in picks for x in kept if variables(p.attrs["index"]) == {x}}
    return tile if prod(tile.values()) <= LARGEST_MIX**2 else {}
