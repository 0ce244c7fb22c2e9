"""Finds all that a function can reach besides its arguments, so that a stale trace of it is never used.

The walk starts at the function, at the arguments that are objects, and at the code that earlier traces were
seen to run. It follows closures, defaults, globals, items, methods and attributes. Tensors and numbers are
its *leaves*, whose changes a trace may be able to follow. All else is *structure*, and goes into a key.

An attribute is followed only if some code on the way has its name: a trainer's list of losses, which the
traced step never looks at, must not cause a trace each time it grows.
"""

from __future__ import annotations

import builtins
import gc
import inspect
import pickle
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from logging import Filterer, Logger, Manager
from operator import call, getitem, is_, setitem
from queue import Queue
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from glasswork.tensor.jit.constants import STATIC, has_address, is_constant, is_leaf_number, static_token
from glasswork.tensor.jit.holders import contents_of, references_of
from glasswork.tensor.jit.names import REFLECTION, names_in
from glasswork.tensor.jit.native import (
    IMPURE_NAMES,
    LEVEL_QUERIES,
    MACHINERY,
    is_console,
    is_foreign,
    is_immutable,
    is_impure,
    is_opaque,
    is_readable,
    package_of,
)
from glasswork.tensor.jit.observer import SHOW_ADDRESSES, Observations
from glasswork.tensor.jit.settings import may_ask_date, settings_for
from glasswork.tensor.jit.slots import (
    MISSING,
    Accessor,
    Identities,
    attribute_slot,
    dict_slot,
    elements_of,
    member_slot,
    reader,
    watch_elements,
)
from glasswork.tensor.lazy.numbers import plain
from glasswork.tensor.lazy.tree import is_container_object
from glasswork.tensor.tensor import Tensor

_MOST_SLOTS = 4096  # The items of a larger container are compared all at once, which takes far less time.
_SELDOM_RUN = ("__init__", "__post_init__", "__new__", "__repr__", "__str__", "__eq__", "__hash__", "__del__")
_CACHED: Any = type(lru_cache(abs))
_COLLECTIONS = (UserDict, UserList, ChainMap, Queue)
# A trace that draws from a NumPy generator is seen to change it. These use its state and may not change it.
_USES_OF_RANDOM_STATE = ("get_state", "set_state", "seed", "bit_generator", "deepcopy")


