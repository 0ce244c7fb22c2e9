"""Reads and writes tactics files: one compilation's choices, as JSON to read, diff and check in.

This module knows the envelope. What a choice's value means is for the stage that makes the choice.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from glasswork.errors import MissingFileError, TacticsError
from glasswork.ir.choices import Json, Layers
from glasswork.ir.target import Target
from glasswork.support.outputs import TACTICS, declare_input, writing
from glasswork.support.wording import count
from glasswork.version import __version__

FORMAT = "glasswork-tactics"
VERSION = 1

_STALE_LINES_SHOWN = 5
_TARGET_FIELDS = ("name", "cpu", "vector_bytes", "registers", "l1_bytes", "l2_bytes", "cores")
_JSON_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


@dataclass(frozen=True)
class Tactics:
    layers: Layers = field(default_factory=dict)
    # What the choices were made for. A file that is written by hand need not say.
    model: str | None = None
    target: Mapping[str, Json] = field(default_factory=dict)


def describe_target(target: Target) -> dict[str, Json]:
    return {name: getattr(target, name) for name in _TARGET_FIELDS}


def describe_misfit(
    tactics: Tactics, stale: Sequence[str], name: str, model: str | None, target: Target, is_strict: bool
) -> str:
    """Says how a file fails to fit the graph `name`, of the model with that hash. It is empty if it fits."""
    made_for = tactics.target.get("name", target.name)
    sentences = []
    if stale:
        outcome = "`strict` makes that an error" if is_strict else "the defaults are used instead"
        sentences.append(f"{count(len(stale), 'choice')} cannot be followed for {name}, and {outcome}.")
    if (stale or made_for != target.name) and tactics.model not in (None, model):
        sentences.append("The file was made for another model.")
    if made_for != target.name:
        sentences.append(f"The file was made for {made_for}, and may be slow on {target.name}.")
    lines = list(stale[:_STALE_LINES_SHOWN])
    if len(lines) < len(stale):
        lines.append(f"and {len(stale) - len(lines)} more")
    return "\n  ".join([" ".join(sentences), *lines])


def read_tactics(path: Path) -> Tactics:
    declare_input(path)
    try:
        # From bytes, `json` finds the encoding: UTF-8, 16 or 32, with a byte-order mark or without.
        return _from_json(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except FileNotFoundError:
        raise MissingFileError(f"{path}: there is no such tactics file.") from None
    except OSError as error:
        raise TacticsError(f"{path}: cannot read the tactics file: {error.strerror}.") from None
    except TacticsError as error:
        raise TacticsError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise TacticsError(f"{path}: expected a tactics file, but this is not JSON: {error}.") from None


def write_tactics(path: Path, tactics: Tactics) -> None:
    """Writes a line per choice, sorted, so that two files differ by just the choices that differ."""
    layers = {
        layer: _block({name: _inline(choices[name]) for name in sorted(choices)}, depth=2)
        for layer, choices in sorted(tactics.layers.items())
    }
    head = {"format": FORMAT, "version": VERSION, "glasswork": __version__}
    head |= {"model": tactics.model, "target": dict(tactics.target)}
    members = {name: _inline(value) for name, value in head.items()} | {"layers": _block(layers, depth=1)}
    with writing(path, TACTICS) as file:
        file.write(f"{_block(members, depth=0)}\n".encode(errors="backslashreplace"))


def _inline(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block(members: Mapping[str, str], depth: int) -> str:
    indent = "  " * depth
    lines = ",\n".join(f"{indent}  {_inline(name)}: {text}" for name, text in members.items())
    return f"{{\n{lines}\n{indent}}}" if members else "{}"


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    """Refuses a name that a careless merge left twice, of which `json` would silently drop one."""
    members = dict(pairs)
    if len(members) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise TacticsError(f"{name!r} occurs twice in one object. Keep one of them.")
    return members


def _from_json(data: Json) -> Tactics:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise TacticsError(f'expected a tactics file, but this JSON has no "format": "{FORMAT}".')
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise TacticsError(f'"version" should be a whole number from 1 up, but is {_inline(version)}.')
    if version > VERSION:
        raise TacticsError(
            f"this is a tactics file of version {version}, and Glasswork {__version__} reads up to "
            f"version {VERSION}. Upgrade Glasswork."
        )
    layers = _expect(dict, data.get("layers"), '"layers"')
    for layer, choices in layers.items():
        _expect(dict, choices, f"layer {layer!r}")
    model, target = data.get("model"), data.get("target")
    return Tactics(
        layers,
        None if model is None else _expect(str, model, '"model"'),
        {} if target is None else _expect(dict, target, '"target"'),
    )


def _expect(kind: type, value: Json, subject: str) -> Json:
    if not isinstance(value, kind):
        found = "missing" if value is None else _JSON_KINDS.get(type(value)) or _inline(value)
        raise TacticsError(f"{subject} should be {_JSON_KINDS[kind]}, but is {found}.")
    return value
