"""Bounded memo tables. Unlike `lru_cache` on a method, a plain dict puts its owner in no reference cycle."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(table: dict[K, V], key: K, value: V, most: int) -> V:
    """Stores the value and returns it. A full table is emptied first, which needs no lock."""
    if len(table) >= most:
        table.clear()
    table[key] = value
    return value
