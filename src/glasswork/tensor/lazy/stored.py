"""A tensor's elements while they still lie in a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from glasswork.ir.dtype import Array


@dataclass(frozen=True, eq=False)
class FileArray:
    """Takes no memory, so a weight that is only ever read packed is not held twice."""

    nbytes: int
    read: Callable[[], Array]  # returns the elements, which must not be written to

    def copy(self) -> Array:
        return self.read().copy()
