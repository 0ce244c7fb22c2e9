"""Turns what a caller passes into arrays that kernels can read, or says what is wrong with it.

Each result is C-contiguous, aligned, in native byte order and of its input's type. It is the caller's own
array where that already is all of these, and otherwise a copy.
"""

from collections.abc import Mapping
from typing import cast

import numpy as np

from glasswork.engine.shapes import Inputs
from glasswork.errors import DTypeError, InputError
from glasswork.execute.results import DeviceArray
from glasswork.ir.dtype import Array, DType
from glasswork.support.wording import listing


def accept_all(inputs: Inputs, feeds: object) -> dict[str, Array]:
    """Returns an array for each input, in the model's order."""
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
    if type(value) is np.ndarray and value.dtype == dtype.numpy and value.flags.carray:
        return value  # A call with a state comes here for every token.
    if isinstance(value, DeviceArray):  # It lies on the model's GPU, whose plans take it as it is.
        return cast(Array, value) if value.dtype == dtype.numpy else accept(inputs, name, value.to_host())
    subject = f"{inputs.model}: input {name!r}"
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{subject} cannot be made an array: {error}") from None
    if format := inputs.ports[name].format:
        if array.dtype.name not in (format, dtype.value):
            raise DTypeError(f"{subject} has type {array.dtype.name}, but the model takes {format}.")
        array = array.view(np.uint8)
    if array.dtype.name != dtype.value:
        if array.dtype.kind not in "biuf" and array.dtype.name != DType.bf16.value:
            found = type(value).__name__ if array.dtype == object and array is not value else array.dtype.name
            raise DTypeError(f"{subject} has type {found}, but the model takes {dtype.value}.")
        array = _converted(array, dtype, subject)
    return np.require(array, dtype.numpy, ["C_CONTIGUOUS", "ALIGNED"])


def _converted(array: Array, dtype: DType, subject: str) -> Array:
    """Converts an array. A float may be rounded, short of overflow, and any other number must be exact."""
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy, order="C")
        if dtype.is_float and array.dtype.kind not in "biu":
            changed = np.isinf(converted) & ~np.isinf(array)
        else:  # Neither test is enough: the first rounds large integers, and the second misses a wrap.
            changed = (converted != array) | (converted.astype(array.dtype) != array)
    if changed.any():
        raise DTypeError(
            f"{subject} has type {array.dtype.name}, but the model takes {dtype.value}, "
            f"which cannot hold its value {array[changed].flat[0]}."
        )
    return converted
