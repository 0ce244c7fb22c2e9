"""Computes a convolution with windows of 3 in fewer multiplications, by Winograd's algorithm.

    contract(window(x, 3), w)   ->   mix(contract(mix(window(x, tile + 2, stride tile)), mix(w)))

A tile of outputs along an axis is a product of two polynomials, and so is known from its values at
`tile + 2` points. The mixes evaluate and interpolate, and the contraction between them does `tile + 2`
multiplications where the direct algorithm does `3 * tile`. Over two axes the saving is squared.

Each output's rounding error is relative to the whole tile's inputs, and a NaN spreads over the tile. So a
layer in which some tile outweighs one of its own windows by far is computed again, by the direct algorithm.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from fractions import Fraction
from functools import cache
from itertools import pairwise
from math import prod
from typing import NamedTuple, TypeAlias

from glasswork.graph.movement import narrow
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, bounds, ceil_div, product
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.ir.ranges import value_range
from glasswork.ir.types import split_spec
from glasswork.support.wording import listing, shape_text

TAPS = 3
_MOST_AXES = 2  # Along a third, a tile would no longer fit the registers.
# By tile; infinity is one more. For 4, these give half the error of the usual 1 and 2, at the same cost.
_POINTS = {2: ("0", "1", "-1"), 3: ("0", "1", "-1", "1/2"), 4: ("0", "5/8", "-5/8", "3/2", "-3/2")}
TILES = tuple(_POINTS)
# A tile's sum of squares may be this many times a window's. That window's error is then still under 1e-4.
_MOST_CONTRAST = 2.0**14
# A window of zeros has no scale of its own, and counts as having this sum of squares.
_BLANK_ENERGY = 2.0**12

Matrix: TypeAlias = "list[list[Fraction]]"


class Slide(NamedTuple):
    """Describes an axis along which a window of 3 moves by one: its number there, and its two letters."""

    number: int
    place: str
    tap: str


def slides(contraction: Node, dtypes: Container[DType] = (DType.f32, DType.f64)) -> list[Slide]:
    """Returns the axes along which the algorithm applies. The first operand has to be the window."""
    x, _ = contraction.inputs
    if x.op is not Op.WINDOW or x.dtype not in dtypes or 0 in x.shape:
        return []
    left, right, result = split_spec(contraction.attrs["spec"])
    found = []
    for k, axis in enumerate(x.attrs["axes"]):
        form = [x.attrs[part][k] for part in ("sizes", "strides", "dilations")]
        place, tap = left[axis], left[x.inputs[0].rank + k]
        if form == [TAPS, 1, 1] and place in set(result) - set(right) and tap in set(right) - set(result):
            found.append(Slide(k, place, tap))
    return found[-_MOST_AXES:]


def obstacle(contraction: Node) -> str:
    """Says why a contraction has no `slides`."""
    x, _ = contraction.inputs
    if x.op is not Op.WINDOW:
        return "Winograd's algorithm is for convolutions, and this product has no window."
    if x.dtype not in (DType.f32, DType.f64):
        return f"It is computed in {x.dtype.value}, and Winograd's algorithm needs float32 or float64."
    sizes, strides, dilations = (x.attrs[part] for part in ("sizes", "strides", "dilations"))
    facts = [f"a window of {shape_text(sizes)}"] * any(n != TAPS for n in sizes)
    facts += [f"stride {n}" for n in dict.fromkeys(strides) if n != 1]
    facts += [f"dilation {n}" for n in dict.fromkeys(dilations) if n != 1]
    if not facts:
        return "Its input is empty, or it does not sum over each window by itself as a convolution does."
    return (
        f"It has {listing(facts)}. Winograd's algorithm needs a window of {TAPS} with stride and dilation 1."
    )


def winograd(contraction: Node, tile: int) -> Node:
    """Returns the same result by Winograd's algorithm, for a contraction that has `slides`."""
    (x, weights), along = contraction.inputs, slides(contraction)
    left, _, result = split_spec(contraction.attrs["spec"])
    taps = "".join(slide.tap for slide in along)
    tiles = _tiles(x, along, tile)
    failed = _has_outlier(tiles, [k for k, letter in enumerate(left) if letter not in result + taps], along)
    # With other letters it is another node than the one that is being replaced.
    direct = ops.contract(_over_same_input(x, tiles), weights, contraction.attrs["spec"].swapcase())
    return ops.fallback(_by_points(contraction, tiles, weights, along, matrices(tile)), failed, direct)


def winograd_on_codes(contraction: Node) -> Node | None:
    """Returns the very same integers from tiles of 2, if the codes are small enough for that.

    Doubling the filter's matrix makes it whole, so the sums come out doubled for each axis.
    """
    (x, weights), along = contraction.inputs, slides(contraction, [DType.i16])
    _, right, result = split_spec(contraction.attrs["spec"])
    terms = product(n for n, letter in zip(weights.shape, right, strict=True) if letter not in result)
    a, b = (max(map(abs, value_range(each))) for each in (x, weights))
    fits = max(a * 2 ** len(along), b * TAPS ** len(along)) <= DType.i16.highest
    if not along or not fits or bounds(terms)[1] * a * b * 2 ** len(along) > DType.i32.highest:
        return None
    to_points, filter_to_points, to_outputs = matrices(2)
    doubled = to_points, [[2 * entry for entry in row] for row in filter_to_points], to_outputs
    return _by_points(contraction, _tiles(x, along, 2), ops.cast(weights, DType.i16), along, doubled) >> len(
        along
    )


