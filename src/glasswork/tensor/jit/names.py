"""Lists the names in a piece of code, which bound what it can read."""

from __future__ import annotations

import dis
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

REFLECTION = frozenset(
    {
        "getattr",
        "setattr",
        "vars",
        "__dict__",
        "__getattribute__",
        "asdict",
        "astuple",
        "attrgetter",
        "getmembers",
    }
)


class Names(NamedTuple):
    attributes: list[str]  # with the strings, since any of them may name an attribute
    variables: list[str]  # the globals
    imports: list[str]
    passed: list[str]  # what is not called on the spot: `stat` in `map(os.stat, paths)`, but not `map`


@lru_cache(4096)
def names_in(code: CodeType) -> Names:
    """Returns what the code and its inner functions name."""
    codes = [code]
    for each in codes:
        codes += [x for x in each.co_consts if isinstance(x, CodeType)]
    steps = [step for each in codes for step in dis.get_instructions(each)]
    strings = [x for each in codes for x in each.co_consts if isinstance(x, str)]
    names = [step.argval for step in steps if step.opcode in dis.hasname and not _is_global(step)] + strings
    names += [field for x in strings if "{" in x for field in re.findall(r"\.(\w+)", x)]  # "{0.rate}"
    names += ["getattr" for step in steps if step.opname == "MATCH_CLASS"]  # A pattern reads any attribute.
    variables = [step.argval for step in steps if _is_global(step)]
    imports = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    # A call starts at the same place in the source as the function that it calls.
    calls = {_start(step) for step in steps if step.opname.startswith("CALL")} - {None}
    passed = [step.argval for step in steps if _is_read(step) and _start(step) not in calls]
    return Names(names, variables, imports, passed + strings * (not REFLECTION.isdisjoint(names + variables)))


def _is_global(step: dis.Instruction) -> bool:
    return step.opname.endswith(("_GLOBAL", "LOAD_NAME"))


def _is_read(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "IMPORT_FROM")


def _start(step: dis.Instruction) -> object:
    place = step.positions
    return None if place is None or place.col_offset is None else (place.lineno, place.col_offset)
