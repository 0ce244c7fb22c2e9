"""Reads and writes the text that forces one choice, `LAYER:CHOICE=VALUE`, as the `force` option takes it.

The value is JSON, as in a tactics file, but a name needs no quotes. A layer's name stands as it is, or else
as a JSON string, which can spell characters that a terminal would not show.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from glasswork.errors import OptionError
from glasswork.ir.choices import Json, Layers, merged

_FORCED = re.compile(r"(.+):(\w+)=([^=]+)", re.DOTALL)
_NAME = re.compile(r"[A-Za-z]\w*")


def parse_forced(text: str) -> tuple[str, str, Json]:
    """Returns the layer, the choice's name and its value."""
    if found := _FORCED.fullmatch(text):
        layer, name, value = found.groups()
        with suppress(ValueError, RecursionError):
            is_name = _NAME.fullmatch(value) and value not in ("true", "false")
            layer = json.loads(layer) if layer.startswith('"') else layer
            return layer, name, value if is_name else json.loads(value)
    raise OptionError(f"expected LAYER:CHOICE=VALUE, with a name or JSON as the value, but found {text!r}.")


def with_forced(layers: Layers, texts: Iterable[str]) -> Layers:
    """Returns a tactics file's choices with these put over them."""
    return merged(layers, *({layer: {name: value}} for layer, name, value in map(parse_forced, texts)))


def force_flag(layer: str, name: str, value: Json) -> str:
    """Returns the flag that forces a value, quoted for a shell."""
    is_plain = layer and layer.isprintable() and not layer.startswith('"')
    is_name = isinstance(value, str) and _NAME.fullmatch(value)
    spelled = value if is_name else json.dumps(value, separators=(",", ":"))
    return shlex.join(["--force", f"{layer if is_plain else json.dumps(layer)}:{name}={spelled}"])
