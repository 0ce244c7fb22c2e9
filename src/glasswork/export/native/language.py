"""Defines the part of Python that the runtime is written in.

Every value is a signed 64-bit word. Arithmetic wraps, `>>` brings in zeros, and divisors are positive. Any
other object is an address, and false if it is null:

    a record      one word for each field. A field's name alone gives its place
    a list        one word for each item. Only a constant list has a length, which lies before its items
    a str         a C string
    a function    its code

A function may assign, branch, loop over a range or a constant list, call, and use `len`, `min` and `max`.
Names that it does not assign are constants of its module.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, TypeAlias, TypeVar, dataclass_transform

T = TypeVar("T")
WORD = 8  # bytes
NULL: Any = 0

CInt: TypeAlias = int  # marks a parameter that C passes in 32 bits
FIELD_NUMBERS: dict[str, int] = {}


@dataclass_transform()
def record(cls: type[T]) -> type[T]:
    """Makes the class a dataclass, whose fields the runtime can read and write."""
    made: Any = dataclass(cls)
    for number, field in enumerate(fields(made)):
        if FIELD_NUMBERS.setdefault(field.name, number) != number:
            raise TypeError(f"another record has the field {field.name!r} in another place")
    return cls


def record_bytes(cls: Any) -> int:
    return WORD * len(fields(cls))


@dataclass(frozen=True)
class Symbol:
    """Stands for a function or a record in another object file."""

    name: str
    is_own: bool = False  # Its name then starts with the library's.
    returns_int: bool = False  # of 32 bits, and not a word

    def __call__(self, *arguments: object) -> Any:
        raise TypeError(f"only translated code can call {self.name}")


@dataclass(frozen=True)
class StaticWords:
    """Stands for words that start as zeros, in each process or in each thread."""

    name: str
    count: int
    is_per_thread: bool = False


def stack_words(count: int) -> Any:
    """Returns a constant number of words, which last until the caller returns."""
    raise TypeError("only translated code has a stack")


def at(items: Any, index: int) -> Any:
    """Returns the items from this index on, without a copy."""
    return items + WORD * index
