"""Reads trace files, and folders of them, as one trace."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from glasswork.debug.paths import AnyPath, as_path
from glasswork.errors import MissingFileError, OptionError
from glasswork.support.wording import listing
from glasswork.trace.file import SUFFIX
from glasswork.trace.model import Trace
from glasswork.trace.reader import read_trace


class Address(NamedTuple):
    """Says where another process finds a compilation."""

    file: str
    number: int


class Gathered(NamedTuple):
    trace: Trace
    addresses: Sequence[Address]  # of each of its compilations


def gather(paths: Sequence[AnyPath]) -> Gathered:
    """Reads files and folders as one trace. A folder's traces, at any depth, go by their start times."""
    if not paths:
        raise OptionError("expected at least one trace, or a folder of them, but found none.")
    traces = [each for path in paths for each in _read(as_path(path))]
    addresses = [Address(os.path.abspath(file), k) for file, x in traces for k in range(len(x.compilations))]
    return Gathered(
        join(listing((os.fspath(path) for path in paths), most=3), [x for _, x in traces]), addresses
    )


def join(name: str, traces: Sequence[Trace]) -> Trace:
    versions = dict.fromkeys(x.versions["glasswork"] for x in traces if "glasswork" in x.versions)
    return replace(
        traces[0],
        name=name,
        versions={"glasswork": listing(versions)} if versions else {},
        compilations=tuple(each for trace in traces for each in trace.compilations),
        kernels={key: kernel for trace in traces for key, kernel in trace.kernels.items()},
        notes=tuple(f"{x.name}: " * (len(traces) > 1) + note for x in traces for note in x.notes),
    )


def _read(path: Path) -> Iterable[tuple[Path, Trace]]:
    if not path.is_dir():
        return [(path, read_trace(path))]
    files = sorted(file for file in path.rglob(f"*{SUFFIX}") if file.is_file())
    if not files:
        raise MissingFileError(f"{path}: expected traces (*{SUFFIX}) in this folder, but found none.")
    return sorted(((file, read_trace(file)) for file in files), key=lambda pair: pair[1].began)
