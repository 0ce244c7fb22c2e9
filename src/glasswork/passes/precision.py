"""Chooses the arithmetic of each float32 product with weights: float32, int16 or int8.

    contract(x, w)   ->   cast(contract(round(x / s), round(w / t)), f32) * t * s

Weights are rounded at load, with a scale for each column. Activations are rounded as they come, so nothing is
calibrated: a row has its own scale, or in int8 one for each 128 terms, and under a convolution's windows an
image has one. Anything but float32 is lossy, so it is never the compiler's own choice.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

from glasswork.graph.quantisation import (
    block_size,
    from_blocks,
    in_blocks,
    largest_magnitude,
    scale_by_norm,
    to_steps,
)
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.choices import Choices, Json, Space, StaleChoiceError, one_of
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import grain
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.ir.pattern import Contract, wildcards
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.passes.algorithms import best_time_share
from glasswork.passes.codes import laid, quantised, restored, run_lengths
from glasswork.passes.storage import learned_nodes

PRECISION = "precision"
FLOAT32, INT16, INT8 = "float32", "int16", "int8"

_LOSSY = "Integer arithmetic rounds the operands, so the compiler never picks it by itself."
_SPACE = one_of((FLOAT32, INT16, INT8), FLOAT32, [FLOAT32], _LOSSY)
_TERMS_PER_SCALE = 128
_MOST_TERMS = 100_000  # Neither kind of sum can overflow with so few.
# Rounding an activation, and scaling a sum, cost about as much as so many multiply-adds in float32.
_ROUNDING_COST, _SCALING_COST = 24, 4

a, b = wildcards("a b")


class _Layer(NamedTuple):
    """Holds a contraction of activations `x` with weights `w`, and the letters of both and the result."""

    x: Node
    w: Node
    left: str
    right: str
    result: str

    def axes(self, letters: str) -> list[int]:
        """Returns the summed axes of one operand."""
        return [k for k, letter in enumerate(letters) if letter not in self.result]

    @property
    def terms(self) -> int:
        return prod(grain(self.w.shape[k]) for k in self.axes(self.right))

    @property
    def taps(self) -> int:
        return prod(map(grain, self.x.attrs["sizes"])) if self.x.op is Op.WINDOW else 1

    @property
    def slid(self) -> list[int]:
        """Returns the axes along which a window of several taps slides."""
        return list(self.x.attrs["axes"]) if self.taps > 1 else []

    @property
    def columns(self) -> int:
        return prod(
            grain(n) for n, letter in zip(self.w.shape, self.right, strict=True) if letter not in self.left
        )


def choose_precision(graph: Graph, target: Target, choices: Choices) -> Graph:
    """Rounds the operands of products to integers, in the layers that ask for it."""
    learned, made = learned_nodes(graph), set[Node]()

    @rule(Contract(a, b), required=True)
    def round_operands(node: Node, name: str) -> Node | None:
        if node in made:
            return None
        if isinstance(layer := _layer(node, learned), str):
            choices.rule_out(name, PRECISION, None, layer)
            return None
        is_forced = PRECISION in choices.forced.get(name, {})
        chosen = choices.choose(name, PRECISION, _space(node, layer, target, is_forced))
        if chosen == FLOAT32:
            return None
        made.add(
            result := _in_int8_blocks(layer)
            if chosen == INT8 and layer.taps == 1
            else _in_integers(layer, chosen)
        )
        return result

    return rewrite(graph, [round_operands], choices)


def _layer(node: Node, learned: Container[Node]) -> _Layer | str:
    """Returns the product as a layer, or else why it cannot be computed in integers."""
    *spellings, result = split_spec(node.attrs["spec"])
    (x, left), (w, right) = sorted(
        zip(node.inputs, spellings, strict=True), key=lambda pair: pair[0] in learned
    )
    if node.dtype is not DType.f32:
        return "It is not a float32 product, and keeps the arithmetic that the model gives it."
    if x in learned or w not in learned or 0 in x.shape:
        return "Only a product of activations with weights can be rounded to integers."
    if quantised(x):
        return "The model quantises its activations already."
    layer, summed = _Layer(x, w, left, right, result), set(left) - set(result)
    if not summed or summed != set(right) - set(result):
        return "Its operands are not summed along the same axes."
    if layer.terms > _MOST_TERMS:
        return f"A sum of {layer.terms:,} terms could overflow in integers."
    # An image's scale leaves room for the sum over one window, and not for one over many.
    if not set(layer.slid).isdisjoint(layer.axes(left)):
        return "It sums over many windows, which could overflow in integers."
    return layer


def _space(node: Node, layer: _Layer, target: Target, is_forced: bool) -> Space[str]:
    """Returns the choice. Unless it is forced, it refuses an arithmetic that would not be faster."""

    def is_possible(name: str) -> bool:
        return not (quantised(layer.w) and (name == INT16 or layer.taps > 1))

    def integers() -> list[str]:
        return list(filter(is_possible, (INT16, INT8)))

    def decode(data: Json) -> str:
        name = _SPACE.decode(data)
        if name != FLOAT32 and not is_possible(name):
            raise StaleChoiceError(f"its weights are codes already, which {name} would not keep")
        if name != FLOAT32 and not is_forced and _time_ratio(node, layer, name, target) >= 1:
            raise StaleChoiceError(f"it would be no faster in {name}")
        return name

    def reason() -> str:
        times = ", ".join(f"{x} {_time_ratio(node, layer, x, target):.0%}" for x in integers())
        if not times:
            return "Its filter is quantised already, and rounding it again would not keep its codes."
        return f"{_LOSSY} Estimated time against float32: {times}."

    return replace(_SPACE, decode=decode, reason=reason, offered=integers)


def _time_ratio(node: Node, layer: _Layer, name: str, target: Target) -> float:
    """Estimates the time against float32. No size that varies has a say, so all plans of a model agree."""
    pairs = [(DType.i16, DType.i16)] if name == INT16 else [(DType.u8, DType.i8), (DType.i8, DType.i8)]
    gain, channels = max(target.dot_size(*pair) for pair in pairs), layer.terms // layer.taps
    work = layer.terms * layer.columns
    padded = work * (-(-channels // gain) * gain) / channels
    rounding = channels * _ROUNDING_COST + layer.columns * _SCALING_COST
    return (padded / gain + rounding) / (work * best_time_share(node, target)) if work else inf


def _in_int8_blocks(layer: _Layer) -> Node:
    """Returns it as a product of dequantised operands, which a later pass multiplies as integers."""
    x, w = layer.x, layer.w
    along = max(layer.axes(layer.left), key=lambda k: grain(x.shape[k]))
    if sum(x.shape[k] != 1 for k in layer.axes(layer.left)) > 1:
        return _in_integers(layer, INT8) if not quantised(w) else ops.contract(x, w, _spec(layer))
    block = block_size(grain(x.shape[along]), _TERMS_PER_SCALE)
    if found := quantised(w):
        run = run_lengths(found.scale, w.shape)[layer.right.index(layer.left[along])]
        block = block if run == x.shape[along] else grain(run)
    else:
        codes, scale = _rounded(w, layer.axes(layer.right), [], layer, INT8)
        w = ops.cast(codes, w.dtype) * restore(scale, layer.axes(layer.right), w.shape)
    return ops.contract(from_blocks(*in_blocks(x, along, block, 8), along), w, _spec(layer))


def _in_integers(layer: _Layer, name: str) -> Node:
    """Returns one integer sum for each result. A window and its padding of zeros go round the codes."""
    slid = layer.slid
    views, source = ([layer.x], layer.x.inputs[0]) if slid else ([], layer.x)
    summed = [k for k in layer.axes(layer.left) if k < source.rank]
    if slid and _pads_only(source, summed + slid):
        views, source = [source, *views], source.inputs[0]
    x, x_scale = _rounded(source, summed, slid, layer, name)
    x = ops.cast(x, DType.i32)
    for view in views:
        x = view.with_inputs([x, constant(0, DType.i32)][: len(view.inputs)])
    w, w_scale = _rounded(layer.w, layer.axes(layer.right), [], layer, name)
    y = ops.cast(ops.contract(x, ops.cast(w, DType.i32), _spec(layer)), DType.f32)
    kept = "".join(letter for k, letter in enumerate(layer.left[: source.rank]) if k not in summed + slid)
    for scale, letters in ((w_scale, "".join(c for c in layer.right if c in layer.result)), (x_scale, kept)):
        y *= restored(laid(scale, letters, layer.result), y.shape)
    return y


def _pads_only(x: Node, axes: Sequence[int]) -> bool:
    """Tells whether it adds zeros along these axes alone. Along any other it would need more scales."""
    if x.op is not Op.PAD or x.inputs[1] is not constant(0, x.dtype):
        return False
    return all(k in axes for k, widths in enumerate(x.attrs["widths"]) if widths != (0, 0))


def _rounded(
    x: Node, summed: Sequence[int], slid: Sequence[int], layer: _Layer, name: str
) -> tuple[Node, Node]:
    """Returns codes, and their scale without the axes that are summed or that a window slides along."""
    axes = sorted([*summed, *slid])
    if name == INT8:
        scale = largest_magnitude(x, axes) / DType.i8.highest
    else:
        scale = scale_by_norm(x, summed, slid, layer.terms, layer.taps if slid else 1)
    return to_steps(x, scale, axes, DType.i8 if name == INT8 else DType.i16), scale


def _spec(layer: _Layer) -> str:
    return f"{layer.left},{layer.right}->{layer.result}"
