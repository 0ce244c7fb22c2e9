"""Calls a custom step's function, and words the error of a failed check, for any device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from glasswork.errors import BoundsError, DTypeError, ShapeError
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.ir.types import Type
from glasswork.program.program import CustomStep, KernelStep, Step

Functions: TypeAlias = "Mapping[str, Callable[..., Array]]"


def call_custom(
    step: CustomStep, functions: Functions, sizes: Mapping[str, int], buffers: Sequence[Array]
) -> None:
    """Calls the step's function. `buffers` are bytes on the host that start where its slots do."""

    def view(buffer: Array, type: Type) -> Array:
        return np.ndarray([evaluate(dim, sizes) for dim in type.shape], type.dtype.numpy, buffer)

    *arguments, result = map(view, buffers, (*step.arguments, step.type))
    for argument in arguments:
        argument.flags.writeable = False
    name = step.function
    result[...] = _checked(name, np.asarray(functions[name](*arguments)), result)


def bounds_error(step: Step, code: int, index: int, sizes: Mapping[str, int]) -> BoundsError:
    assert isinstance(step, KernelStep)
    layer, extent = step.checks[code - 1]
    return BoundsError(
        f"layer {layer!r}: index {index} is out of range for a table of {evaluate(extent, sizes)}."
    )


def _checked(name: str, found: Array, wanted: Array) -> Array:
    """Checks a result's type and shape, since an assignment would silently broadcast and convert."""
    if found.dtype != wanted.dtype:
        raise DTypeError(f"custom function {name!r} must give {wanted.dtype}, but gave {found.dtype}.")
    if found.shape != wanted.shape:
        shapes = f"{wanted.shape}, but gave {found.shape}"
        raise ShapeError(f"custom function {name!r} must give the shape {shapes}.")
    return found
