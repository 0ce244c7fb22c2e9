"""The places where Python keeps what a jitted function can reach, and a fast way to read many of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import repeat
from operator import call, setitem
from typing import Any, NamedTuple

MISSING = object()


class Slot(NamedTuple):
    """Where something is kept."""

    get: Callable[[], Any]
    set: Callable[[Any], None] | None
    is_attribute: bool = False
    entry: tuple[dict[Any, Any], Hashable] | None = None  # the dict and the key, if it is in one


def dict_slot(table: dict[Any, Any], key: Hashable) -> Slot:
    return Slot(partial(dict.get, table, key, MISSING), partial(setitem, table, key), entry=(table, key))


def in_reading_order(slots: Sequence[Slot]) -> list[Slot]:
    return sorted(slots, key=lambda slot: slot.entry is None)


def reader(slots: Sequence[Slot]) -> Callable[[], list[Any]]:
    """Reads slots that are in reading order.

    A model has thousands, nearly all in dicts, and its weights push them out of the cache between calls.
    Flat lists touch far less memory than a `get` for each.
    """
    tables = [slot.entry[0] for slot in slots if slot.entry]
    keys = [slot.entry[1] for slot in slots if slot.entry]
    others, missing = [slot.get for slot in slots if not slot.entry], repeat(MISSING)
    if not slots:
        return list
    return lambda: [*map(dict.get, tables, keys, missing), *map(call, others)]
