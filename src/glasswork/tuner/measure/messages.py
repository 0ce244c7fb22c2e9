"""Defines what the tuner sends to its worker, and the worker's main program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from glasswork.support.workers import serve_calls

START = "start"


class Contents(NamedTuple):
    """Describes one buffer of a fixture."""

    name: str
    dtype: str
    nbytes: int
    pattern: bytes  # repeated until it is full
    is_weight: bool


class Answer(NamedTuple):
    """Holds what one output of a fixture has to be."""

    name: str
    want: bytes
    tolerance: Sequence[float]  # relative and absolute, or nothing if the result must be exact


class Invocation(NamedTuple):
    """Describes one run of some object code."""

    code: bytes
    tasks: int
    scratch: int
    buffers: list[str]
    symbols: list[int]
    launches: Sequence[Sequence[int]] = ()  # on a GPU, the groups of each and the threads of a group


class Pack(NamedTuple):
    """Describes a launch that fills the new buffer `name`."""

    name: str
    nbytes: int
    run: Invocation
    image: Sequence[int] | None = None  # the width and height of the image that it then becomes


def serve_methods(make_worker: Callable[..., object]) -> NoReturn:
    """Serves calls whose first argument names a method of the worker, or is `START`, which makes it."""
    worker = None

    def dispatch(method: str, *arguments: object) -> object:
        nonlocal worker
        if method != START:
            return getattr(worker, method)(*arguments)
        worker = make_worker(*arguments)
        return None

    serve_calls(dispatch)
