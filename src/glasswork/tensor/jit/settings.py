"""The settings of the process that C code reads in passing, as in a division or a format."""

from __future__ import annotations

import abc
import locale
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import Context, copy_context
from functools import lru_cache, partial

import numpy as np

from glasswork.tensor.jit.native import is_standard

_LOCAL_NUMBER = re.compile(r"(^|:)[-+ <>^=#.\d]*n($|})")  # a format such as "{:n}"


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


@lru_cache(1)
def _numpy_errors(_state: object) -> Hashable:
    """Returns `np.geterr()`, which takes too long to be asked on every call."""
    return tuple(np.geterr().values())


# NumPy keeps its handling of errors in the one context variable that `seterr` sets.
(_NUMPY_ERRORS,) = Context().run(lambda: np.seterr(all="ignore") and copy_context())
