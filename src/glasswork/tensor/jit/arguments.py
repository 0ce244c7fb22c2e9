"""A jitted function's arguments, taken apart into leaves, objects, and tokens that spell out the rest."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np

from glasswork.tensor.jit.constants import is_constant, is_leaf_number, static_token
from glasswork.tensor.lazy.host import from_host
from glasswork.tensor.lazy.numbers import plain
from glasswork.tensor.lazy.tree import is_container_object, map_leaves
from glasswork.tensor.tensor import Tensor


class Arguments:
    """The flattened arguments. An array becomes a tensor that borrows its memory during the call."""

    __slots__ = ("borrowed", "leaves", "objects", "tokens")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves: list[Any] = []
        self.tokens: list[object] = []
        self.objects: list[object] = []
        self.borrowed: tuple[int, ...] = ()
        self._add(args)
        if kwargs:
            self.tokens.append(tuple(kwargs))
            self._add(kwargs.values())

    def _add(self, items: Iterable[Any]) -> None:
        tokens = self.tokens
        for x in items:
            kind = type(x)
            if kind is Tensor or kind is int or kind is float:
                self.leaves.append(x)
                tokens.append(kind)
            elif _is_nested(x):
                tokens.append((kind, tuple(x) if isinstance(x, dict) else len(x)))
                self._add(x.values() if isinstance(x, dict) else x)
                if kind is not list and kind is not tuple:
                    self._add_surroundings(x)
            elif isinstance(x, Tensor) or is_leaf_number(x):
                self.leaves.append(plain(x))
                tokens.append(type(plain(x)))
            elif is_constant(x):
                tokens.append(static_token(x))
            elif isinstance(x, Enum):
                tokens.append(static_token(x))
                self.objects.append(kind)  # It leads to all members, so taking turns needs no new walk.
            elif is_array(x):
                self.borrowed += (len(self.leaves),)
                self.leaves.append(_borrow(x))
                tokens.append(Tensor)
            else:
                self.objects.append(x)
                tokens.append(object)

    def _add_surroundings(self, x: Any) -> None:
        """Has all that a container holds besides its items watched: keys, attributes and its class."""
        if isinstance(x, dict):
            self.objects += [key for key in x if type(key) is not str and not is_constant(key)]
        if type(x) is not dict:
            self.objects += [type(x), vars(x)] if getattr(x, "__dict__", None) else [type(x)]


def is_array(x: object) -> bool:
    return hasattr(type(x), "__dlpack__") and not isinstance(x, Tensor)


def replace_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """Returns a copy of the arguments, with other leaves in the order that `Arguments` finds them."""
    supply = iter(leaves)
    return map_arguments(lambda x: next(supply) if _is_leaf(x) else x, tree)


def map_arguments(function: Any, tree: Any) -> Any:
    return map_leaves(function, tree, lambda x: not _is_nested(x))


def _is_nested(x: object) -> bool:
    return isinstance(x, list | tuple | dict) and not is_container_object(x)


def _is_leaf(x: object) -> bool:
    return isinstance(x, Tensor) or is_leaf_number(x) or is_array(x)


def _borrow(x: Any) -> Tensor:
    can_share = isinstance(x, np.ndarray) and x.flags.c_contiguous and x.flags.aligned and x.dtype.isnative
    return Tensor(from_host(x, None, None, False if can_share else None))