def _by_points(
    contraction: Node, tiles: Node, weights: Node, along: Sequence[Slide], transforms: Sequence[Matrix]
) -> Node:
    left, right, result = split_spec(contraction.attrs["spec"])
    taps = "".join(slide.tap for slide in along)
    to_points, filter_to_points, to_outputs = transforms
    # With the points outermost, each is a plain matrix product.
    x, left = _to_front(tiles, left, taps)
    weights, right = _to_front(weights, right, taps)
    x = _mixed(x, taps, to_points, "winograd_in")
    weights = _mixed(weights, taps, filter_to_points, "winograd_filter")
    y = ops.contract(x, weights, f"{left},{right}->{taps}{result}", contraction.attrs.get("dtype"))
    return _joined(_mixed(y, taps, to_outputs, "winograd_out"), result, along, contraction.shape)


@cache
def matrices(tile: int) -> tuple[Matrix, Matrix, Matrix]:
    """Returns the transposed Toom-Cook matrices for the input, the filter and the output."""
    points = [Fraction(text) for text in _POINTS[tile]]
    others = [[q for q in points if q != p] for p in points]
    for_input = [[*_polynomial(roots), Fraction(0)] for roots in others] + [_polynomial(points)]
    scales = [prod(p - q for q in roots) for p, roots in zip(points, others, strict=True)] + [Fraction(1)]
    for_filter = [
        [power / scale for power in row] for row, scale in zip(_powers(points, TAPS), scales, strict=True)
    ]
    return for_input, for_filter, [list(column) for column in zip(*_powers(points, tile), strict=True)]


def _polynomial(roots: Iterable[Fraction]) -> list[Fraction]:
    """Returns the coefficients of the polynomial with these roots, from the constant to the leading 1."""
    terms = [Fraction(1)]
    for root in roots:
        terms = [high - root * low for high, low in pairwise([Fraction(0), *terms, Fraction(0)])]
    return terms


def _powers(points: Sequence[Fraction], count: int) -> Matrix:
    """Evaluates a polynomial of `count` terms at each point, and at infinity, where the last term is all."""
    return [[p**k for k in range(count)] for p in points] + [[Fraction(k == count - 1) for k in range(count)]]


def _tiles(window: Node, along: Sequence[Slide], tile: int) -> Node:
    """Returns larger windows in place of the slides', over enough padding to fill the last."""
    (x,), axes = window.inputs, window.attrs["axes"]
    sizes, strides = list(window.attrs["sizes"]), list(window.attrs["strides"])
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    fill = constant(0, x.dtype)
    if x.op is Op.PAD and (x.inputs[1] is fill or x.dtype.is_integer):  # Any integer cancels exactly.
        (x, fill), widths = x.inputs, list(x.attrs["widths"])
    for slide in along:
        axis = axes[slide.number]
        places, (before, after) = window.shape[axis], widths[axis]
        widths[axis] = before, after + ceil_div(places, tile) * tile - places
        sizes[slide.number], strides[slide.number] = tile + TAPS - 1, tile
    return ops.window(ops.pad(x, widths, fill), axes, sizes, strides, window.attrs["dilations"])


def _over_same_input(window: Node, tiles: Node) -> Node:
    """Returns the window over the tiles' padded input, so that no second copy of that is made."""
    (x,), (padded,) = window.inputs, tiles.inputs
    return window.with_inputs([ops.slice_(padded, [0] * x.rank, x.shape)])


def _has_outlier(tiles: Node, summed: Sequence[int], along: Sequence[Slide]) -> Node:
    """Returns whether some tile is not finite, or far outweighs one of its windows.

    `summed` are the axes of `tiles` that the convolution sums over, apart from the slides' taps.
    """
    (x,) = tiles.inputs
    channels = [axis for axis in summed if axis < x.rank and axis not in tiles.attrs["axes"]]
    by_place = [1 if axis in channels else n for axis, n in enumerate(x.shape)]
    energy = tiles.with_inputs([ops.reshape(ops.reduce(x * x, Op.ADD, channels), by_place)])
    taps = [x.rank + slide.number for slide in along]
    others = [axis for axis in summed if axis >= x.rank]
    windows = ops.window(energy, taps, [TAPS] * len(taps), [1] * len(taps), [1] * len(taps))
    windows = ops.reduce(windows, Op.ADD, [*others, *range(energy.rank, windows.rank)])
    windows = ops.select(ops.equal(windows, 0), _BLANK_ENERGY, windows)
    least = ops.reduce(windows, Op.MIN, range(x.rank, windows.rank))
    is_even = ops.reduce(energy, Op.ADD, range(x.rank, energy.rank)) / _MOST_CONTRAST < least
    return ops.reduce(~is_even, Op.MAX, range(is_even.rank))


def _to_front(x: Node, letters: str, first: str) -> tuple[Node, str]:
    moved = first + "".join(letter for letter in letters if letter not in first)
    return ops.permute(x, [letters.index(letter) for letter in moved]), moved


def _mixed(x: Node, taps: str, matrix: Matrix, role: str) -> Node:
    """Mixes along each of the first axes. Only the last mix is stored, so it gets the plain name."""
    for axis in range(len(taps)):
        x = ops.mix(x, axis, matrix, role if axis == len(taps) - 1 else f"{role}_rows")
    return x


def _joined(y: Node, letters: str, along: Sequence[Slide], shape: Sequence[Dim]) -> Node:
    """Reshapes (*within a tile, *letters), where some letters count tiles, to axes cut to `shape`."""
    within = {slide.place: k for k, slide in enumerate(along)}
    groups = [[k, *([within[c]] if c in within else [])] for k, c in enumerate(letters, len(along))]
    whole = [prod(y.shape[axis] for axis in group) for group in groups]
    y = ops.reshape(ops.permute(y, [axis for group in groups for axis in group]), whole)
    for axis, extent in enumerate(shape):
        y = narrow(y, axis, 0, extent)
    return y
