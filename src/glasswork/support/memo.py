"""Bounded memo tables. Unlike `lru_cache` on a method, a plain dict puts its owner in no reference cycle."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

K = TypeVar("K")
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Any])

_KERNELS_KEPT = 256  # This is more distinct kernels than most models have.
_kernel_memos: list[Any] = []


def kernel_memo(function: F) -> F:
    """Memoises a step of compiling a kernel, since a model repeats its layers."""
    _kernel_memos.append(memoised := lru_cache(_KERNELS_KEPT)(function))
    return cast(F, memoised)


def forget_kernels() -> None:
    """Empties every `kernel_memo`. Their keys are whole kernels."""
    for memo in _kernel_memos:
        memo.cache_clear()


def remember(table: dict[K, V], key: K, value: V, most: int) -> V:
    """Stores the value and returns it. A full table is emptied first, which needs no lock."""
    if len(table) >= most:
        table.clear()
    table[key] = value
    return value
