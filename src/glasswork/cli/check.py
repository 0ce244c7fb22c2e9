"""Compares outputs with the values that they should have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from glasswork.errors import InputError
from glasswork.ir.dtype import Array
from glasswork.runtime.arrays import read_arrays, restore_type
from glasswork.runtime.comparison import Comparison, Tolerance, compare
from glasswork.runtime.console import warn
from glasswork.runtime.source import Port
from glasswork.runtime.wording import count, listing


def compare_all(
    got: Mapping[str, Array], want: Mapping[str, Array], tolerance: Tolerance, origin: str
) -> dict[str, Comparison]:
    """For each output that `want` holds. `origin` says where its values came from."""
    for name, array in want.items():
        if odd := array.size - int(np.count_nonzero(np.isfinite(array))):
            warn(f"output {name!r} of {origin} has {count(odd, 'element')} with no finite value.")
    return {name: compare(got[name], want[name], tolerance) for name in got if name in want}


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
