"""Tells apart the values that have no parts to watch, and gives each a token for a trace's key."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np

from glasswork.tensor.jit.native import is_readable
from glasswork.tensor.lazy.numbers import plain

STATIC = (type(None), bool, int, float, str, bytes, range, frozenset, Enum, np.dtype, np.generic)


def is_leaf_number(x: object) -> bool:
    return (
        isinstance(x, int | float | np.integer | np.floating)
        and not isinstance(x, bool | Enum)
        and is_constant(x)
    )


def is_constant(x: object) -> bool:
    """Says whether `x` has a value and nothing else. A subclass or an enum may also have attributes."""
    if not isinstance(x, STATIC) or isinstance(x, np.void):  # A record is a view of its array.
        return False
    if isinstance(x, frozenset) and not all(map(is_constant, x)):
        return False
    return x.__class__.__module__ == "builtins" or not is_readable(x.__class__.__module__)


def static_token(x: Any) -> object:
    x = plain(x)
    if isinstance(x, np.void):
        return x.dtype, x.tobytes()
    return type(x), repr(x) if isinstance(x, float | np.floating) else x


def has_address(x: object) -> bool:
    """Says whether something is a text that holds the default `repr` of an object."""
    return isinstance(x, str) and " at 0x" in x
