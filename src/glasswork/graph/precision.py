"""Composites on 16-bit floats compute in float32, and round once at the end."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from glasswork.ir import ops
from glasswork.ir.node import Node

P = ParamSpec("P")


def widen(x: Node) -> Node:
    return ops.cast(x, x.dtype.accumulator)


def widened(function: Callable[Concatenate[Node, P], Node]) -> Callable[Concatenate[Node, P], Node]:
    """Widens the first argument, and gives the result the type that this argument had."""

    @wraps(function)
    def wrapper(x: Node, /, *args: P.args, **kwargs: P.kwargs) -> Node:
        return ops.cast(function(widen(x), *args, **kwargs), x.dtype)

    return wrapper