class Captures:
    """A snapshot of all that a function reaches, and that `Observer` saw it use in earlier traces."""

    def __init__(self, function: object, objects: Sequence[object], seen: Observations) -> None:
        self.slots: list[Accessor] = []  # where the leaves are kept
        self.links: list[Accessor] = []  # where the structure is kept
        self.objects: list[Any] = []  # all that were passed, each once
        self.stream: str | None = None  # something whose use cannot be seen, such as an iterator
        self.reaches_type = False  # It can get the real `type`, which no stand-in for a number deceives.
        self._ran, self._inspected = seen.code, seen.inspected
        self._uses_addresses = seen.uses_addresses
        self._home = package_of(getattr(function, "__module__", None))
        self._tokens: list[object] = []
        self._numbers: dict[int, int] = {}  # of the objects, by id
        self._probes: list[Callable[[], Any]] = []  # Their results must stay equal.
        self._globals: set[tuple[int, str]] = set()
        self._names: set[str] = set()
        self._passed: set[str] = set()  # the names that some code reads without calling them
        self._impure: list[tuple[Hashable, Any]] = []  # C functions with state, and the names of their slots
        self._waiting: dict[str, list[tuple[object, Accessor, bool]]] = {}
        self._queue = deque([function, *objects])
        self._drain()
        for code, scope in seen.code.items():  # These come last, so the key changes only if they add to it.
            self._code(code, scope)
        for name, slot in seen.slots.items():
            self._watch(None, name, slot)
        self._drain()
        for logger in seen.loggers:
            if not self._names.isdisjoint({*LEVEL_QUERIES, *vars(logger)} - {"name"}):
                self._queue.append(logger)
        self._drain()
        self._waiting.clear()
        self._finish()
        self.key = tuple(self._tokens)
        self.leaves, self._read_links = reader(self.slots), reader(self.links)
        self.linked, self._probed = self._read_links(), list(map(call, self._probes))
        self._kinds = list(map(type, self.leaves()))

    def slot(self, number: int) -> Accessor:
        """Returns a slot by its number. The leaves' slots are numbered first, and then the links."""
        return self.slots[number] if number < len(self.slots) else self.links[number - len(self.slots)]

    def read(self) -> list[Any] | None:
        """Returns the leaves as they are now, or None if the structure may have changed."""
        try:
            if not all(map(is_, self._read_links(), self.linked)):
                return None
            leaves = self.leaves()
            if [*map(call, self._probes)] == self._probed and (
                not leaves or [*map(type, leaves)] == self._kinds
            ):
                return leaves
        except (LookupError, ValueError, BufferError):  # An item, or a cell's contents, has gone.
            pass
        return None

    def reads_clock(self, arguments: Sequence[object]) -> bool:
        """Says whether NumPy may be asked for a date such as "now". The arguments are given as tokens."""
        constants = [x[1] for x in (*arguments, *self.key) if type(x) is tuple and len(x) == 2]
        return may_ask_date([*constants, *self.objects], self._names)

    def _finish(self) -> None:
        """Adds what depends on all the names and objects that the walk has met."""
        for name, function in self._impure:
            if name in self._passed:  # `Observer` sees a call from Python, but none from C.
                self.stream = f"it can call {function.__qualname__}"
        if self._uses_addresses or "__hash__" in self._names or not self._passed.isdisjoint(SHOW_ADDRESSES):
            self._tokens.append(Identities([x for x in self.objects if _shows_address(x)]))
        for get in settings_for(self.objects, self._names):
            self._tokens.append(get())
            self._probes.append(get)

    def _drain(self) -> None:
        while self._queue:
            x = self._queue.popleft()
            if isinstance(x, STATIC):
                self._tokens.append(static_token(x))
                self._mention([x] if isinstance(x, str) else [])  # It may be given to `getattr`.
                if is_constant(x):
                    continue
            if id(x) in self._numbers:
                self._tokens.append(self._numbers[id(x)])
            else:
                self._numbers[id(x)] = len(self.objects)
                self.objects.append(x)
                self._tokens.append(type(x))
                self._visit(x, self._numbers[id(x)])

    def _follow(self, items: Iterable[object]) -> None:
        """Looks inside those items that can change while they stay in their places."""
        self._queue += [item for item in items if not (isinstance(item, Tensor) or is_constant(item))]

    def _visit(self, x: Any, owner: int) -> None:
        if is_console(x):
            return
        self.reaches_type |= x is type
        if x is sys.modules:
            self.stream = "it can reach sys.modules"
            return
        if isinstance(x, Iterator):
            self.stream = f"it can reach a {type(x).__name__}"
        elif is_impure(x):
            self.stream = f"it can call {x.__qualname__}"
        elif is_opaque(x) and (callable(x) or elements_of(x) is None):
            name = x.__name__ if isinstance(x, type) else f"a {type(x).__name__}"
            self.stream = f"it can reach {name}, whose state cannot be watched"
        elif isinstance(x, np.random.Generator | np.random.RandomState | np.random.BitGenerator):
            state = Accessor(partial(pickle.dumps, x))
            for name in ("state",) if isinstance(x, np.random.BitGenerator) else _USES_OF_RANDOM_STATE:
                self._watch_if_named(owner, name, state, False)
        elif isinstance(x, Logger):
            self._tokens.append(_levels(x))
            self._probes.append(partial(_levels, x))
        self._queue += (contents := contents_of(x))
        for slot in references_of(x):
            self._watch(owner, None, slot)
        if isinstance(x, FunctionType | type) and is_foreign(x.__module__):
            for name in ("__name__", "__qualname__", "__doc__"):
                self._watch_if_named(owner, name, Accessor(partial(getattr, x, name)), False)
        if isinstance(x, FunctionType):
            self._function(x, owner)
        elif isinstance(x, type | ModuleType):
            self._namespace(x, owner)
        elif isinstance(x, list | tuple | deque | dict | set):
            self._items(x, owner)
            self._attributes(x, owner)
        elif isinstance(x, STATIC) and not isinstance(x, np.void):
            self._follow(x if isinstance(x, frozenset) else [x.value] if isinstance(x, Enum) else ())
            self._attributes(x, owner)
        elif not isinstance(x, Tensor) and (elements := elements_of(x)) is not None:
            token, probe = watch_elements(x, elements)
            self._tokens.append(token)
            self._probes.append(probe)
            if isinstance(x, np.ndarray) and type(x) is not np.ndarray:  # It may have a mask, for one.
                self._attributes(x, owner)
        elif isinstance(x, np.void):
            self.stream = "it can reach a record that holds objects"
        elif isinstance(x, np.ndarray):
            self._all_items(lambda: x.flat)
        elif isinstance(x, _CACHED) and self._has_watched_results(x.__wrapped__):
            self._all_items(partial(gc.get_referents, x))  # These are the function and its stored results.
        elif not self._attributes(x, owner) and not contents:
            self._tokens.append(Identities([x]))

    def _watch(self, owner: object, name: Hashable, slot: Accessor, is_named: bool = True) -> None:
        value = slot.get()
        self._tokens.append((owner, name))
        if isinstance(value, Tensor) or (slot.set and is_leaf_number(value)):
            self._tokens.append(type(plain(value)))
            self.slots.append(slot)
            return
        self.links.append(slot)
        if is_named and is_impure(value):
            self._tokens.append(value)
            self._impure.append((name, value))
        elif not (value is type and (owner, name) == ("builtins", "type")):  # `Observer` shadows that name.
            self._queue.append(value)

    def _watch_if_named(self, owner: object, name: str, slot: Accessor, is_data: bool) -> None:
        """Watches a slot once some code names it. Code that uses reflection may read any data unnamed."""
        if name in self._names or (
            is_data and not REFLECTION.isdisjoint(self._names) and not _is_hidden(slot)
        ):
            self._watch(owner, name, slot)
        else:
            self._waiting.setdefault(name, []).append((owner, slot, is_data))

    def _mention(self, names: Iterable[str]) -> None:
        fresh = [name for name in names if name not in self._names]
        self._names.update(fresh)
        for name in fresh if REFLECTION.isdisjoint(fresh) else list(self._waiting):
            for owner, slot, is_data in self._waiting.pop(name, ()):
                self._watch_if_named(owner, name, slot, is_data)

    def _function(self, function: FunctionType, owner: int) -> None:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        self._tokens.append(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                self._watch(owner, name, attribute_slot(cell, "cell_contents"))
        if not is_readable(module):
            return
        for name in [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]:
            self._watch(owner, name, Accessor(partial(getattr, function, name)))
        self._probes.append(vars(function).__len__)
        for name in list(vars(function)):
            self._watch_if_named(owner, name, dict_slot(vars(function), name), False)
        if self._is_users(function.__globals__):
            self._probes.append(partial(getattr, function, "__code__"))
            self._code(code, function.__globals__)
        else:  # A library is too large to follow whole. Its globals count once its code is seen to run.
            self._mention(name for name in names_in(code).attributes if name not in REFLECTION)

    def _code(self, code: CodeType, scope: dict[str, Any]) -> None:
        attributes, variables, imports, passed = names_in(code)
        names = attributes + [x for x in variables if x != "type"]  # A plain `type` is not `builtins.type`.
        self._passed.update(passed)
        is_users = bool(scope) and self._is_users(scope)
        self._mention(names if is_users else (x for x in names if x not in REFLECTION))
        relative = (f"{scope.get('__package__')}.{name}".rstrip(".") for name in imports)
        wanted = [(scope, name) for name in variables]
        if "globals" in variables:
            wanted += [(scope, name) for name in (*attributes, *[x for x in scope if _is_data(x, scope[x])])]
        wanted += [(sys.modules, name) for name in (*imports, *map(package_of, imports), *relative)]
        wanted += [(vars(builtins), name) for name in variables if is_users and name not in scope]
        if not is_users and any(table.get(name) is sys for table, name in wanted):
            # Libraries often name `sys.modules`, and `Observer` notes which of its entries they read.
            wanted += [(vars(sys), name) for name in attributes if name != "modules"]
        for table, name in wanted:
            # The user may yet define a name that is missing.
            if (is_users or table.get(name, sys) is not sys) and (id(table), name) not in self._globals:
                self._globals.add((id(table), name))
                self._watch(table.get("__name__"), name, dict_slot(table, name))

    def _namespace(self, x: type | ModuleType, owner: int) -> None:
        self._tokens.append(Identities([x]))
        if isinstance(x, ModuleType):
            is_users = self._is_users(vars(x))
            # `patches` looks after Glasswork. With a stream, there is no need to walk a large library.
            if package_of(x.__name__) != "glasswork" and (is_users or not self.stream):
                self._probes.append(vars(x).__len__)
                for name, member in list(vars(x).items()):
                    slot = dict_slot(vars(x), name)
                    if name == "__getattr__" and is_users:
                        self._watch(owner, name, slot)
                    elif is_users or member is not sys:
                        self._watch_if_named(owner, name, slot, is_users and _is_data(name, member))
        elif is_immutable(x):
            for name in IMPURE_NAMES:
                self._impure += [(name, method)] if is_impure(method := getattr(x, name, None)) else []
        elif not str(x.__module__).startswith(MACHINERY):
            is_open = is_readable(x.__module__)
            self._follow(x.__members__.values() if issubclass(x, Enum) else ())
            self._queue += [kind for kind in (*x.__bases__, type(x)) if kind is not type]
            self._probes.append(vars(x).__len__)
            if is_foreign(x.__module__):
                self._probes.append(partial(getattr, x, "__bases__"))
            for name, member in list(vars(x).items()):
                slot = Accessor(partial(vars(x).get, name, MISSING), partial(setattr, x, name))
                method = member.__func__ if isinstance(member, staticmethod | classmethod) else member
                if not name.startswith("__"):
                    self._watch_if_named(owner, name, slot, is_open and not hasattr(member, "__get__"))
                elif not is_open or name in ("__dict__", "__weakref__", "__slotnames__"):
                    continue
                elif not isinstance(method, FunctionType):
                    self._watch_if_named(owner, name, slot, False)
                elif (method is member and name not in _SELDOM_RUN) or self._ran_closure(method):
                    self._watch(owner, name, slot)
                else:  # Its code is read once it runs. It names every attribute, if a dataclass made it.
                    self._tokens.append(method.__code__)
                    self._probes.append(slot.get)

    def _ran_closure(self, method: FunctionType) -> bool:
        """Says whether a method that was seen to run has a closure or defaults that its code hides."""
        defaults = *(method.__defaults__ or ()), *(method.__kwdefaults__ or {}).values()
        has_closure = method.__code__.co_freevars not in ((), ("__class__",))
        return method.__code__ in self._ran and (has_closure or not all(map(is_constant, defaults)))

    def _items(self, x: Any, owner: int) -> None:
        if isinstance(x, set) or len(x) > _MOST_SLOTS:
            self._all_items(lambda: x)
        elif isinstance(x, dict):
            self._probes.append(partial(list, x))
            if not all(type(key) is str for key in x):  # 1, 1.0 and True are equal keys.
                self._tokens.append(tuple(map(type, x)))
                self._probes.append(lambda: list(map(type, x)))
            self._follow(x)
            for key in list(x):
                self._watch(owner, key, dict_slot(x, key), False)
            self._uses_addresses |= any(map(has_address, x))
        else:
            self._probes.append(x.__len__)
            for k in range(len(x)):
                put = None if isinstance(x, tuple) else partial(setitem, x, k)
                self._watch(owner, k, Accessor(partial(getitem, x, k), put), False)

    def _all_items(self, get: Callable[[], Any]) -> None:
        held = Identities(get())
        self._tokens.append(held)
        self._probes.append(lambda: held == Identities(get()))
        self._follow(held.items)

    def _attributes(self, x: Any, owner: int) -> bool:
        """Watches an object's attributes. Returns False if it has none that can be seen."""
        kind, held = type(x), _own_dict(x)
        slots = {name: dict_slot(held, name) for name in held} if isinstance(held, dict) else {}
        if str(kind.__module__).startswith(MACHINERY):  # A jitted function stands for the one that it wraps.
            is_wrapper = "__wrapped__" in slots
            slots = {k: slots[k] for k in slots if is_wrapper and (k == "__wrapped__" or k[0] != "_")}
        else:
            if isinstance(held, dict):
                self._probes.append(lambda: (type(x), x.__dict__ is held, len(held)))
            for base in [base for base in kind.__mro__ if "__slots__" in vars(base)]:
                members = [each for each in vars(base).values() if isinstance(each, MemberDescriptorType)]
                slots |= {member.__name__: member_slot(x, member) for member in members}
        # Python's own code and Glasswork's are not read for names, so whatever they may look at counts.
        all_count = not is_readable(kind.__module__) or is_container_object(x) or isinstance(x, _COLLECTIONS)
        all_count = all_count or kind in self._inspected
        is_logging = isinstance(x, Filterer | Manager)  # `Observer` notes what their methods tell the user.
        self._queue.append(kind)
        for name, slot in slots.items():
            slot = slot._replace(varies=name in getattr(kind, "__glasswork_varying__", ()))
            if all_count and not is_logging and not _is_hidden(slot):
                self._watch(owner, name, slot)
            else:
                self._watch_if_named(owner, name, slot, not is_logging)
        return bool(slots) or (held is not None and is_readable(kind.__module__))

    def _has_watched_results(self, cached: Any) -> bool:
        """Says whether a cache is watched. A library's may grow with any use, unless it has one result."""
        if not isinstance(cached, FunctionType):
            return True
        is_single = is_foreign(cached.__module__) and not inspect.signature(cached).parameters
        return is_single or self._is_users(cached.__globals__)

    def _is_users(self, scope: Mapping[str, Any]) -> bool:
        """Says whether a module, given by its globals, is the user's own and not an installed library's."""
        package, file = package_of(scope.get("__name__")), scope.get("__file__") or ""
        if not is_foreign(package):
            return False
        return package == self._home or not ("site-packages" in file or "dist-packages" in file)


def _is_data(name: str, member: object) -> bool:
    """Says whether a module's global is one that reflection may be used to read."""
    return not callable(member) and not name.startswith("__")


def _own_dict(x: Any) -> object:
    """Returns an object's `__dict__`, or None. It does not ask `__getattr__`, which may raise anything."""
    kind: Any = type(x)
    with suppress(AttributeError):
        return None if kind is MethodType else kind.__getattribute__(x, "__dict__")
    return None


def _shows_address(x: object) -> bool:
    kind: Any = type(x)
    return kind.__hash__ is object.__hash__ or kind.__repr__ is object.__repr__


def _levels(logger: Logger) -> Hashable:
    return logger.getEffectiveLevel(), logger.manager.disable, logger.disabled


def _is_hidden(slot: Accessor) -> bool:
    """Says whether a slot holds what cannot be watched, as a tokenizer. That counts only if code names it."""
    x = slot.get()
    return is_impure(x) or (is_opaque(x) and not isinstance(x, Iterator) and elements_of(x) is None)
