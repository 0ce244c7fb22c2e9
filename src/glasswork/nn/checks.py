"""Argument checks that several layers and optimisers share. Each error names the argument and its value."""

from __future__ import annotations

import math
from numbers import Integral, Real

from glasswork.errors import InputError, ShapeError
from glasswork.tensor.tensor import Tensor


def check_sizes(**sizes: object) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or int(size) < 1:
            raise InputError(f"{name} must be a positive integer, but is {size!r}")


def check_multiple(name: str, size: int, parts_name: str, parts: int) -> None:
    check_sizes(**{name: size, parts_name: parts})
    if size % parts:
        raise InputError(f"{name} must be a multiple of {parts_name}, but they are {size} and {parts}")


def check_below(limit: float = math.inf, /, **numbers: object) -> None:
    """Checks that each number is at least 0 and below `limit`."""
    for name, number in numbers.items():
        if not isinstance(number, Real) or not 0 <= float(number) < limit:
            wanted = "a finite number from 0 up" if limit == math.inf else f"at least 0 and below {limit}"
            raise InputError(f"{name} must be {wanted}, but is {number!r}")


def check_width(layer: object, x: Tensor, width: int) -> None:
    if x.ndim < 1 or x.shape[-1] != width:
        raise ShapeError(f"{type(layer).__name__} takes (..., {width}), but the shape is {x.shape}")


def check_channels(layer: object, x: Tensor, channels: int) -> None:
    if x.ndim < 2 or x.shape[1] != channels:
        raise ShapeError(f"{type(layer).__name__} takes (batch, {channels}, ...), but the shape is {x.shape}")
