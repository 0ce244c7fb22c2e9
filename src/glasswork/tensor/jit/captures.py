"""All that a function can reach besides its arguments, so that a trace of it is never used when it is stale.

The walk starts at the function and at the arguments that are objects. It follows closures, defaults, the
globals that the code names, items, methods and attributes. Tensors and numbers are its *leaves*, whose
changes a trace may be able to follow. All else is *structure*, and goes into a key.

An attribute is followed only if some code on the way has its name: a trainer's list of losses, which the
traced step never looks at, must not cause a trace each time it grows.
"""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cached_property, partial
from io import IOBase
from itertools import islice
from operator import attrgetter, call, getitem, is_, setitem
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from glasswork.tensor.custom import Custom
from glasswork.tensor.jit import opaque
from glasswork.tensor.jit.bytecode import Use, names_in, reads_in
from glasswork.tensor.jit.slots import MISSING, Slot, dict_slot, in_reading_order, reader
from glasswork.tensor.lazy.numbers import plain
from glasswork.tensor.lazy.tree import is_container_object
from glasswork.tensor.tensor import Tensor

# The items of a larger container are watched only for being replaced, which takes far less time.
_MOST_ITEMS = 4096

STATIC = (type(None), bool, int, float, str, bytes, range, frozenset, Enum, np.dtype, np.generic)
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"})
_NOT_IMPLICIT = frozenset({"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__del__"})
_NAMESPACES = ("SimpleNamespace", "Namespace")
_MACHINERY = ("glasswork.tensor.", "glasswork.random")
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    Custom: ("gradient", "shape"),  # The function itself runs on each call.
}


def is_leaf_number(x: object) -> bool:
    return isinstance(x, int | float | np.integer | np.floating) and not isinstance(x, bool | Enum)


def static_token(x: Any) -> object:
    x = plain(x)
    return type(x), repr(x) if isinstance(x, float | np.floating) else x


