"""Computes on the codes of quantised values, wherever a model dequantises them first.

    quantise(conv(dequantise(x), dequantise(w)) + b)   ->   cast(round(conv(x, w) * m + c) + zero)

Integer sums are exact, so these rules round less often than the model as it is written. A result that lies
half way between two codes may go to the other one.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from math import prod

from glasswork.graph.movement import narrow, replaced
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import BYTES, CODES, DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import bounds, product
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.ir.pattern import Cast, Constant, Contract, Div, Reduce, Round, any_of, wildcards
from glasswork.ir.ranges import value_range
from glasswork.ir.reasons import Reason
from glasswork.ir.rewrite import Rule, rewrite, rule
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.kernel.estimates import typical
from glasswork.passes import integer_products, winograd
from glasswork.passes.codes import compact, quantised, restored, run_lengths
from glasswork.passes.rules import fold_constants
from glasswork.schedule.fusion import Static

SWITCHES = (
    "multiply_codes",
    "decode_weights",
    "gather_codes",
    "pool_codes",
    "keep_codes",
    "range_by_rows",
    "fold_output_scale",
    "share_flipped_codes",
    "winograd_on_codes",
)
_LONGEST_EPILOGUE = 8  # operations that a scale is moved through
_FEW_ELEMENTS = 4096  # One thread finds their range sooner than a second one starts.
_WINOGRAD_CHANNELS = 32  # With fewer, the transforms cost what the products save.
_WINOGRAD_SIDE = 6  # A smaller image has too few tiles to repay reading larger weights.
_WINOGRAD_WEIGHTS = 1 << 20  # Transformed weights take 3.6 times the bytes, so large layers keep their codes.

x, y, axes = wildcards("x y axes")


def compute_on_codes(graph: Graph, target: Target, choices: Choices) -> Graph:
    """Multiplies, pools and gathers quantised values as integers, and folds their scales together."""
    if not any(node.dtype in CODES for node in graph.nodes):
        return graph
    static = Static()
    graph = rewrite(graph, [pool_codes, keep_codes, _ranges(graph), *_products(static, target)], choices)
    graph = rewrite(graph, [_flips(graph)], choices)
    graph = rewrite(graph, [_fewer_products(static, target, choices)], choices)
    return rewrite(graph, [_output_scales(static), fold_constants], choices)


def _products(static: Container[Node], target: Target) -> list[Rule]:
    decoded: set[Node] = set()

    @rule(Contract(x, y))
    def multiply_codes(node: Node) -> Node | None:
        return None if node in static else integer_products.multiply_codes(node, static, target)

    @rule(Contract(x, y))
    def decode_weights(node: Node) -> Node | None:
        result = None if node in decoded else integer_products.decode_in_place(node, static)
        decoded.update([] if result is None else [result])
        return result

    @rule(any_of({Op.GATHER}))
    def gather_codes(node: Node) -> Node | None:
        """Decodes only the rows that are wanted, so that a table stays as small as its codes."""
        (table, *indices), axis = node.inputs, node.attrs["axis"]
        found = quantised(table) if table in static and len(indices) == 1 else None
        if found is None:
            return None

        def picked(values: Node) -> Node:
            runs = [1] * table.rank if values is found.codes else run_lengths(values, table.shape)
            return restored(
                node.with_inputs([compact(values, replaced(runs, axis, 1)), *indices]), node.shape
            )

        return found.moved(picked).decoded(node.dtype)

    return [multiply_codes, decode_weights, gather_codes]


def _fewer_products(static: Container[Node], target: Target, choices: Choices) -> Rule:
    @rule(Contract(x, y))
    def winograd_on_codes(node: Node, y: Node, name: str) -> Node | None:
        """Winograd's algorithm gives the same integers from 16 products in place of 36, for each 2x2 tile.
        Its transforms need 16 bits, to which this target has to widen the codes anyway.
        """
        along = winograd.slides(node, [DType.i16])
        if len(along) != 2 or y not in static or target.dot_size(DType.u8, DType.i8) != 2:
            return None
        objection = _against_winograd(node, [slide.place for slide in along])
        if (result := None if objection else winograd.winograd_on_codes(node)) is None:
            choices.rule_out(name, "winograd_on_codes", False, objection or "Its sums could overflow.")
        return result

    return winograd_on_codes


def _against_winograd(node: Node, places: Sequence[str]) -> Reason | None:
    """Returns why Winograd's algorithm would not pay for a convolution of codes, or None if it would."""
    (left, right, result), weights = split_spec(node.attrs["spec"]), node.inputs[1]
    extents = dict(zip(right + result, weights.shape + node.shape, strict=True))
    inputs = prod(typical(extents[c]) for c in right if c not in result) // winograd.TAPS**2
    outputs = prod(typical(extents[c]) for c in right if c not in left)
    if min(inputs, outputs) < _WINOGRAD_CHANNELS:
        return lambda: (
            f"It takes {inputs} channels to {outputs}. With fewer than {_WINOGRAD_CHANNELS} on either side, "
            "Winograd's transforms cost what its products save."
        )
    if (size := typical(weights.size)) > _WINOGRAD_WEIGHTS:
        return lambda: (
            f"It has {size:,} weights, which Winograd's transform would make 3.6 times as large in bytes. "
            f"That pays up to {_WINOGRAD_WEIGHTS:,}."
        )
    if (side := min(typical(extents[place]) for place in places)) < _WINOGRAD_SIDE:
        return lambda: f"With a side of {side}, its image has too few tiles to repay reading larger weights."
    return None


