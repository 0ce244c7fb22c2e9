"""A tensor's elements while they still lie in a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from glasswork.ir.dtype import Array


@dataclass(frozen=True, eq=False)
class FileArray:
    """Elements that stay in their file, so that a weight that is only read packed is not held twice."""

    nbytes: int
    read: Callable[[], Array]  # returns the elements, which must not be written to

    def copy(self) -> Array:
        return self.read().copy()
