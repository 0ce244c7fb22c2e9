"""The size that a scale gives an axis: the floor of their product, with scale and product in float32.

That is ONNX Runtime's rule. The standard does not round the product, and where the two differ, as for 0.7 and
10, this gives the 7 that was meant. A scale is known here as the fraction that it stands for, and the size is
nearly always the floor of the exact product. But 0.53 is a little less as a float32, and takes 100 to 52.

The rounding is done in integers, so the result is the same whichever of the numbers are symbols. A float32 is
`mantissa / unit`, and a product rounds up to a whole number from half a unit in its last place below that.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, total

_BITS = 24  # of a float32's mantissa
_LARGEST_TRIED = 2**20  # It takes some milliseconds to try all sizes up to here.
# A scale that is a symbol may be this many octaves from 1, and give a size of up to this many bits.
_SCALE_OCTAVES, _SIZE_BITS = 12, 18
_COARSE = 2 ** (_BITS - _SIZE_BITS)  # At those sizes, a multiple of one over this needs no rounding.


def scaled_size(extent: Dim, top: Dim, bottom: Dim, assume: Assumptions) -> Dim:
    """Returns the size to which the scale `top / bottom` takes `extent`."""
    if isinstance(top, int) and isinstance(bottom, int):
        return _by_constant(extent, top, bottom, assume)
    limit = 2**_SCALE_OCTAVES
    bounds = (top, bottom * limit), (bottom, top * limit), (extent * top, bottom * 2**_SIZE_BITS)
    if all(assume.at_most(*pair) for pair in bounds):
        return _by_symbols(extent, top, bottom, assume)
    return _by_constant(extent, assume.fix(top), assume.fix(bottom), assume)


def _by_constant(extent: Dim, top: int, bottom: int, assume: Assumptions) -> Dim:
    """Beyond the first extent at which rounding matters, guards hold the plan to one octave of sizes."""
    if _COARSE % bottom == 0 or (
        not isinstance(extent, int) and assume.at_most(extent, _last_unaffected(top, bottom))
    ):
        return extent * top // bottom
    mantissa, unit = float(np.float32(top / bottom)).as_integer_ratio()
    product = extent * mantissa
    if assume.at_most(unit << (_BITS - 1), product):  # A float32 this large has no fraction.
        return product // unit
    power = 1 << assume.hint(product).bit_length()
    assume.at_most(power // 2, product)
    assume.at_most(product, power - 1)
    return (product + (power >> (_BITS + 1))) // unit


@lru_cache(maxsize=64)
def _last_unaffected(top: int, bottom: int) -> int:
    """Returns an extent up to which the size is the floor of the exact product."""
    extents = np.arange(min(_LARGEST_TRIED, (bottom << (_BITS - 2)) // top) + 1, dtype=np.int64)
    sizes = (extents.astype(np.float32) * np.float32(top / bottom)).astype(np.int64)
    affected = np.flatnonzero(sizes != extents * top // min(bottom, 2**62))
    return int(affected[0] if affected.size else extents.size) - 1


def _by_symbols(extent: Dim, top: Dim, bottom: Dim, assume: Assumptions) -> Dim:
    """The rounded size is too long an expression for a shape, so it stands only in the plan's guards."""
    octave = _power_above(top * 2**_SCALE_OCTAVES // bottom, 2 * _SCALE_OCTAVES + 1)
    unit = 2 ** (_BITS + _SCALE_OCTAVES) // octave
    power = _power_above(_nearest(extent * top, bottom) - 1, _SIZE_BITS)
    half_place = power * 2 ** (_SCALE_OCTAVES - 1) // octave
    size = (extent * _nearest(top * unit, bottom) + half_place) // unit
    floor, remainder = extent * top // bottom, extent * top % bottom
    if not assume.at_most(floor, size):
        return floor - 1
    return floor if remainder == 0 or assume.at_most(size, floor) else floor + 1


def _nearest(top: Dim, bottom: Dim) -> Dim:
    return (2 * top + bottom) // (2 * bottom)


def _power_above(x: Dim, bits: int) -> Dim:
    """Returns the least power of 2 above `x`, which is from -1 up to `2**bits - 1`."""
    # Each quotient is 1 if `x` has reached 2**k, and otherwise 0.
    return 1 + total(2**k * ((2 * x + 2) // (x + 2**k + 2)) for k in range(bits))
