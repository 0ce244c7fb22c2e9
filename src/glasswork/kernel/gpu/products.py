"""Chooses the default tactic of a contraction that reuses both operands, such as a matrix product.

The group stages a chunk of each operand in shared memory, and each thread holds a tile of results in its
registers. Large tiles read least, but leave units idle when the product is small, and so the sizes are those
that a small model of a unit finds fastest. Where the results are too few, the reduction is cut as well.

Attention is the same, with the products and the softmax between them sharing a block of rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from glasswork.ir.index import Var
from glasswork.ir.target import Target
from glasswork.kernel.estimates import (
    typical,
    typical_points,
    typical_stride,
)
from glasswork.kernel.footprint import ALIGNMENT
from glasswork.kernel.gpu.product_model import ProductModel, Sides
from glasswork.kernel.gpu.streams import spread, whole_tiles
from glasswork.kernel.kernel import Kernel, Stage, axes_of, is_plain_load
from glasswork.kernel.tactic import StageTactic, Tactic

_LEAST_REUSE = 8  # results for each element of an operand. With fewer, staging costs what it saves.
_BLOCKS_OF_ROWS = (8, 16, 32, 64)


def product_tactic(kernel: Kernel, target: Target) -> Tactic | None:
    """Returns a staging tactic, or None unless the kernel's contractions repay staging."""
    if len(kernel.stages) > 1:
        return _fused_tactic(kernel, target)
    return next((tactic for _, tactic in ranked_tactics(kernel, target)), None)


def ranked_tactics(kernel: Kernel, target: Target) -> Iterator[tuple[float, Tactic]]:
    """Yields the cycles and the tactics that stage the operands of a lone contraction, the fastest first."""
    stage, *others = kernel.stages
    if others or (sides := _sides(kernel, stage, (*kernel.shared, *stage.axes))) is None:
        return
    model = ProductModel(kernel, stage, target)
    options = [(cycles, how, cut) for how in model.candidates(sides) for cycles, cut in model.with_cuts(how)]
    for cycles, how, cut in sorted(options, key=lambda option: option[0]):
        if model.workspace(how) <= model.gpu.shared_bytes:
            yield cycles, Tactic((how,), whole_tiles(kernel.shared, [how]) | cut)


def _sides(kernel: Kernel, stage: Stage, may_be_vector: Sequence[Var]) -> Sides | None:
    if not stage.is_contraction or not stage.reduced or not all(map(is_plain_load, stage.operands)):
        return None
    kept = sorted((*kernel.shared, *stage.axes), key=lambda axis: typical_stride(stage.index, axis))
    left, right = map(axes_of, stage.operands)
    sides = [[axis for axis in kept if axis in only] for only in (left - right, right - left)]
    vector = next((x for x in kept if x in may_be_vector and (x in left) != (x in right)), None)
    if vector is None or min(map(typical_points, sides)) < _LEAST_REUSE:
        return None
    columns, rows = sides if vector in left else sides[::-1]
    return Sides(sorted(columns, key=lambda axis: axis != vector), rows)


def _fused_tactic(kernel: Kernel, target: Target) -> Tactic | None:
    """Returns a tactic for stages that all work on rows, which are the points of one shared axis."""
    products = {stage: _sides(kernel, stage, stage.axes) for stage in kernel.stages if stage.is_contraction}
    rows = next((x for sides in products.values() if sides for x in sides.rows if x in kernel.shared), None)
    is_fit = all(sides and rows in sides.rows for sides in products.values())
    if rows is None or not is_fit or any(stage.is_ordered for stage in kernel.stages):
        return None
    narrowed = {
        stage: Sides([axis for axis in sides.columns if axis in stage.axes], [rows])
        for stage, sides in products.items()
        if sides
    }
    models = {stage: ProductModel(kernel, stage, target) for stage in narrowed}
    shapes = {
        stage: list(filter(models[stage].leaves_room, models[stage].candidates(sides)))
        for stage, sides in narrowed.items()
    }
    options = []
    for count in _BLOCKS_OF_ROWS:
        fitting = {stage: [x for x in hows if x.width(rows.name) == count] for stage, hows in shapes.items()}
        if all(fitting.values()):
            best = {stage: models[stage].best_for_rows(hows, count) for stage, hows in fitting.items()}
            options.append((sum(cycles for cycles, _ in best.values()), count, best))
    if not options:
        return None
    _, count, best = min(options, key=lambda option: option[0])
    size = max(prod(how.threads.values()) for _, how in best.values())
    stages = (best[x][1] if x in best else _on_rows(x, rows, count, size) for x in kernel.stages)
    return Tactic(tuple(stages), {rows.name: count})


def _on_rows(stage: Stage, rows: Var, count: int, size: int) -> StageTactic:
    """Returns the tactic of a stage between products, which shares the threads among all the rows."""
    across = min(count, size)
    inner = [*reversed(stage.axes), *reversed(stage.reduced)]
    if not inner:
        return StageTactic(threads={rows.name: across})
    lanes = ALIGNMENT // max(4, *(x.dtype.itemsize for x in (stage.value, *stage.loads)))
    lanes = lanes if inner[0].extent % lanes == 0 else 1
    along = spread({inner[0].name: -(-typical(inner[0].extent) // lanes)}, size // across)
    return StageTactic(inner[0].name, lanes, threads={rows.name: across} | along)
