"""Chooses how each convolution is computed: directly, or by Winograd's algorithm with some size of tile.

A larger tile saves more multiplications, but has larger weights to read and more left over at the edges. The
default is the least by a count of cycles on one core.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import hypot, inf, prod

from glasswork.ir.choices import Choices, Space, one_of
from glasswork.ir.graph import Graph
from glasswork.ir.index import Dim, evaluate, variables
from glasswork.ir.node import Node
from glasswork.ir.pattern import Contract, wildcards
from glasswork.ir.reasons import Reason
from glasswork.ir.rewrite import rewrite, rule
from glasswork.ir.target import Target
from glasswork.ir.text import hash_nodes
from glasswork.ir.types import split_spec
from glasswork.kernel.estimates import (
    BYTES_PER_CYCLE,
    ESTIMATED,
    FMAS_PER_CYCLE,
    estimates_text,
    least,
    typical,
)
from glasswork.kernel.forms import SMALLEST_SHARED_WEIGHT
from glasswork.passes.codes import quantised
from glasswork.passes.winograd import TAPS, TILES, obstacle, slides, winograd
from glasswork.schedule.decoding import decoded_nodes
from glasswork.schedule.fusion import static_nodes
from glasswork.support.wording import listing

ALGORITHM, DIRECT, WINOGRAD = "algorithm", "direct", "winograd"

_TILES = {f"{WINOGRAD}{tile}": tile for tile in TILES}
_NAMES = (DIRECT, *_TILES)
_TRANSFORM_CYCLES = 10  # for a vector to be mixed, stored, and read again from a cache further out
_STEP_CYCLES = 10_000  # to share out one more step, and to wait for its last task
_TYPICAL_IMAGE, _SMALLEST_TYPICAL_SIDE = 256, 8  # in pixels: a model's input, and its last feature map

x, w = wildcards("x w")


def choose_algorithms(graph: Graph, target: Target, choices: Choices) -> Graph:
    static = static_nodes(graph)
    decoded = decoded_nodes(graph.nodes, static)
    fallbacks: set[Node] = set()  # the direct convolutions that stand behind those by Winograd

    @rule(Contract(x, w), required=True)
    def convolve_by_winograd(node: Node, w: Node, name: str) -> Node | None:
        if node in static or node in fallbacks:
            return None
        if objection := _objection(node, w in static):
            choices.rule_out(name, ALGORITHM, DIRECT, objection)
            return None
        narrowing = least(w.type.nbytes) / decoded[w] if w in decoded else 1
        ranked, reason = _ranked(node, target, narrowing)
        space = _sharing_weights(
            replace(one_of(_NAMES, ranked[0], _NAMES, reason), offered=lambda: ranked), w
        )
        chosen = choices.unless_disabled(WINOGRAD, name, ALGORITHM, space, DIRECT)
        if chosen == DIRECT:
            return None
        guarded = winograd(node, _TILES[chosen])
        fallbacks.add(guarded.inputs[2])
        return guarded

    return rewrite(graph, [convolve_by_winograd], choices)


def _objection(node: Node, has_known_filter: bool) -> Reason | None:
    """Returns why a contraction can only be direct, or None if it has a choice."""
    if not slides(node):
        return lambda: obstacle(node)
    if not has_known_filter:
        return "Its filter is not known at load, when Winograd's algorithm would transform it."
    if not _mixes_channels(node):
        return "It does not mix channels, so nothing would share the cost of Winograd's transforms."
    return None


def _ranked(node: Node, target: Target, narrowing: float) -> tuple[Sequence[str], Reason]:
    """Returns the algorithms with the default first, and the reason."""
    if target.gpu:
        return _NAMES, "On a GPU the transforms go through global memory, which costs about what they save."
    if quantised(node.inputs[1]):
        return _NAMES, (
            "Its filter is quantised. The other values would transform it and multiply it as floats. This "
            "one leaves the codes as they are, and a product of integers may still use winograd_on_codes."
        )
    cycles = {name: _cycles(node, _TILES.get(name), target, narrowing) for name in _NAMES}
    ranked = sorted(cycles, key=cycles.__getitem__)

    def reason() -> str:
        text = f"Times {ESTIMATED}: {estimates_text((x, cycles[x]) for x in ranked if cycles[x] < inf)}."
        if wasteful := [x for x in ranked if cycles[x] == inf]:
            text += f" With {listing(wasteful)} the narrow weights would be widened, and outgrow L2."
        return text

    return ranked, reason


def _sharing_weights(space: Space[str], weights: Node) -> Space[str]:
    """Makes a model keep to one algorithm at all sizes, since each has its own form of the weights."""
    if least(weights.type.nbytes) < SMALLEST_SHARED_WEIGHT:
        return space
    name = f"{ALGORITHM} of {hash_nodes([weights])}"
    return replace(
        space,
        forms=lambda algorithm: frozenset({(name, algorithm)}),
        suiting=lambda held: min(algorithm for weight, algorithm in held if weight == name),
    )


def best_time_share(node: Node, target: Target) -> float:
    """Returns the time of a contraction's best algorithm, as a part of the direct one's."""
    if target.gpu or not slides(node) or not _mixes_channels(node):
        return 1
    return min(_cycles(node, _TILES.get(name), target, 1) for name in _NAMES) / _cycles(node, None, target, 1)


def _mixes_channels(node: Node) -> bool:
    """Tells whether it mixes channels, without which nothing shares the cost of the transforms."""
    left, right, result = map(set, split_spec(node.attrs["spec"]))
    return bool(right - left and right - result - {slide.tap for slide in slides(node)})


def _cycles(node: Node, tile: int | None, target: Target, narrowing: float) -> float:
    """Estimates the cycles. The filter is `narrowing` times smaller in memory than when multiplied."""
    (x, w), along = node.inputs, slides(node)
    left, right, result = split_spec(node.attrs["spec"])
    extents = dict(zip(left + right, x.shape + w.shape, strict=True))
    places, taps = ({getattr(slide, part) for slide in along} for part in ("place", "tap"))

    def count(letters: set[str]) -> int:  # A symbol that is not a length or a width may be a batch of one.
        return prod(least(extents[letter]) for letter in letters)

    lanes = target.vector_bytes // node.dtype.itemsize
    inputs, outputs = count(set(right) - set(result) - taps), count(set(right) - set(left))
    groups, others = count(set(left) & set(right) & set(result)), count(set(result) - set(right) - places)
    points: int = (TAPS if tile is None else tile + TAPS - 1) ** len(along)
    size_of = typical if len(along) == 1 else _typical_side
    rows = groups * others * points * prod(-(-size_of(extents[c]) // (tile or 1)) for c in places)
    multiplying = rows * inputs * -(-outputs // lanes) / FMAS_PER_CYCLE
    nbytes = groups * points * inputs * outputs * node.dtype.itemsize
    # Multiplying and reading overlap, but not fully.
    if tile is None:
        return hypot(multiplying, nbytes / narrowing / BYTES_PER_CYCLE)
    if narrowing > 1 and nbytes > target.l2_bytes:
        return inf  # It would undo the saving in memory that 16-bit weights were chosen for.
    transforms = rows * (-(-inputs // lanes) - (-outputs // lanes)) * _TRANSFORM_CYCLES
    return hypot(multiplying, nbytes / BYTES_PER_CYCLE) + transforms + 2 * _STEP_CYCLES


def _typical_side(extent: Dim) -> int:
    """Returns a likely height or width. After many strides it is small, so reading the filter counts."""
    sizes = {var.name: int(min(max(var.low, _TYPICAL_IMAGE), var.high)) for var in variables(extent)}
    return min(typical(extent), max(evaluate(extent, sizes), _SMALLEST_TYPICAL_SIDE))
