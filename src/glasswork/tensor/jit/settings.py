"""The settings that C code keeps, or reads in passing, as in a division or a format."""

from __future__ import annotations

import abc
import locale
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import lru_cache, partial
from typing import Any

import numpy as np

from glasswork.ir.dtype import Array
from glasswork.tensor.jit.native import is_console, is_standard

_LOCAL_NUMBER = re.compile(r"(^|:)[-+ <>^=#.\d]*n($|})")  # a format such as "{:n}"
_CONSOLE_SETTINGS = {"encoding", "errors", "line_buffering", "write_through", "closed", "name", "mode"}


def settings_for(objects: Sequence[object], names: set[str]) -> Iterator[Callable[[], object]]:
    """Yields a reader of each setting that may matter to code which reaches these objects and names."""
    classes = [x for x in objects if isinstance(x, type)]
    if any(x is warnings or x is warnings.warn for x in objects) or any(
        issubclass(x, Warning | warnings.catch_warnings) for x in classes
    ):
        yield lambda: tuple(warnings.filters)
    if "isinstance" in names and any(
        type(x) is abc.ABCMeta and not is_standard(x.__module__) for x in classes
    ):
        yield abc.get_cache_token  # It changes when a class is registered as a subclass.
    if any(x is np or isinstance(x, np.ndarray | np.ufunc) for x in objects):
        yield lambda: _numpy_errors(_NUMPY_ERRORS.get())
    if any(map(_LOCAL_NUMBER.search, names)):
        yield partial(locale.setlocale, locale.LC_NUMERIC)
    for console in filter(is_console, objects):
        yield from [partial(getattr, console, name, None) for name in sorted(names & _CONSOLE_SETTINGS)]
        if "isatty" in names:
            yield partial(_is_terminal, console)
    if not names.isdisjoint(("flags", "strides")):
        yield from [partial(_layout, x) for x in objects if isinstance(x, np.ndarray)]


def may_ask_date(objects: Sequence[object], names: set[str]) -> bool:
    """Says whether code that reaches these has both NumPy's dates and a word that makes them read a clock."""
    words = names | {x for x in objects if isinstance(x, str)}
    if not any(word.lower() in ("now", "today", "local") for word in words):
        return False
    dtypes = [x.dtype if isinstance(x, np.ndarray | np.generic) else x for x in objects]
    has_dates = any(isinstance(x, np.dtype) and x.kind == "M" for x in dtypes)
    return has_dates or any(re.match(r"[<>=]?(M8|datetime64)", word) for word in words)


def _is_terminal(console: Any) -> bool:
    with suppress(AttributeError, ValueError):  # A console may lack the method, or be closed.
        return bool(console.isatty())
    return False


def _layout(array: Array) -> Hashable:
    return array.flags.num, array.strides


@lru_cache(1)
def _numpy_errors(_state: object) -> Hashable:
    """Returns `np.geterr()`, which takes too long to be asked on every call."""
    return tuple(np.geterr().values())


# NumPy keeps its handling of errors in the one context variable that `seterr` sets.
(_NUMPY_ERRORS,) = Context().run(lambda: np.seterr(all="ignore") and copy_context())
