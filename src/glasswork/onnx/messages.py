"""Puts the name of the file, layer or tensor in front of whatever goes wrong with it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from glasswork.errors import Error, ModelError


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Prefixes errors with `subject`, keeping their class. Built-in errors become a ModelError."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{subject}: {error}").with_traceback(error.__traceback__) from error.__cause__
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{subject}: it is malformed ({error})") from error
