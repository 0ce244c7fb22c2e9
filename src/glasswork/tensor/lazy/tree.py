"""Nested containers: lists, tuples, named tuples, dicts, dataclasses, and objects that are a `Container`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, Self


class Container(Protocol):
    """An object that holds tensors, as a network holds its parameters."""

    def __glasswork_children__(self) -> Mapping[str, Any]:
        """Returns tensors and containers by name, in the same order each time."""

    def __glasswork_replace__(self, children: Mapping[str, Any]) -> Self:
        """Returns a copy with these children under the same names, and leaves the object as it is."""


def is_container_object(x: object) -> bool:
    return hasattr(type(x), "__glasswork_children__")


def children(x: Any) -> Mapping[Any, Any] | None:
    """Returns a container's children by key, or None if `x` is a leaf."""
    if is_container_object(x):
        return dict(x.__glasswork_children__())
    if isinstance(x, list | tuple):
        return dict(enumerate(x))
    if isinstance(x, dict):
        return x
    if dataclasses.is_dataclass(type(x)):
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    return None


def rebuilt(x: Any, items: dict[Any, Any]) -> Any:
    """Returns a container like `x`, with other children."""
    if type(x) in (list, tuple):
        return type(x)(items.values())
    if type(x) is dict:
        return items
    if is_container_object(x):
        return x.__glasswork_replace__(items)
    if isinstance(x, tuple):
        return tuple.__new__(type(x), items.values())
    twin = copy.copy(x)
    store: Any = type(x).__setitem__ if isinstance(x, list | dict) else object.__setattr__
    for key, item in items.items():
        store(twin, key, item)
    return twin


def map_leaves(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Returns a copy of `tree` with `function` applied to each leaf. None is an empty container."""
    if tree is None:
        return None
    items = None if is_leaf and is_leaf(tree) else children(tree)
    if items is None:
        return function(tree)
    return rebuilt(tree, {key: map_leaves(function, item, is_leaf) for key, item in items.items()})


def leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    return [leaf for _, leaf in named_leaves(tree, "", is_leaf)]


def named_leaves(
    tree: Any, path: str = "", is_leaf: Callable[[Any], bool] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yields each leaf with its path, as in `blocks.0.weight`."""
    items = None if is_leaf and is_leaf(tree) else children(tree)
    if items is None and tree is not None:
        yield path, tree
    for key, item in (items or {}).items():
        yield from named_leaves(item, f"{path}.{key}" if path else str(key), is_leaf)


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    supply = iter(new)
    return map_leaves(lambda _: next(supply), tree)
