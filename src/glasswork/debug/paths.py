"""Checks the paths that the public functions take."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

from glasswork.errors import OptionError

AnyPath: TypeAlias = str | os.PathLike[str]


def as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise OptionError(f"expected a path, but found {value!r}.")
    return Path(os.path.expanduser(value))
