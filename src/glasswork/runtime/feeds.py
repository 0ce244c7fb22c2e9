"""Turns what a caller passes into arrays that kernels can read, or says what is wrong with it.

Each result is C-contiguous, aligned, in native byte order and of its input's type. It is the caller's own
array where that already is all of these, and otherwise a copy.
"""

from collections.abc import Mapping

import numpy as np

from glasswork.errors import DTypeError, InputError
from glasswork.ir.dtype import Array, DType
from glasswork.runtime.shapes import Inputs
from glasswork.runtime.wording import listing


def accept_all(inputs: Inputs, feeds: object) -> dict[str, Array]:
    """An array for each input, in the model's order."""
    if not isinstance(feeds, Mapping):
        expected = f"a dict of arrays by input name ({listing(map(repr, inputs.ports))})"
        raise InputError(f"{inputs.model}: expected {expected}, but found {type(feeds).__name__}.")
    inputs.check_names(feeds)
    missing = [
        f"{name!r} {port.dtype.value} {inputs.declared(name)}"
        for name, port in inputs.ports.items()
        if name not in feeds
    ]
    if missing:
        raise InputError(f"{inputs.model}: no value was given for input {listing(missing)}.")
    return {name: accept(inputs, name, feeds[name]) for name in inputs.ports}


def accept(inputs: Inputs, name: str, value: object) -> Array:
    dtype = inputs.ports[name].dtype
    subject = f"{inputs.model}: input {name!r}"
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{subject} cannot be made an array: {error}") from None
    if type(value) in (list, tuple, bool, int, float):
        array = _adopt(array, dtype)
    if array.dtype.name != dtype.value:
        found = type(value).__name__ if array.dtype == object and array is not value else array.dtype.name
        advice = f"\nConvert it: {name}.astype({dtype.value!r})." if array.dtype.kind in "biuf" else ""
        raise DTypeError(f"{subject} has type {found}, but the model takes {dtype.value}.{advice}")
    return np.require(array, dtype.numpy, ["C_CONTIGUOUS", "ALIGNED"])


def _adopt(array: Array, dtype: DType) -> Array:
    """Python's numbers have no width, so they take the input's type unless that would change an integer."""
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    return converted if dtype.is_float or np.array_equal(converted, array) else array