@rule(Reduce(x, axes=axes))
def pool_codes(node: Node, x: Node, axes: tuple[int, ...]) -> Node | None:
    """Pools the codes, since a positive scale changes no order and any scale can wait for a sum."""
    kind, is_padded = node.attrs["kind"], _is_padded_for_maximum(node)
    found = quantised(x.inputs[0].inputs[0] if is_padded else x) if node.dtype.is_float else None
    if found is None or found.zero.rank or found.scale is None or found.scale.rank:
        return None
    fewest, most = bounds(product(x.shape[axis] for axis in axes))
    if kind is Op.ADD and most * found.largest_step <= DType.i32.highest:
        steps = found._replace(scale=None).decoded(DType.i32)
        return ops.cast(node.with_inputs([steps]), node.dtype) * found.scale
    if kind is not Op.MAX or not _is_positive(found.scale) or fewest < 1:
        return None
    codes = found.codes
    if is_padded:
        codes = x.with_inputs([x.inputs[0].with_inputs([codes, ops.identity(Op.MAX, codes.dtype)])])
    return found._replace(codes=node.with_inputs([codes])).decoded(node.dtype)


def _is_padded_for_maximum(reduce: Node) -> bool:
    """Tells whether it is a pool whose padding never fills a window, and so never wins."""
    (window,) = reduce.inputs
    if (
        reduce.attrs["kind"] is not Op.MAX
        or window.op is not Op.WINDOW
        or (pad := window.inputs[0]).op is not Op.PAD
    ):
        return False
    sizes = dict(zip(window.attrs["axes"], window.attrs["sizes"], strict=True))
    is_narrow = all(
        bounds(sizes.get(k, 1) - n)[0] > 0 for k, pair in enumerate(pad.attrs["widths"]) for n in pair
    )
    is_whole = reduce.attrs["axes"] == tuple(range(pad.rank, window.rank)) and set(
        window.attrs["dilations"]
    ) == {1}
    return is_narrow and is_whole and pad.inputs[1] is ops.identity(Op.MAX, pad.dtype)


def _is_positive(scale: Node) -> bool:
    """Tells whether it is a constant above zero, and far from underflow and overflow."""
    return scale.op is Op.CONSTANT and not scale.rank and 1e-30 < scale.array.item() < 1e30


