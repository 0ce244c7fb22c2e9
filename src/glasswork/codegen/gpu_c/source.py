"""Builds C text. A `CSource` has the types and helpers, and a `Body` the names and scopes."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from glasswork.codegen.gpu_c.dialects import DIALECTS
from glasswork.errors import UnsupportedError
from glasswork.ir.dtype import DType
from glasswork.ir.target import Target
from glasswork.kernel.loops import Statement

_PLAIN_TYPES = {
    DType.bool: "bool",
    DType.i16: "short",
    DType.i32: "int",
    DType.f32: "float",
    DType.f64: "double",
}
_INDENT = "  "
_LONGEST_JOINED = 100  # characters


class Line(NamedTuple):
    text: str
    statement: Statement | None = None  # that it was written for


class CSource:
    def __init__(self, target: Target) -> None:
        assert target.gpu is not None
        self.target, self.gpu, self.dialect = target, target.gpu, DIALECTS[target.gpu.dialect]
        self._helpers: dict[str, list[str]] = {}  # each after those that it calls
        self._uses_float64 = False

    def type(self, dtype: DType) -> str:
        """Returns the name of the C type. A 16-bit float is held as its bits."""
        if dtype is DType.f64:
            self._need_float64()
        dtype = DType.u16 if dtype.is_half else dtype
        return _PLAIN_TYPES.get(dtype) or self.dialect.types[dtype]

    def vector_type(self, dtype: DType, lanes: int) -> str:
        dtype = DType.u16 if dtype.is_half else dtype
        scalar = self.type(dtype)
        return scalar if lanes == 1 else f"{self.dialect.vectors.get(dtype, scalar)}{lanes}"

    def helper(self, result: str, name: str, parameters: str, body: Callable[[], Iterable[str]]) -> str:
        """Defines a function before the kernels, unless it is there already. Returns its name."""
        if name not in self._helpers:
            lines = [_INDENT + line for line in body()]
            self._helpers[name] = [f"{self.dialect.helper} {result} {name}({parameters}) {{", *lines, "}"]
        return name

    def lines(self, kernels: Iterable[Sequence[Line]]) -> list[Line]:
        """Returns the whole source. An empty line stands between its definitions, and nowhere else."""
        preambles = self.dialect.preamble, self.dialect.float64_preamble if self._uses_float64 else ()
        before = [list(map(Line, texts)) for texts in (*preambles, *self._helpers.values()) if texts]
        return [line for paragraph in (*before, *kernels) for line in (Line(""), *paragraph)][1:]

    def _need_float64(self) -> None:
        if not self.gpu.has_float64:
            raise UnsupportedError(f"{self.target.cpu} has no float64 arithmetic. Use float32 on it.")
        self._uses_float64 = True


class Body:
    """Collects the statements of one function."""

    def __init__(self, source: CSource, reserved: Iterable[str] = ()) -> None:
        self.source = source
        self.lines: list[Line] = []
        self.statement: Statement | None = None  # the one that is being printed
        # The text of all that has a name in this scope: a variable, an index, or each lane of a value.
        self.known: ChainMap[Any, Sequence[str]] = ChainMap()
        self._taken = set(reserved)
        self._numbers = count()

    def name(self, wanted: str) -> str:
        """Returns a new identifier that resembles `wanted`."""
        name = stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_")
        while name in self._taken:
            name = f"{stem}_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def numbered(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.lines.append(Line(_INDENT * (len(self.known.maps) - 1) + text, self.statement))

    def define(self, type: str, wanted: str, text: str) -> str:
        name = self.name(wanted)
        self.line(f"const {type} {name} = {text};")
        return name

    def define_lanes(
        self, dtype: DType, wanted: str, texts: Sequence[str], *, mutable: bool = False
    ) -> list[str]:
        names = [self.name(wanted if len(texts) == 1 else f"{wanted}_{k}") for k in range(len(texts))]
        type = f"{'const ' * (not mutable)}{self.source.type(dtype)}"
        assignments = [f"{name} = {text}" for name, text in zip(names, texts, strict=True)]
        for each in joined_if_short(assignments, ", "):
            self.line(f"{type} {each};")
        return names

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        statement = self.statement
        self.line(f"{head} {{")
        self.known = self.known.new_child()
        yield
        self.known, self.statement = self.known.parents, statement
        self.line("}")


def joined_if_short(texts: list[str], separator: str) -> list[str]:
    return [joined] if len(joined := separator.join(texts)) <= _LONGEST_JOINED else texts


def grouped(text: str) -> str:
    """Parenthesises the text if an operand needs it. Binary operators always have spaces round them."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if depth == 0 and character == " ":
            return f"({text})"
    return f"({text})" if text.startswith("-") else text