class Captures:
    """As things stood when it was made. Of the lists in `limits`, by id, only so many items are watched."""

    def __init__(
        self, function: object, objects: Sequence[object], limits: Mapping[int, tuple[int, object]]
    ) -> None:
        self.slots: list[Slot] = []
        self.links: list[Slot] = []  # where the structure is kept
        self.objects: list[Any] = []  # all that were passed, each once
        self._lists: list[tuple[list[Any], int]] = []  # each with its length
        self._uses: list[tuple[Use, int]] = []  # how each list is reached, and its id
        self._reads: set[Use] = set()
        self.generators: list[Any] = []  # of random numbers
        self._has_iterator = False
        self._limits, self._home = limits, _package(getattr(function, "__module__", None))
        self._tokens: list[object] = []
        self._numbers: dict[int, int] = {}  # of the objects, by id
        self._equal: list[Callable[[], Any]] = []
        self._names: set[str] = set()
        self._waiting: dict[str, list[tuple[int, Slot]]] = {}
        self._queue = deque([function, *objects])
        while self._queue:
            self._visit(self._queue.popleft())
        self._waiting.clear()
        self.key = tuple(self._tokens)
        self.slots, self.links = in_reading_order(self.slots), in_reading_order(self.links)
        self.leaves, self._read_links = reader(self.slots), reader(self.links)
        self.linked, self._were_equal = self._read_links(), list(map(call, self._equal))
        self._kinds = list(map(type, self.leaves()))

    @property
    def may_iterate(self) -> bool:
        """Whether the function may take the next item from an iterator, which no plan can do again."""
        return self._has_iterator and not self._names.isdisjoint(("next", "__next__", "send"))

    def unread_lists(self) -> list[tuple[list[Any], int]]:
        """Those that the user's code at most appends to, each with the length that it had."""
        read = {identity for use, identity in self._uses if use in self._reads}
        return [(items, length) for items, length in self._lists if id(items) not in read]

    def slot(self, number: int) -> Slot:
        """The leaves' slots are numbered first, and then the links."""
        return self.slots[number] if number < len(self.slots) else self.links[number - len(self.slots)]

    def read(self) -> list[Any] | None:
        """The leaves as they are now, or None if the structure may have changed."""
        try:
            if not all(map(is_, self._read_links(), self.linked)):
                return None
            leaves = self.leaves()
            if list(map(call, self._equal)) == self._were_equal and list(map(type, leaves)) == self._kinds:
                return leaves
        except (LookupError, ValueError, BufferError):  # an item, or a cell's contents, has gone
            pass
        return None

    def _visit(self, x: Any) -> None:
        if isinstance(x, STATIC):
            self._tokens.append(static_token(x))
            return
        if id(x) in self._numbers:
            self._tokens.append(self._numbers[id(x)])
            return
        owner = self._numbers[id(x)] = len(self.objects)
        self.objects.append(x)
        self._tokens.append(type(x))
        self._has_iterator |= isinstance(x, Iterator) and not isinstance(x, IOBase)
        if isinstance(x, opaque.GENERATORS):
            self.generators.append(x)
        if get := opaque.inside(x):
            self._watch(owner, None, Slot(get, None))
        if isinstance(x, FunctionType):
            self._function(x, owner)
        elif type(x) in _PARTS:
            self._queue += [getattr(x, name) for name in _PARTS[type(x)]]
        elif isinstance(x, type | ModuleType):
            self._namespace(x, owner)
        elif isinstance(x, attrgetter):
            self._mention(re.findall(r"\w+", repr(x)))
            self._tokens.append(repr(x))
        elif not isinstance(x, Tensor) and opaque.has_elements(x):
            token, elements = opaque.watch_elements(x)
            self._tokens.append(token)
            self._equal.append(elements)
        elif isinstance(x, list | tuple | deque | dict | set):
            self._items(x, owner)
            self._attributes(x, owner)
        elif _is_wrapper(x):
            self._queue.append(x.__wrapped__)
            self._labels(x, owner)
        elif not self._attributes(x, owner):
            self._tokens.append(_Identities([x]))

    def _watch(self, owner: int, name: Hashable, slot: Slot) -> None:
        value = slot.get()
        self._tokens.append((owner, name))
        if isinstance(value, Tensor) or (slot.set and is_leaf_number(value)):
            self._tokens.append(type(plain(value)))
            self.slots.append(slot)
        else:
            self.links.append(slot)
            if isinstance(value, list):
                self._uses.append((Use(name, slot.is_attribute), id(value)))
            self._queue.append(value)

    def _watch_if_named(self, owner: int, name: str, slot: Slot) -> None:
        if name in self._names or (slot.is_attribute and not _REFLECTION.isdisjoint(self._names)):
            self._watch(owner, name, slot)
        else:
            self._waiting.setdefault(name, []).append((owner, slot))

    def _mention(self, names: Sequence[str]) -> None:
        fresh = [name for name in names if name not in self._names]
        self._names.update(fresh)
        for name in fresh if _REFLECTION.isdisjoint(fresh) else list(self._waiting):
            for owner, slot in self._waiting.pop(name, ()):
                self._watch_if_named(owner, name, slot)

    def _function(self, function: FunctionType, owner: int) -> None:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        self._tokens.append(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if _is_filled(cell):
                get, put = partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents")
                self._watch(owner, name, Slot(get, put))
        if _is_standard(module) or module.startswith(_MACHINERY):
            return
        names, strings = names_in(code)
        if not self._is_users(module, code.co_filename):
            self._mention([name for name in (*names, *strings) if name not in _REFLECTION])
            return
        self._mention((*names, *strings))
        self._reads |= reads_in(code)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._watch(owner, name, Slot(partial(getattr, function, name), None))
        self._labels(function, owner)
        for name in (*names, *strings) if "globals" in names else names:
            if name in function.__globals__:
                self._watch(owner, name, dict_slot(function.__globals__, name))
            elif self._is_users_module(sys.modules.get(name)):  # It may be imported inside the function.
                self._queue.append(sys.modules[name])

    def _labels(self, function: Any, owner: int) -> None:
        """Attributes that the user has put on a function."""
        for name in [name for name in vars(function) if not name.startswith("_")]:
            self._watch_if_named(owner, name, dict_slot(vars(function), name))

    def _namespace(self, x: type | ModuleType, owner: int) -> None:
        self._tokens.append(_Identities([x]))
        if isinstance(x, ModuleType):
            if self._is_users_module(x):
                for name in list(vars(x)):
                    self._watch_if_named(owner, name, dict_slot(vars(x), name))
        elif _is_open(x):
            self._queue += x.__bases__
            self._equal.append(vars(x).__len__)
            for name, member in list(vars(x).items()):
                slot = Slot(partial(vars(x).get, name, MISSING), partial(setattr, x, name))
                if not name.startswith("__"):
                    self._watch_if_named(owner, name, slot)
                elif isinstance(member, FunctionType) and name not in _NOT_IMPLICIT:
                    self._watch(owner, name, slot)

    def _items(self, x: Any, owner: int) -> None:
        size = min(len(x), self._limits[id(x)][0]) if id(x) in self._limits else len(x)
        self._tokens.append(size)
        if id(x) not in self._limits and not isinstance(x, tuple):
            self._equal.append(x.__len__)
        if isinstance(x, list):
            self._lists.append((x, len(x)))
        if isinstance(x, set):
            self._tokens.append(frozenset(x))
            self._equal.append(x.copy)
        elif size > _MOST_ITEMS:
            held = _Identities(x, size)
            self._tokens.append(held)
            self._equal.append(lambda: held == _Identities(x, size))
        elif isinstance(x, dict):
            for key in list(x):
                self._watch(owner, key, dict_slot(x, key))
        else:
            for k in range(size):
                put = None if isinstance(x, tuple) else partial(setitem, x, k)
                self._watch(owner, k, Slot(partial(getitem, x, k), put))

    def _attributes(self, x: Any, owner: int) -> bool:
        """False if the object keeps whatever state it has to itself."""
        if not _is_open(type(x)) and type(x).__name__ not in _NAMESPACES:
            return False
        slots = {
            name: Slot(partial(getattr, x, name, MISSING), partial(member.__set__, x), True)
            for kind in filter(_is_open, type(x).__mro__)
            if "__slots__" in vars(kind)
            for name, member in vars(kind).items()
            if isinstance(member, MemberDescriptorType)
        }
        if isinstance(held := getattr(x, "__dict__", None), dict):
            self._equal.append(held.__len__)
            slots |= {name: dict_slot(held, name)._replace(is_attribute=True) for name in held}
        self._queue.append(type(x))
        for name, slot in slots.items():
            (self._watch if is_container_object(x) else self._watch_if_named)(owner, name, slot)
        return bool(slots) or held is not None

    def _is_users_module(self, x: object) -> bool:
        return isinstance(x, ModuleType) and self._is_users(x.__name__, vars(x).get("__file__") or "")

    def _is_users(self, module: str, file: str) -> bool:
        """Whether code is the user's own, and not an installed library's."""
        if _is_standard(module) or _package(module) == "glasswork":
            return False
        return _package(module) == self._home or not ("site-packages" in file or "dist-packages" in file)


class _Identities:
    """Equal if the first `count` items, or keys and values, are the very same. It keeps them alive."""

    def __init__(self, items: Any, count: int = 1) -> None:
        self._all = [*items, *items.values()] if isinstance(items, dict) else list(islice(items, count))

    def __eq__(self, other: Any) -> bool:
        is_like = isinstance(other, _Identities) and len(other._all) == len(self._all)
        return is_like and all(map(is_, self._all, other._all))

    def __hash__(self) -> int:
        return id(self._all[0])


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


def _is_standard(module: str) -> bool:
    return _package(module) in sys.stdlib_module_names or _package(module) == "numpy"


def _is_open(kind: type) -> bool:
    module = str(kind.__module__)
    return not _is_standard(module) and not module.startswith(_MACHINERY)


def _is_wrapper(x: object) -> bool:
    """As a jitted or a cached function is. The rest of its state is no concern of a trace's."""
    return not _is_open(type(x)) and "__wrapped__" in getattr(x, "__dict__", ())


def _is_filled(cell: CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
