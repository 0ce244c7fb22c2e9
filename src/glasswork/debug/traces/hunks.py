"""Finds the lines that differ between two listings, and the parts that differ between two choices.

One more instruction renumbers all the values after it, and one more loop indents them. Neither should make
every line look new, so a diff can pass over both.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from glasswork.ir.choices import Json

GAP = "..."
_CONTEXT = 2
# A value or a buffer in a kernel or its loops, and a register or a label in LLVM's text.
_NUMBERED = re.compile(r"\b([vbtp])\d+\b|(%[A-Za-z_.]*)\d+\b|^([A-Za-z_.]+)\d+(?=:$)")


class DiffRow(NamedTuple):
    """Holds a line of either side, or one of each that match. A row with neither is a gap."""

    a: str | None
    b: str | None


def differing_lines(a: Sequence[str], b: Sequence[str], *, exact: bool = False) -> list[str]:
    """Returns a diff's lines, each a GAP or starting with `-`, `+` or a space. Equal lists give none."""
    return [
        (GAP if old is None else f"- {old}") if new is None else f"{'+' if old is None else ' '} {new}"
        for old, new in differing_rows(a, b, exact=exact)
    ]


def differing_rows(a: Sequence[str], b: Sequence[str], *, exact: bool = False) -> list[DiffRow]:
    if exact:
        return list(_rows(a, b, SequenceMatcher(None, a, b)))
    loose = SequenceMatcher(None, list(map(_bare, a)), list(map(_bare, b)))
    return list(_rows(a, b, loose)) or differing_rows(a, b, exact=True)


def _bare(line: str) -> str:
    return _NUMBERED.sub(r"\1\2\3", line.strip())


def _rows(a: Sequence[str], b: Sequence[str], matcher: SequenceMatcher[str]) -> Iterator[DiffRow]:
    for number, hunk in enumerate(matcher.get_grouped_opcodes(_CONTEXT)):
        if number:
            yield DiffRow(None, None)
        for tag, a_start, a_end, b_start, b_end in hunk:
            if tag == "equal":
                yield from map(DiffRow, a[a_start:a_end], b[b_start:b_end])
            else:
                yield from (DiffRow(line, None) for line in a[a_start:a_end])
                yield from (DiffRow(None, line) for line in b[b_start:b_end])


def differing_parts(a: Json, b: Json) -> list[str]:
    """Returns each changed part as in `tile.i0 3 -> 2`. A value that is no record is one bare part."""
    if not (isinstance(a, dict) and isinstance(b, dict)):
        return [f"{value_text(a)} -> {value_text(b)}"]
    old, new = _parts(a), _parts(b)
    changed = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return [f"{name} {value_text(old.get(name))} -> {value_text(new.get(name))}" for name in changed]


def value_text(value: Json) -> str:
    if value is None or isinstance(value, bool):
        return {None: "none", True: "on", False: "off"}[value]
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")


def tactic_lines(tactic: Json) -> list[str]:
    """Returns a line for each stage, and one for the tasks."""
    if not count_stages(tactic):
        return [f"tactic {json.dumps(tactic)}"]
    rest = {name: value for name, value in tactic.items() if name != "stages"}
    return [*(f"stage {json.dumps(stage)}" for stage in tactic["stages"]), f"tasks {json.dumps(rest)}"]


def count_stages(tactic: Json) -> int:
    return len(tactic["stages"]) if isinstance(tactic, dict) and type(tactic.get("stages")) is list else 0


def _parts(tactic: dict[str, Json]) -> dict[str, Json]:
    """Flattens a tactic into named parts. The stages are numbered only if there are several."""
    records = {"": tactic}
    if stages := count_stages(tactic):
        records = {f"stage{k}." * (stages > 1): stage for k, stage in enumerate(tactic["stages"])}
        records["tasks."] = {name: value for name, value in tactic.items() if name != "stages"}
    parts: dict[str, Json] = {}
    for prefix, record in records.items():
        for name, value in record.items() if isinstance(record, dict) else [("", record)]:
            inner = {f".{axis}": x for axis, x in value.items()} if isinstance(value, dict) else {"": value}
            parts |= {f"{prefix}{name}{axis}": x for axis, x in inner.items()}
    return parts