@rule(Cast(x))
def keep_codes(node: Node, x: Node) -> Node | None:
    """Quantising what was just dequantised, by the same scale and zero, gives the same codes."""
    rounded, zero = x.inputs if x.op is Op.ADD else (x, constant(0))
    if node.dtype not in BYTES or rounded.op is not Op.ROUND or rounded.inputs[0].op is not Op.DIV:
        return None
    value, scale = rounded.inputs[0].inputs
    found = quantised(value) if _is_positive(scale) and zero.op is Op.CONSTANT else None
    if found is None or found.scale is not scale or found.codes.dtype is not node.dtype:
        return None
    return found.codes if len({*value_range(found.zero), *value_range(zero)}) == 1 else None


def _ranges(graph: Graph) -> Rule:
    wanted = {
        (node.inputs[0].type, node.attrs["kind"])
        for node in graph.nodes
        if node.op is Op.REDUCE and not node.rank
    }

    @rule(Reduce(x))
    def range_by_rows(node: Node, x: Node) -> Node | None:
        """Finds the least and the greatest element in one pass, with the rows shared among threads."""
        kind = node.attrs["kind"]
        if node.rank or kind not in (Op.MIN, Op.MAX) or not {(x.type, Op.MIN), (x.type, Op.MAX)} <= wanted:
            return None
        has_rows = x.rank > 1 and x.shape[-1] != 1
        if x.dtype is not DType.f32 or not has_rows or prod(map(typical, x.shape)) <= _FEW_ELEMENTS:
            return None
        signed = ops.mix(ops.reshape(x, (*x.shape, 1)), x.rank, [[1], [-1]], "signs")
        by_row = narrow(ops.reduce(signed, Op.MAX, [x.rank - 1]), x.rank - 1, int(kind is Op.MIN), 1)
        extreme = ops.reduce(by_row, Op.MAX, range(x.rank))
        return -extreme if kind is Op.MIN else extreme

    return range_by_rows


def _output_scales(static: Container[Node]) -> Rule:
    def divided(node: Node, scale: Node, depth: int = 0) -> Node | None:
        """Returns `node / scale` with the division made at load, if it is a sum of scaled integers."""
        if node in static or (node.op is Op.EXPAND and node.inputs[0] in static):
            return node.with_inputs([node.inputs[0] / scale]) if node.op is Op.EXPAND else node / scale
        if depth > _LONGEST_EPILOGUE:
            return None
        if node.op is Op.MUL and node.inputs[0].op is Op.CAST and node.inputs[0].inputs[0].dtype.is_integer:
            factor = divided(node.inputs[1], scale, _LONGEST_EPILOGUE + 1)
            return None if factor is None else node.inputs[0] * factor
        if node.op not in (Op.ADD, Op.MAX, Op.MIN, Op.PERMUTE, Op.RESHAPE):
            return None
        parts = [part for x in node.inputs if (part := divided(x, scale, depth + 1)) is not None]
        if len(parts) < len(node.inputs):
            return None
        product = next((part for part in parts if part.op is Op.MUL and part not in static), None)
        if node.op is Op.ADD and product is not None:
            return ops.fma(product.inputs[0], product.inputs[1], parts[parts[0] is product])
        return node.with_inputs(parts)

    @rule(Round(Div(x, Constant().named("y"))))
    def fold_output_scale(node: Node, x: Node, y: Node) -> Node | None:
        """Requantises by one multiplication, instead of one to floats and a division back."""
        steps = divided(x, y) if _is_positive(y) and x.dtype is DType.f32 and x not in static else None
        return None if steps is None else node.with_inputs([steps])

    return fold_output_scale


def _flips(graph: Graph) -> Rule:
    others = (node for node in graph.nodes if node.op is Op.CAST and node.inputs[0].dtype in BYTES)
    present = set(graph.nodes)
    names = {graph.names[node] for node in others if integer_products.flipped(node.inputs[0]) in present}

    @rule(Cast(x))
    def share_flipped_codes(node: Node, x: Node, name: str) -> Node | None:
        """Makes all readers use the codes whose sign was flipped for a product, so they are stored once."""
        if name not in names or node.dtype is not DType.i32:
            return None
        names.remove(name)
        return ops.cast(integer_products.flipped(x), DType.i32) - (128 if x.dtype.is_signed else -128)

    return share_flipped_codes
