"""Loads the page's own files. Nothing else is ever served."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from pathlib import PurePath

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def assets() -> dict[str, str]:
    """Returns the text of each file, by name."""
    found = files("glasswork.view").joinpath("page").iterdir()
    return {x.name: x.read_text(encoding="utf-8") for x in found if PurePath(x.name).suffix in MEDIA_TYPES}
