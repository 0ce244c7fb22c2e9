"""What the tuner and its worker say to each other: frames of JSON, in which bytes stand for themselves."""

from __future__ import annotations

import json
import struct
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from glasswork.ir.choices import Json

_LENGTH = struct.Struct("<Q")
_BYTES = "bytes"


class Contents(NamedTuple):
    """One buffer of a fixture."""

    name: str
    dtype: str
    nbytes: int
    pattern: bytes  # repeated until it is full
    is_weight: bool


class Run(NamedTuple):
    """One run of some object code."""

    code: bytes
    tasks: int
    scratch: int
    buffers: list[str]
    symbols: list[int]
    launches: Sequence[Sequence[int]] = ()  # on a GPU, the groups of each and the threads of a group


class Pack(NamedTuple):
    """A launch that fills the new buffer `name`."""

    name: str
    nbytes: int
    run: Run
    image: Sequence[int] | None = None  # the width and height of the image that it then becomes


def send(pipe: IO[bytes], message: Json) -> None:
    blobs: list[bytes] = []

    def set_aside(blob: bytes) -> Json:
        blobs.append(blob)
        return {_BYTES: len(blob)}

    head = json.dumps(message, default=set_aside).encode()
    for part in (_LENGTH.pack(len(head)), head, *blobs):
        pipe.write(part)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Raises EOFError if the other end has gone."""

    def read(length: int) -> bytes:
        if len(data := pipe.read(length)) < length:
            raise EOFError
        return data

    (length,) = _LENGTH.unpack(read(_LENGTH.size))
    return json.loads(read(length), object_hook=lambda x: read(x[_BYTES]) if x.keys() == {_BYTES} else x)
