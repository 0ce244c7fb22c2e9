"""Loops: a kernel as ordered statements, which a printer turns into source text one for one.

Memory is touched only by statements, and in their order. Between them stand pure expressions: nodes that are
scalars or vectors of shape `(lanes,)`, whose leaves are constants, indices and the values that statements
have bound. Every index is a `Dim` over the variables in scope.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var
from glasswork.ir.node import Node
from glasswork.kernel.kernel import Buffer


class Lanes(NamedTuple):
    """The variable that counts a vector's lanes, and how many of them are in use if not all."""

    var: Var
    active: Dim | None = None  # at least 1, and may exceed the number of lanes

    @property
    def width(self) -> int:
        return int(self.var.high) + 1


@dataclass(frozen=True)
class Access:
    """One element of a buffer, or one for each active lane."""

    buffer: str
    index: Dim
    lanes: Lanes | None = None
    offset: Node | None = None  # added to the index; it comes from data


class Carried(NamedTuple):
    """A value that passes from each iteration to the next, and keeps its name after the loop."""

    value: Node
    first: Node
    following: Node


@dataclass(frozen=True)
class Loop:
    var: Var  # counts from 0
    count: Dim  # may be 0
    body: tuple[Statement, ...]
    carried: tuple[Carried, ...] = ()


@dataclass(frozen=True)
class Let:
    """Binds a variable to the least of some indices or i64 scalars."""

    var: Var
    least_of: tuple[Dim | Node, ...]


@dataclass(frozen=True)
class Load:
    value: Node  # inactive lanes hold zero
    access: Access


@dataclass(frozen=True)
class Store:
    value: Node
    access: Access


@dataclass(frozen=True)
class Prefetch:
    access: Access  # need not be inside the buffer


@dataclass(frozen=True)
class Spread:
    """Binds a vector to the value that an index has in each lane."""

    value: Node
    index: Dim
    lanes: Lanes


@dataclass(frozen=True)
class Compute:
    """Evaluates an expression here and no later, which frees its operands' registers."""

    value: Node


@dataclass(frozen=True)
class Fail:
    """Ends the task with a code and a detail, if the condition holds in any lane."""

    condition: Node
    code: int
    detail: Node


Statement: TypeAlias = "Loop | Let | Load | Store | Prefetch | Spread | Compute | Fail"


class Temporary(NamedTuple):
    dtype: DType
    offset: Dim  # in bytes, from the start of the thread's scratch memory


@dataclass(frozen=True)
class Loops:
    """The body of one task. A launch passes the parameters' addresses and then the symbols' values."""

    parameters: tuple[Buffer, ...]
    symbols: tuple[Var, ...]
    temporaries: Mapping[str, Temporary]
    scratch_bytes: Dim
    task: Var
    body: tuple[Statement, ...]
    stage_starts: tuple[int, ...] = ()  # where in the body each of the kernel's stages begins
