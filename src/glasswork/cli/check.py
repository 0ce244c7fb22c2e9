"""Compares outputs with the values that they should have."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from glasswork.cli.arrays import read_arrays, restore_type
from glasswork.errors import InputError
from glasswork.ir.dtype import Array, DType
from glasswork.runtime.console import warn
from glasswork.runtime.source import Port
from glasswork.runtime.wording import count, listing, shape_text

# The factor of the default rule. For the 16-bit types it is about ten units in the last place.
_FACTORS = {DType.f16: 1e-2, DType.bf16: 8e-2, DType.f32: 1e-4, DType.f64: 1e-4}
_NUMPY_RTOL, _NUMPY_ATOL = 1e-5, 1e-8


@dataclass(frozen=True)
class Tolerance:
    """With either number, NumPy's rule. With neither, `|got - want| <= factor * (|want| + max |want|)`."""

    rtol: float | None = None
    atol: float | None = None

    def allowance(self, want: Array, dtype: DType) -> Array | None:
        """The error allowed in each element, given finite values. None if they have to be equal."""
        size: Array = np.abs(want)
        if self.rtol is not None or self.atol is not None:
            rtol = _NUMPY_RTOL if self.rtol is None else self.rtol
            return size * rtol + (_NUMPY_ATOL if self.atol is None else self.atol)
        largest = float(size.max(initial=0))
        return _FACTORS[dtype] * size + _FACTORS[dtype] * largest if dtype.is_float else None


@dataclass(frozen=True)
class Comparison:
    problem: str | None  # None if the two match
    # Over the elements that are finite in both. None if the shapes differ.
    max_error: float | None = None
    relative_l2: float | None = None


def compare_all(
    got: Mapping[str, Array], want: Mapping[str, Array], tolerance: Tolerance, origin: str
) -> dict[str, Comparison]:
    """For each output that `want` holds. `origin` says where its values came from."""
    for name, array in want.items():
        if odd := array.size - int(np.count_nonzero(np.isfinite(array))):
            warn(f"output {name!r} of {origin} has {count(odd, 'element')} with no finite value.")
    return {name: compare(got[name], want[name], tolerance) for name in got if name in want}


def compare(got: Array, want: Array, tolerance: Tolerance) -> Comparison:
    if got.shape != want.shape:
        return Comparison(f"the shape is {shape_text(got.shape)}, and should be {shape_text(want.shape)}")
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
    return Comparison(problem, float(error.max(initial=0)), relative)


def _describe(got: Array, want: Array, wrong: Array, error: Array) -> str:
    worst = np.unravel_index(np.argmax(np.where(wrong, error, -1)), got.shape)
    return (
        f"{np.count_nonzero(wrong):,} of {count(got.size, 'element')} wrong; "
        f"the worst, at {list(map(int, worst))}, is {got[worst]!s} and should be {want[worst]!s}"
    )


def read_expected(path: Path, outputs: Sequence[Port]) -> dict[str, Array]:
    """Values for some outputs, by name. An .npy file holds those of the only output."""
    types = {port.name: port.dtype for port in outputs}
    known = f"The model's outputs are {listing(map(repr, types))}."
    found = read_arrays(path)
    if not isinstance(found, dict):
        if len(types) != 1:
            raise InputError(
                f"{path}: expected an .npz file of outputs by name, but found one array. {known}"
            )
        found = dict.fromkeys(types, found)
    if not found:
        raise InputError(f"{path}: the file holds no arrays. {known}")
    for name, array in found.items():
        if name not in types:
            raise InputError(f"{path}: there is no output {name!r}. {known}")
        if restore_type(array, types[name]) is array and array.dtype.kind not in "biuf":
            raise InputError(f"{path}: expected real numbers for output {name!r}, but found {array.dtype}.")
    return {name: restore_type(array, types[name]) for name, array in found.items()}
