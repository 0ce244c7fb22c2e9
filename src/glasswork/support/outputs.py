"""The rules for every file that a user names for Glasswork to write.

An output replaces only an empty file or one of its own kind, so a slip in a path loses nothing. Inside a
`command` block, a declared output also replaces no file that the block reads or declares for another use,
and takes its place only when the block has not failed.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from glasswork.errors import MissingFileError, OptionError
from glasswork.support.console import log
from glasswork.support.files import PendingFile, drafting, replacing

_HEAD_BYTES = 1 << 14  # enough to tell every kind


class FileKind(NamedTuple):
    name: str  # with its article
    is_start: Callable[[bytes], bool]  # whether a file of this kind can start with these bytes


def _kind(name: str, start: bytes) -> FileKind:
    return FileKind(name, lambda head: re.match(start, head, re.DOTALL) is not None)


# PyTorch's checkpoints are zip archives too, so the name of the first member counts.
NPZ = _kind("an .npz file", rb"PK\x03\x04.{26}[^\0]*\.npy|PK\x05\x06")
TACTICS = _kind("a tactics file", rb'(\xef\xbb\xbf)?\s*\{.*"format"\s*:\s*"glasswork-tactics"')
TREES = _kind(
    "a file of search trees",
    rb'digraph search \{|<svg [^>]* font-family="monospace" font-size="12">|'
    rb'\{\s*"format": "glasswork-search-trees"',
)
PAGE = _kind("a page of the viewer", rb"<!doctype html>.*<title>Glasswork</title>")
TIMELINE = _kind("a timeline", rb'\{"traceEvents":')
SAFETENSORS = _kind("a safetensors file", rb".{4}\0{4}\{")
# The field for the IR version, and then the tag of any field that may follow it.
ONNX = _kind("an ONNX model", rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
EXTERNAL_DATA = _kind("external data", rb"")  # which has no header


@dataclass
class _Command:
    inputs: set[Hashable] = field(default_factory=set)
    outputs: dict[Hashable, Path] = field(default_factory=dict)
    drafts: list[PendingFile] = field(default_factory=list)


_command: ContextVar[_Command | None] = ContextVar("glasswork.command", default=None)


@contextmanager
def command() -> Iterator[None]:
    """Spans one command or call. After Ctrl-C, the outputs that were complete by then are kept."""
    token = _command.set(running := _Command())
    try:
        yield
    except Exception:
        while running.drafts:
            running.drafts.pop().discard()
        raise
    finally:
        _command.reset(token)
        _publish(running.drafts)


def declare_input(path: Path) -> None:
    """Tells the running command, if there is one, that it reads this file."""
    if (running := _command.get()) is not None:
        running.inputs.add(identity := _identity(path))
        if identity in running.outputs:
            raise _overwriting(running.outputs[identity], "is read")


def declare_output(path: Path, kind: FileKind) -> None:
    """Tells the running command that it will write this file, so that a slip is found before the work."""
    running, identity = _command.get(), _identity(path)
    assert running is not None
    if not path.parent.is_dir():
        raise MissingFileError(f"{path}: cannot be written: there is no folder {str(path.parent)!r}.")
    if path.is_dir():
        raise OptionError(f"{path}: expected a file to write, but this is a folder.")
    if path.exists() and not path.is_file():  # A pipe or a device has no contents to lose.
        return
    if identity in running.inputs or identity in running.outputs:
        raise _overwriting(path, "is read" if identity in running.inputs else "is another of the outputs")
    check_kind(path, kind)
    running.outputs[identity] = path


def check_kind(path: Path, kind: FileKind) -> None:
    if os.path.isfile(path):
        try:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
        except OSError as error:
            raise OptionError(f"{path}: cannot be read, so it is not replaced: {error.strerror}.") from None
        if head and not kind.is_start(head):
            raise OptionError(f"{path}: this file is not {kind.name}, and is not replaced. Name another.")


@contextmanager
def writing(path: Path, kind: FileKind) -> Iterator[BinaryIO]:
    """Opens an output, which appears whole or not at all."""
    running = _command.get()
    if running is not None and _identity(path) in running.outputs:
        with drafting(path, running.drafts.append) as file:
            yield file
    else:
        check_kind(path, kind)
        with replacing(path) as file:
            yield file


@contextmanager
def growing(path: Path, kind: FileKind) -> Iterator[None]:
    """Spans the writing of an output that takes its place at once, so that it can be watched as it grows.

    If the block fails, the old file comes back, and the new one is kept beside it as NAME.failed.SUFFIX.
    """
    if not path.is_file():
        yield
        return
    old, before = PendingFile(path), _identity(path)
    try:
        shutil.copy2(path, old.path)
        try:
            yield
        except Exception:
            if _identity(path) != before:
                _set_aside(path, kind)
                old.publish()
            raise
    finally:
        old.discard()


def _set_aside(path: Path, kind: FileKind) -> None:
    aside = path.with_stem(f"{path.stem}.failed")
    with suppress(OptionError, OSError):  # The error that ended the command is the one to report.
        declare_output(aside, kind)
        path.resolve().replace(aside)
        log(f"{path} is left as it was. What was written before the error is in {aside}.\n")


def _publish(drafts: list[PendingFile]) -> None:
    try:
        for draft in drafts:
            draft.publish()
    finally:
        for draft in drafts:
            draft.discard()


def _identity(path: Path) -> Hashable:
    """Returns what all the names and links of one file have in common, whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _overwriting(path: Path, use: str) -> OptionError:
    return OptionError(f"{path}: writing it would overwrite a file that {use}. Name another.")
