"""What a function's code mentions, its inner functions included."""

from __future__ import annotations

import dis
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "LOAD_CONST")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "BINARY_SUBSCR", "BINARY_OP")  # With the last two, `table["key"]` reads as `key`.
_GROWING = ("append", "extend")
_CODES_KEPT = 4096


class Use(NamedTuple):
    name: object  # of a variable, a key or an attribute
    is_attribute: bool


@lru_cache(_CODES_KEPT)
def names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals and attributes that the code names, and its strings."""
    codes = _with_inner(code)
    strings = (x for each in codes for x in each.co_consts if isinstance(x, str) and x.isidentifier())
    return tuple(dict.fromkeys(x for each in codes for x in each.co_names)), tuple(dict.fromkeys(strings))


@lru_cache(_CODES_KEPT)
def reads_in(code: CodeType) -> frozenset[Use]:
    """What the code loads for any other purpose than to append to it."""
    return frozenset(
        Use(load.argval, load.opname in _ATTRIBUTES)
        for each in _with_inner(code)
        for load, after in pairwise(x for x in dis.get_instructions(each) if x.opname not in _PADDING)
        if load.opname in _VARIABLES + _ATTRIBUTES and isinstance(load.argval, str)
        if not (after.opname in _ATTRIBUTES and after.argval in _GROWING)
    )


def _with_inner(code: CodeType) -> list[CodeType]:
    codes = [code]
    for each in codes:
        codes += [x for x in each.co_consts if isinstance(x, CodeType)]
    return codes
