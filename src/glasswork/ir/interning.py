"""Tools for immutable values that the compiler makes by the million."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_instances: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()
_lock = threading.Lock()

find_interned = _instances.get


def intern(key: tuple[object, ...], fresh: T) -> T:
    """Returns the one object for the key. That is `fresh`, unless another thread was first."""
    with _lock:
        first: T = _instances.setdefault(key, fresh)
    return first


class Cached(Generic[T]):
    """Acts as `cached_property`, without the lock that makes that slow in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name = compute, compute.__name__

    def __get__(self, instance: object, owner: type) -> T:
        setattr(instance, self._name, value := self._compute(instance))
        return value


class Interned(type):
    """Makes instances with equal `arguments` one object, which is hashed and compared at the speed of C."""

    def __call__(cls, *arguments: Any) -> Any:
        if (instance := find_interned(key := (cls, *arguments))) is None:
            fresh = super().__call__(*arguments)
            fresh.arguments = arguments
            instance = intern(key, fresh)
        return instance
