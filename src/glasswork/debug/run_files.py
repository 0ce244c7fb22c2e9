"""Reads the tactics that runs used, from Glasswork's tactics files and from Polygraphy's TensorRT replays.

A file is known by its contents and never by its name. Each tactic becomes a line of text, and two tactics are
the same exactly if their lines are. Nothing is unpickled.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from glasswork.engine.tactics import FORMAT, read_tactics
from glasswork.errors import MissingFileError, TacticsError
from glasswork.ir.choices import Json, Layers
from glasswork.passes.algorithms import ALGORITHM
from glasswork.passes.precision import LOSSY_CHOICES
from glasswork.passes.rules import RULES
from glasswork.schedule.layout import LAYOUT
from glasswork.schedule.scheduler import TACTIC
from glasswork.support.console import warn

Used = Sequence[tuple[str, str]]  # the layers and tactics of one run

_HEAD_BYTES = 4096  # An engine or a model may lie beside the replays, and is not worth reading whole.
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_CLASS_KEYS = ("polygraphy_class", "__polygraphy_encoded_")
_REPLAY_CLASS = "TacticReplayData"
# This text marks a file as a run's, even if it cannot be parsed.
_TELLTALE = re.compile(rf'"{FORMAT}"|{_REPLAY_CLASS}"|"replay"\s*:\s*\{{')
_RULES = frozenset(rule.name for rule in RULES)
# The order in which the compiler decides. The fusions stand at 0.
_LATENESS = dict.fromkeys(_RULES, -3) | dict.fromkeys(LOSSY_CHOICES, -2)
_LATENESS |= {ALGORITHM: -1, LAYOUT: 1, TACTIC: 2}


class _UnrelatedError(Exception):
    """Reports a file that is no run's. The message says what it is instead."""


@dataclass
class RunSet:
    """Holds the runs that were found under one path."""

    choices: list[Layers] = field(default_factory=list)  # from tactics files
    replays: list[Used] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # with the reason


def read_side(path: Path, role: str) -> RunSet:
    """Reads the runs in a file or a folder, and raises if there is none. `role` is good or bad."""
    if not path.exists():
        raise MissingFileError(f"{path}: there is no such file or folder, for the {role} runs.")
    side = RunSet()
    for file in _files(path):
        try:
            _read(file, side)
        except _UnrelatedError as reason:
            side.skipped[file] = str(reason)
        except OSError as error:
            warn(f"{file}: it cannot be read, and is left out: {error.strerror}.")
        except TacticsError as error:
            warn(f"{error} It is left out.")
    if not side.choices and not side.replays:
        found = side.skipped.get(path, "none that can be read")
        raise TacticsError(
            f"{path}: expected tactics files or TensorRT replays of {role} runs, but found {found}."
        )
    return side


def used_by(sides: Sequence[RunSet]) -> list[list[Used]]:
    """Returns the tactics of each side's runs, with causes before the choices that follow from them.

    A tactics file lists a rule only where it is off. So where any file does, the others had it on.
    """
    files = [layers for side in sides for layers in side.choices]
    on = {(layer, name): True for x in files for layer in x for name in x[layer] if name in _RULES}

    def used(layers: Layers) -> Used:
        values = on | {(layer, name): value for layer in layers for name, value in layers[layer].items()}
        sites = sorted(values, key=lambda site: _LATENESS.get(site[1], 0))
        return [(layer, _choice_text(name, values[layer, name])) for layer, name in sites]

    return [[*map(used, side.choices), *side.replays] for side in sides]


def _choice_text(name: str, value: Json) -> str:
    return f"{name} = {json.dumps(value, sort_keys=True, ensure_ascii=False)}"


def _files(path: Path) -> Iterator[Path]:
    """Yields the files in order of name. It follows links to folders, and visits each folder once."""
    if not path.is_dir():
        yield path
        return
    seen = set()
    for folder, subfolders, names in os.walk(path, onerror=_warn_of_folder, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort()
        yield from (Path(folder, name) for name in sorted(names))


def _warn_of_folder(error: OSError) -> None:
    warn(f"{error.filename}: it cannot be read, and is left out: {error.strerror}.")


def _read(path: Path, side: RunSet) -> None:
    text = _text(path)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        if _TELLTALE.search(text):
            raise TacticsError(f"{path}: the file is damaged or cut short: {error}.") from None
        raise _UnrelatedError("text that is not JSON") from None
    if not isinstance(data, dict):
        raise _UnrelatedError("JSON of another kind")
    if data.get("format") == FORMAT:
        side.choices.append(read_tactics(path).layers)
    elif _REPLAY_CLASS in (data.get(_CLASS_KEYS[0]), *(key.removeprefix(_CLASS_KEYS[1]) for key in data)):
        side.replays.append(_replay(path, data.get("replay")))
    else:
        raise _UnrelatedError("JSON of another kind")


def _text(path: Path) -> str:
    """Returns the file's text, if by its start it may be a run's."""
    if not path.is_file():
        raise _UnrelatedError("no regular file")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if _PICKLE.match(head):
            if b"polygraphy" in head:
                raise TacticsError(f"{path}: this is a pickle, as Polygraphy wrote before version 0.27.")
            raise _UnrelatedError("a pickle, which is never loaded")
        if not head and path.suffix in (".json", ".tactic"):
            raise TacticsError(f"{path}: the file is empty.")
        encoding = json.detect_encoding(head)
        start = head.decode(encoding, "replace").lstrip()
        if not start.startswith("{") and not _TELLTALE.search(start):
            raise _UnrelatedError("no JSON object")
        return (head + file.read()).decode(encoding, "replace")


def _replay(path: Path, layers: Json) -> Used:
    if not isinstance(layers, dict):
        raise TacticsError(f'{path}: the replay is damaged: expected an object under "replay".')
    used = []
    for layer, algorithm in layers.items():
        try:
            used.append((layer, _algorithm_text(algorithm)))
        except (KeyError, TypeError):
            raise TacticsError(
                f"{path}: the replay is damaged: expected layer {layer!r} to have two whole numbers, "
                '"implementation" and "tactic", and two lists, "inputs" and "outputs".'
            ) from None
    return used


def _algorithm_text(algorithm: Json) -> str:
    kinds = {"implementation": int, "tactic": int, "inputs": list, "outputs": list}
    if any(type(algorithm[key]) is not kind for key, kind in kinds.items()):
        raise TypeError
    inputs, outputs = (", ".join(map(_tensor_text, algorithm[key])) for key in ("inputs", "outputs"))
    numbers = f"implementation {algorithm['implementation']}, tactic {algorithm['tactic']}"
    return f"{numbers}: ({inputs}) -> ({outputs})"


def _tensor_text(tensor: Json) -> str:
    """Describes a tensor. Before Polygraphy 0.46 it is a list: format, type and, from 0.42, strides."""
    if isinstance(tensor, list):
        tensor = dict(zip(("tensor_format", "dtype", "strides"), tensor, strict=False))
    words = [str(tensor["dtype"]).removeprefix("DataType.")]
    if tensor.get("tensor_format") is not None:
        words.append(str(tensor["tensor_format"]).removeprefix("TensorFormat."))
    if tensor.get("strides") is not None:
        words.append(f"strides {json.dumps(tensor['strides'])}")
    vector = tensor.get("components_per_element"), tensor.get("vectorized_dim")
    if vector != (1, -1) and vector != (None, None):
        words.append("vector of {} on axis {}".format(*vector))
    return " ".join(words)
