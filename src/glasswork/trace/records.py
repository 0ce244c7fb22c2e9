"""Defines a trace file's records, and converts dataclasses to JSON and back with every type checked.

A record is `{"<kind>": {<fields>}}`. Those of one compilation carry its number, since threads interleave.
A reader passes over kinds and fields that it does not know, so adding one needs no new version.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from glasswork.ir.choices import Json
from glasswork.ir.reasons import Explanation
from glasswork.trace.graphs import Node, Rewrite, Settled
from glasswork.trace.model import (
    Ceilings,
    Choice,
    Code,
    Crash,
    Kernel,
    ModelCall,
    Phase,
    Plan,
    Request,
    Search,
    Step,
    ThreadSpan,
    TransferSpan,
)
from glasswork.trace.trade import Trade
from glasswork.trace.tuning import TuningReport

T = TypeVar("T")


@dataclass(frozen=True)
class Header:
    """Holds the first line, which stands alone, without a kind."""

    format: str
    version: int
    versions: Mapping[str, str]
    machine: str
    program: str
    began: str


@dataclass(frozen=True)
class Part:
    """Gives a record the number of the compilation that it belongs to."""

    compilation: int


@dataclass(frozen=True)
class Opened(Part):
    request: Request
    lines: Mapping[str, Code]
    symbols: tuple[str, ...]
    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    settled: Settled


@dataclass(frozen=True)
class Delta(Part):
    """Adds nodes and rewrites, which are numbered on from the last."""

    nodes: tuple[Node, ...]
    rewrites: tuple[Rewrite, ...]
    rules: Mapping[str, Code]
    settled: Settled | None


@dataclass(frozen=True)
class Began(Part):
    phase: Phase
    # If it is a pass:
    called_at: Code | None = None
    summary: str = ""


@dataclass(frozen=True)
class Ended(Part):
    phase: int
    end: float
    kernel: str | None = None


@dataclass(frozen=True)
class Chose(Part):
    choices: tuple[Choice, ...]
    tuned: Mapping[str, Json]
    explanations: tuple[Explanation, ...] = ()


@dataclass(frozen=True)
class Compiled(Part):
    plan: Plan
    preparation: tuple[Step, ...]
    program: Json


@dataclass(frozen=True)
class Resized(Part):
    plan: Plan


@dataclass(frozen=True)
class Ran(Part):
    plan: int  # 0 is the compiled one, and each Resized adds one
    number: int
    start: float
    end: float
    thread: str
    spans: tuple[ThreadSpan, ...]
    transfers: tuple[TransferSpan, ...] = ()


@dataclass(frozen=True)
class Profiled(Part):
    plan: int
    seconds: tuple[float, ...]  # of each step


@dataclass(frozen=True)
class Crashed(Part):
    crash: Crash


@dataclass(frozen=True)
class Note:
    text: str


_CLASSES = (*Part.__subclasses__(), Kernel, ModelCall, Search, TuningReport, Trade, Ceilings, Note)
KINDS: Mapping[str, type] = {each.__name__.lower(): each for each in _CLASSES}


def to_line(record: object) -> str:
    data = record if isinstance(record, Header) else {type(record).__name__.lower(): record}
    return json.dumps(data, default=_plain, separators=(",", ":"))


def from_json(kind: type[T], data: Json) -> T:
    """Raises ValueError unless the data has just the types that the class declares."""
    hint: Any = kind
    result: T = _decoder(hint)(data)
    return result


def _plain(value: Any) -> Json:
    return dict(value) if isinstance(value, Mapping) else vars(value)


@cache
def _decoder(kind: Any) -> Callable[[Json], Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda data: data
    if kind is float:
        return _number
    if is_dataclass(kind):
        return _dataclass_decoder(kind)
    if origin is UnionType:  # Only optional values are unions.
        inner = _decoder(arguments[0])
        return lambda data: None if data is None else inner(data)
    if origin is Mapping:
        value = _decoder(arguments[1])
        return lambda data: {key: value(item) for key, item in _checked(dict, data).items()}
    if origin is Sequence or (origin is tuple and arguments[-1] is Ellipsis):
        item = _decoder(arguments[0])
        return lambda data: tuple(map(item, _checked(list, data)))
    if origin is tuple:
        items = list(map(_decoder, arguments))
        return lambda data: tuple(read(x) for read, x in zip(items, _checked(list, data), strict=True))
    return lambda data: _checked(kind, data)


def _dataclass_decoder(kind: Any) -> Callable[[Json], Any]:
    decoders = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}
    needed = {x.name for x in fields(kind) if x.default is MISSING and x.default_factory is MISSING}

    def decode(data: Json) -> Any:
        if missing := needed - _checked(dict, data).keys():
            raise ValueError(f"the field {min(missing)!r} is missing")
        return kind(**{name: read(data[name]) for name, read in decoders.items() if name in data})

    return decode


def _number(data: Json) -> float:
    if type(data) not in (int, float) or not -math.inf < data < math.inf:
        raise ValueError(f"expected a number, but found {data!r:.40}")
    return float(data)


def _checked(kind: type, data: Json) -> Any:
    if type(data) is not kind:
        raise ValueError(f"expected {kind.__name__}, but found {data!r:.40}")
    return data
