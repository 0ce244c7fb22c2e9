"""Reads and writes the trace file: lines of JSON, each its own gzip member, and only appended to.

So `zcat` reads one, every record has a checksum, and a process that dies leaves all that it had written.
"""

from __future__ import annotations

import gzip
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glasswork.errors import TraceFileError
from glasswork.ir.choices import Json
from glasswork.support.outputs import FileKind

FORMAT = "glasswork-trace"
VERSION = 1
SUFFIX = ".gwtrace"
MOST_BYTES = 256 << 20  # of JSON in one file. The writer stops here, and a reader refuses twice as much.

_MAGIC = b"\x1f\x8b"
_GZIP = 31  # zlib's name for that framing
_CHUNK = 1 << 14
_OPENING = 64  # bytes of the first record, among which the format is named


class CutShortError(Exception):
    """The file ends inside a record."""


def is_trace(path: str | os.PathLike[str]) -> bool:
    """Tells a trace from a model or any other file. One that has the suffix counts, however damaged."""
    if os.fspath(path).endswith(SUFFIX):
        return True
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return _is_start(file.read(_CHUNK))
    return False


def _is_start(head: bytes) -> bool:
    with suppress(zlib.error):
        return FORMAT.encode() in zlib.decompressobj(_GZIP).decompress(head, _OPENING)
    return False


TRACE = FileKind("a trace", _is_start)


def is_folder(path: Path) -> bool:
    """Tells whether a recording goes into a new file inside this path, which need not exist yet."""
    return path.is_dir() or not (path.suffix or path.exists())


def pack(line: str) -> bytes:
    return gzip.compress(f"{line}\n".encode(), compresslevel=1, mtime=0)


def unpack(data: bytes) -> Iterator[Json]:
    """Yields the records. Raises TraceFileError at damage, and CutShortError after the last whole one."""
    if not data.startswith(_MAGIC):
        raise TraceFileError(f"expected a trace, but it {'is something else' if data else 'is empty'}")
    at, room = 0, 2 * MOST_BYTES
    while at < len(data):
        try:
            member, end = _member(data, at, room)
            # A file that was unzipped, edited and zipped again is one member.
            yield from map(json.loads, member.splitlines())
        except (zlib.error, ValueError, RecursionError) as error:
            raise TraceFileError(f"the trace is damaged at byte {at} ({error})") from None
        at, room = end, room - len(member)


def _member(data: bytes, at: int, room: int) -> tuple[bytes, int]:
    """Returns what the member at this offset holds, and where it ends."""
    inflater, member = zlib.decompressobj(_GZIP), bytearray()
    while not inflater.eof:
        if not (chunk := data[at : at + _CHUNK]):
            raise CutShortError
        member += inflater.decompress(chunk)
        at += len(chunk)
        if len(member) > room:
            raise ValueError("it unpacks to more than any trace holds")
    return bytes(member), at - len(inflater.unused_data)
