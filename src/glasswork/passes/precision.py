"""Chooses the arithmetic of each float32 product with weights: float32, int16 or int8.

Anything but float32 is lossy, so it is never the compiler's own choice. An int8 layer has a second choice,
the type of its sums. That changes its codes too, so a tactics file keeps the error the same on every target.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from math import inf

from glasswork.ir.choices import Choices, Json, Space, StaleChoiceError, one_of
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node
from glasswork.ir.pattern import Contract, wildcards
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.passes import rounding
from glasswork.passes.algorithms import best_time_share
from glasswork.passes.codes import quantised
from glasswork.passes.rounding import TERMS_PER_SHORT_SUM, FloatProduct
from glasswork.passes.storage import WEIGHTS, learned_nodes

PRECISION, SUMS = "precision", "sums"
LOSSY_CHOICES = (WEIGHTS, PRECISION, SUMS)  # They set the error, so tuning for speed alone never changes one.
FLOAT32, INT32, INT16, INT8 = "float32", "int32", "int16", "int8"

_LOSSY = "Integer arithmetic rounds the operands, so the compiler never picks it by itself."
_SPACE = one_of((FLOAT32, INT16, INT8), FLOAT32, [FLOAT32], _LOSSY)
_SHORT_SUMS = one_of(
    (INT16, INT32), INT16, [INT16], "This target multiplies bytes at full speed only into sums of 16 bits."
)
_LONG_SUMS = one_of(
    (INT16, INT32), INT32, [INT32], "Sums of 16 bits need coarser codes, and are no faster on this target."
)
_NO_SHORT_SUMS = (
    f"Sums of 16 bits need float weights, and one summed axis in blocks of up to {TERMS_PER_SHORT_SUM} terms."
)
_MOST_TERMS = 100_000  # Neither kind of sum can overflow with so few.
# Rounding an activation, and scaling a sum, cost about as much as so many multiply-adds in float32.
_ROUNDING_COST, _SCALING_COST = 24, 4
_SHORT_SUM_GAIN = 3  # An instruction makes four products, but each block has to be widened and scaled.

a, b = wildcards("a b")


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
        result = rounding.in_int16(layer) if chosen == INT16 else _in_int8(layer, name, target, choices)
        made.add(result)
        return result

    return rewrite(graph, [round_operands], choices)


def _in_int8(layer: FloatProduct, name: str, target: Target, choices: Choices) -> Node:
    if (block := layer.short_block) is None:
        choices.rule_out(name, SUMS, INT32, _NO_SHORT_SUMS)
    elif choices.choose(name, SUMS, _SHORT_SUMS if target.favours_small_bytes else _LONG_SUMS) == INT16:
        return rounding.in_int8_with_short_sums(layer, block, target)
    return rounding.in_int8(layer)


def _layer(node: Node, learned: Container[Node]) -> FloatProduct | str:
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
    layer, summed = FloatProduct(x, w, left, right, result), set(left) - set(result)
    if not summed or summed != set(right) - set(result):
        return "Its operands are not summed along the same axes."
    if layer.terms > _MOST_TERMS:
        return f"A sum of {layer.terms:,} terms could overflow in integers."
    # An image's scale leaves room for the sum over one window, and not for one over many.
    if not set(layer.slid).isdisjoint(layer.axes(left)):
        return "It sums over many windows, which could overflow in integers."
    return layer


def _space(node: Node, layer: FloatProduct, target: Target, is_forced: bool) -> Space[str]:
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


def _time_ratio(node: Node, layer: FloatProduct, name: str, target: Target) -> float:
    """Estimates the time against float32. No size that varies has a say, so all plans of a model agree."""
    pairs = [(DType.i16, DType.i16)] if name == INT16 else [(DType.u8, DType.i8), (DType.i8, DType.i8)]
    gain, channels = max(target.dot_size(*pair) for pair in pairs), layer.terms // layer.taps
    work = layer.terms * layer.columns
    padded = work * (-(-channels // gain) * gain) / channels
    if name == INT8 and target.favours_small_bytes and layer.short_block:
        gain = _SHORT_SUM_GAIN
    overhead = channels * _ROUNDING_COST + layer.columns * _SCALING_COST
    return (padded / gain + overhead) / (work * best_time_share(node, target)) if work else inf
