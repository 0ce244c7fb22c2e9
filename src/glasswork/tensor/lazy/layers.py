"""The name of the layer that an operation belongs to: the module's path, if any, and the user's line."""

from __future__ import annotations

import os
import re
import sys
from contextvars import ContextVar
from functools import lru_cache

_path: ContextVar[str] = ContextVar("glasswork.layer", default="")
_sites: dict[str, tuple[str, int]] = {}  # by layer, so only as many as the program has lines and modules


class module_scope:
    """Inside the block, layers are named `outer.name/file.py:12`. Blocks nest."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        outer = _path.get()
        self._token = _path.set(f"{outer}.{self._name}" if outer else self._name)

    def __exit__(self, *_: object) -> None:
        _path.reset(self._token)


def current_layer() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("glasswork."):
        frame = frame.f_back
    return _name(_path.get(), frame.f_code.co_filename, frame.f_lineno)


@lru_cache(4096)
def _name(path: str, file: str, line: int) -> str:
    name = f"{path}{'/' * bool(path)}{os.path.basename(file)}:{line}"
    _sites[name] = file, line
    return name


def site_of(layer: str) -> tuple[str, int] | None:
    """Returns the user's file and line. A derived layer, like `model.py:12/grad`, has its source's."""
    return _sites.get(re.sub(r"(:\d+)[/#][^:]*$", r"\1", layer))
