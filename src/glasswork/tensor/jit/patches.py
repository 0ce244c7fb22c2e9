"""Notices a patch, such as `gw.sin = ...`, to the code that `Captures` does not look into.

That code is Glasswork's, NumPy's and that of Python's pure modules. Its variables and attributes are
compared, but only those that a trace has used, and no deeper than the items of a table.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import product
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

from glasswork.tensor.jit.names import names_in
from glasswork.tensor.jit.native import is_foreign, is_immutable, is_pure_module, is_standard, package_of
from glasswork.tensor.jit.slots import Accessor, dict_slot
from glasswork.tensor.tensor import Tensor

_Ran: TypeAlias = Mapping[CodeType, dict[str, Any]]  # code, with its globals
_PUBLIC_MODULES = ("glasswork", "glasswork.nn", "glasswork.optim", "glasswork.random")


def patchable_slots(pure: _Ran, others: _Ran, entries: set[Hashable]) -> Iterator[Accessor]:
    """Yields the places through which a trace used such code.

    The arguments are the code that ran: that of pure modules, that of the user and other libraries, and the
    functions of Glasswork that those called, as `entry_of` gives them.
    """
    asked = {name for code in others for name in names_in(code).attributes}
    for owner in (Tensor, *[sys.modules[name] for name in _PUBLIC_MODULES if name in sys.modules]):
        for name, x in list((table := _table_of(owner)).items()):
            if name in asked or is_patch(x) or _is_among(x, entries):
                yield dict_slot(table, name)
    # No code names the method behind an operator, so a method counts because it ran.
    ran = {**pure, **others}
    for scope in {id(x): x for x in ran.values() if is_standard(x.get("__name__"))}.values():
        for table in [_table_of(x) for x in list(scope.values()) if isinstance(x, type)]:
            yield from [dict_slot(table, name) for name, x in table.items() if _code_of(x) in ran]
    attributes = {name for code in pure for name in names_in(code).attributes}
    pending = [(scope, x) for code, scope in pure.items() for x in names_in(code).variables if x in scope]
    seen = set()
    for table, name in pending:
        if (id(table), name) not in seen:
            seen.add((id(table), name))
            yield dict_slot(table, name)
            tables = _tables_in(table.get(name))
            # An attribute is looked up in each table in turn, so a patch to an earlier one would hide it.
            for k, inner in enumerate(tables):
                pending += product(tables[: k + 1], attributes & inner.keys())


def entry_of(frame: FrameType) -> Hashable:
    """Returns a key for a function of Glasswork that is running. Operators differ only in their closures."""
    return frame.f_code, *[id(frame.f_locals.get(name)) for name in frame.f_code.co_freevars]


def is_patch(x: object) -> bool:
    """Says whether something is a callable from elsewhere, which may have state of its own."""
    if isinstance(x, FunctionType):
        return is_foreign(x.__globals__.get("__name__"))
    may_have_state = not is_pure_module(home := type(x).__module__) and package_of(home) != "glasswork"
    return callable(x) and not isinstance(x, type) and (may_have_state or isinstance(x, partial | MethodType))


def _is_among(x: Any, entries: set[Hashable]) -> bool:
    cells = x.__closure__ if isinstance(x, FunctionType) else None
    return (_code_of(x), *[id(cell.cell_contents) for cell in cells or ()]) in entries


def _code_of(x: object) -> CodeType | None:
    function = x.fget if isinstance(x, property) else x
    return function.__code__ if isinstance(function, FunctionType) else None


def _tables_in(x: object) -> list[dict[str, Any]]:
    """Returns the dicts in which the attributes of a pure module, or of its class or object, are found."""
    if isinstance(x, ModuleType):
        return [vars(x)] if is_pure_module(x.__name__) else []
    kind = x if isinstance(x, type) else type(x)
    if is_immutable(kind) or not is_pure_module(kind.__module__):
        return []
    owners = [each for each in (x, *kind.__mro__) if not (isinstance(each, type) and is_immutable(each))]
    return [_table_of(owner) for owner in owners if hasattr(owner, "__dict__")]


def _table_of(owner: object) -> dict[str, Any]:
    """Returns the dict of an object's attributes. A class shows only a proxy of it, which is slow to read."""
    return gc.get_referents(vars(owner))[0] if isinstance(owner, type) else vars(owner)
