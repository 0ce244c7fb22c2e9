"""The phrases that messages, logs and reports share."""

import re
from collections.abc import Iterable, Sequence

_STYLE = re.compile(r"\x1b\[[0-9;]*m")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[str], most: int = 12) -> str:
    """Joins the items as in `a, b and c`. Past `most` items, the rest are only counted."""
    words = list(items)
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words) or "none"


def suggestion(found: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to a message, if `found` looks like a typo for something known."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(found, list(known), 1, 0.75))


def shape_text(dims: Iterable[object]) -> str:
    """Returns a shape as `--shape` spells it."""
    return "x".join(map(str, dims)) or "scalar"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def size_text(nbytes: float) -> str:
    unit, scale = (
        ("MiB", 1 << 20) if nbytes >= 1 << 20 else ("KiB", 1 << 10) if nbytes >= 1 << 10 else ("B", 1)
    )
    return f"{nbytes / scale:.{1 if nbytes < 10 * scale else 0}f}".removesuffix(".0") + f" {unit}"


def columns(rows: Iterable[Sequence[str]], numbers: int = 0) -> list[str]:
    """Returns rows as aligned lines, with the first `numbers` columns to the right. Styles take no room."""
    table = [[(cell, len(_STYLE.sub("", cell))) for cell in row] for row in rows]
    widths = [max(length for _, length in column) for column in zip(*table, strict=True)]

    def padded(k: int, cell: str, length: int) -> str:
        room: str = " " * (widths[k] - length)
        return room + cell if k < numbers else cell + room if k < len(widths) - 1 else cell

    return ["  ".join(padded(k, *each) for k, each in enumerate(row)) for row in table]


def printable(text: str) -> str:
    """Escapes control characters, so that names from an untrusted file cannot control a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
