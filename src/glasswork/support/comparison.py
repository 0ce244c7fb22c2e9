"""Compares an array with the values that it should have."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from glasswork.errors import OptionError
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array, DType
from glasswork.support.console import warn
from glasswork.support.wording import count, shape_text

# The factor of the default rule. For the 16-bit types it is about ten units in the last place.
FACTORS = {DType.f16: 1e-2, DType.bf16: 8e-2, DType.f32: 1e-4, DType.f64: 1e-4}
# Likewise for each value of the choices that round operands.
_ROUNDED = {
    "weights": {dtype.value: factor for dtype, factor in FACTORS.items()} | {"int8": 8e-2, "int4": 0.5},
    "precision": {"float32": 0.0, "int16": 5e-3, "int8": 0.15},
}
_NUMPY_RTOL, _NUMPY_ATOL = 1e-5, 1e-8


@dataclass(frozen=True)
class Tolerance:
    """With either number, NumPy's rule. With neither, `|got - want| <= factor * (|want| + max |want|)`."""

    rtol: float | None = None
    atol: float | None = None
    least_factor: float = 0.0
    slack: float = 0.0  # what the default rule allows besides, for the other roundings of a quantised model

    def __post_init__(self) -> None:
        for flag, value in (("--rtol", self.rtol), ("--atol", self.atol)):
            if value is not None and not 0 <= value < math.inf:
                raise OptionError(f"{flag} should be a finite number that is not negative, but is {value}.")

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None

    def under(self, choices: Layers) -> Tolerance:
        """Returns the tolerance for a plan with these choices, which is no more exact than its operands."""
        factors = (
            table[made[name]] for made in choices.values() for name, table in _ROUNDED.items() if name in made
        )
        return replace(self, least_factor=max(factors, default=0.0))

    def allowance(self, want: Array, dtype: DType) -> Array | None:
        """Returns the error allowed in each finite element, or None if the elements have to be equal."""
        size: Array = np.abs(want)
        if not self.is_default:
            rtol = _NUMPY_RTOL if self.rtol is None else self.rtol
            return size * rtol + (_NUMPY_ATOL if self.atol is None else self.atol)
        if not dtype.is_float:
            return np.full_like(size, self.slack) if self.slack else None
        factor = max(FACTORS[dtype], self.least_factor)
        return factor * size + factor * float(size.max(initial=0)) + self.slack


@dataclass(frozen=True)
class Comparison:
    problem: str | None  # None if the two match
    # Over the elements that are finite in both. None if the shapes differ.
    max_error: float | None = None
    relative_l2: float | None = None
    slack: float = 0.0  # of the tolerance


def compare(got: Array, want: Array, tolerance: Tolerance) -> Comparison:
    if got.shape != want.shape:
        return Comparison(f"the shape is {shape_text(got.shape)}, and should be {shape_text(want.shape)}")
    if got.itemsize == 1 and got.dtype.kind not in "biu":  # float8, int4 and the like
        got, want = got.astype(np.float32), want.astype(np.float32)
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
        finite = np.isfinite(a) & np.isfinite(b)
        error = np.where(finite, np.abs(a - b), 0)
        finite_b = np.where(np.isfinite(b), b, 0)
        allowed = tolerance.allowance(finite_b, DType.of(got.dtype))
        if allowed is None:
            wrong = (got != want).ravel()  # in their own types: float64 would round large integers
        else:
            wrong = np.where(finite, error > allowed, (a != b) & ~(np.isnan(a) & np.isnan(b)))
        error_norm, norm = float(np.linalg.norm(error)), float(np.linalg.norm(finite_b))
    relative = error_norm / norm if norm else math.inf if error_norm else 0.0
    problem = _describe(got, want, wrong, np.where(finite, error, np.inf)) if wrong.any() else None
    return Comparison(problem, float(error.max(initial=0)), relative, tolerance.slack)


def warn_unless_finite(want: Mapping[str, Array], origin: str) -> None:
    """Warns of expected outputs that are not finite. A NaN matches a NaN, so they prove little."""
    for name, array in want.items():
        if odd := array.size - int(np.count_nonzero(np.isfinite(array))):
            warn(f"output {name!r} of {origin} has {count(odd, 'element')} with no finite value.")


def _describe(got: Array, want: Array, wrong: Array, error: Array) -> str:
    worst = np.unravel_index(np.argmax(np.where(wrong, error, -1)), got.shape)
    return (
        f"{np.count_nonzero(wrong):,} of {count(got.size, 'element')} wrong; "
        f"the worst, at {list(map(int, worst))}, is {got[worst]!s} and should be {want[worst]!s}"
    )
