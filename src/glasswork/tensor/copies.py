"""Carries what a function did to copies of its arguments over to the originals.

`grad` hands its function copies, whose tensors it can tell from all others. A running mean that the function
rebinds on such a copy, or a weight that it clips, must change as it would in a plain call.
"""

from __future__ import annotations

from typing import Any

from glasswork.tensor.lazy import tree
from glasswork.tensor.tensor import Tensor, assign, peek, read

_ABSENT = object()


class Copies:
    def __init__(self) -> None:
        # Each original, its copy, and what the copy held at first, by the id of the copy.
        self._pairs: dict[int, tuple[Any, Any, Any]] = {}

    def add(self, original: Any, copy: Any) -> None:
        """Notes a copy and all the copies inside it, before the function runs."""
        if copy is original or type(copy) is not type(original) or id(copy) in self._pairs:
            return
        if isinstance(copy, Tensor):
            self._pairs[id(copy)] = original, copy, read(copy)
            return
        parts, original_parts = _parts(copy), _parts(original)
        self._pairs[id(copy)] = original, copy, parts
        for key, part in parts.items():
            self.add(original_parts.get(key), part)

    def write_back(self) -> None:
        for original, copy, before in self._pairs.values():
            if not isinstance(copy, Tensor):
                self._write_parts(original, copy, before)
            elif peek(copy) is not before:
                assign(original, peek(copy))

    def _write_parts(self, original: Any, copy: Any, before: dict[Any, Any]) -> None:
        now = _parts(copy)
        changed = [key for key in before | now if before.get(key, _ABSENT) is not now.get(key, _ABSENT)]
        if changed and isinstance(original, list):
            original[:] = map(self._original, copy)
            return
        owner: Any = type(original) if isinstance(original, dict) else None
        for key in changed:
            if key in now:
                (owner.__setitem__ if owner else object.__setattr__)(original, key, self._original(now[key]))
            else:
                (owner.__delitem__ if owner else object.__delattr__)(original, key)

    def _original(self, x: Any) -> Any:
        """Returns `x` with the originals in the place of any copies in it."""

        def is_copy(part: Any) -> bool:
            return id(part) in self._pairs

        if not any(map(is_copy, tree.leaves(x, is_copy))):
            return x
        return tree.map_leaves(lambda part: self._pairs[id(part)][0] if is_copy(part) else part, x, is_copy)


def _parts(x: Any) -> dict[Any, Any]:
    """Returns the items of a list, a tuple or a dict, and the attributes of anything else."""
    if isinstance(x, list | tuple | dict):
        return dict(x.items() if isinstance(x, dict) else enumerate(x))
    state = object.__getstate__(x)  # the instance's dict, or a pair of that and its slots
    tables: Any = state if isinstance(state, tuple) else [state]
    return {name: part for table in tables if table for name, part in table.items()}
