"""Defines Loops, a kernel as ordered statements that a printer turns into source one for one.

Memory is touched only by statements, and in their order. Between them stand pure expressions: nodes that are
scalars or vectors of shape `(lanes,)`, whose leaves are constants, indices and the values that statements
have bound. Every index is a `Dim` over the variables in scope.

On a CPU a task is a call on one thread. On a GPU it is a group of threads, and each of them runs the body.
`When`, `Barrier` and `Exchange` occur only there, and `Prefetch` and `Interleave` never do.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple, TypeAlias

from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var
from glasswork.ir.node import Node
from glasswork.kernel.kernel import Buffer


class Lanes(NamedTuple):
    """Holds the variable that counts a vector's lanes, and how many are in use if not all."""

    var: Var
    active: Dim | None = None  # at least 1, and may exceed the number of lanes

    @property
    def width(self) -> int:
        return int(self.var.high) + 1


@dataclass(frozen=True)
class Access:
    """Addresses one element of a buffer, or one for each active lane."""

    buffer: str
    index: Dim
    lanes: Lanes | None = None
    offset: Node | None = None  # added to the index; it comes from data
    word: int = 1  # neighbours that move as one unsigned integer, the first in its lowest bits


class Carried(NamedTuple):
    """Holds a value that passes from each iteration to the next, and keeps its name after the loop."""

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
    streamed: bool = False  # past the caches, where the address allows it


@dataclass(frozen=True)
class Prefetch:
    access: Access  # need not be inside the buffer. An output's line is fetched to be written.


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
class Interleave:
    """Evaluates expressions of one form here, a step of each in turn.

    A polynomial is a chain in which each step waits for the last, and a core looks too short a way ahead to
    overlap several that come one after another.
    """

    values: tuple[Node, ...]


@dataclass(frozen=True)
class Fail:
    """Reports a code and a detail, if the condition holds in any lane.

    On a CPU that ends the task. On a GPU the thread goes on, since others may wait for it at a barrier, and
    what follows stays inside its buffers all the same. If several threads fail, any one may be reported.
    """

    condition: Node
    code: int
    detail: Node


@dataclass(frozen=True)
class When:
    """Runs the body if all of some indices are above zero. What it binds is not seen after it."""

    positive: tuple[Dim, ...]
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Barrier:
    """Waits for the whole group, whose threads then see what the others have stored in temporaries.

    All of them reach it equally often: it stands in no `When`, and in no loop whose count differs by thread.
    """


@dataclass(frozen=True)
class Exchange:
    """Binds a scalar to what `given` is in the thread whose number is this one's XOR `distance`.

    It stands only where a barrier may, for a GPU that `has_exchange`, in a group of whole subgroups. The
    distance is a power of two, less than a subgroup. The type has 32 or 64 bits.
    """

    value: Node
    given: Node
    distance: int


Statement: TypeAlias = (
    "Loop | Let | Load | Store | Prefetch | Spread | Compute | Interleave | Fail | When | Barrier | Exchange"
)


class MemorySpace(StrEnum):
    # The launcher's. On a CPU each thread has its own. On a GPU it is one buffer in global memory for all
    # the tasks and launches of a kernel, and the indices keep the tasks apart. It starts with any contents.
    SCRATCH = auto()
    SHARED = auto()  # a group's own, on the chip: OpenCL's local memory


class Temporary(NamedTuple):
    """Places a temporary. Two may overlap, even with different types, if not in use at the same time."""

    dtype: DType
    offset: Dim  # in bytes from the start of its memory: a multiple of 16, and an int in shared memory
    memory: MemorySpace = MemorySpace.SCRATCH


@dataclass(frozen=True)
class Loops:
    """Holds the body of one task. A launch passes the parameters' addresses, then the symbols' values.

    On a GPU a launch is a grid of `task.extent` groups, which may be none, of `thread.extent` threads, both
    in one dimension. Every buffer starts at a multiple of 16 bytes, so a dense access to whole lanes is
    aligned wherever its index shows that. A parameter with an `image` is read as `Buffer` describes.
    """

    parameters: tuple[Buffer, ...]
    symbols: tuple[Var, ...]
    temporaries: Mapping[str, Temporary]
    scratch_bytes: Dim  # over the symbols alone, as are the task's extent and the temporaries' offsets
    task: Var
    body: tuple[Statement, ...]
    stage_starts: tuple[int, ...] = ()  # where in the body each of the kernel's stages begins
    thread: Var | None = None  # numbers a group's threads, on a GPU only. Its extent is an int
    shared_bytes: int = 0
    # A launch that starts when all these tasks have ended, such as one that adds up partial sums. It has the
    # same parameters, symbols and `scratch_bytes`, and finds the scratch memory as this one left it.
    then: Loops | None = None

    @property
    def launches(self) -> list[Loops]:
        return [self, *(self.then.launches if self.then else ())]

    @property
    def threads(self) -> int:
        """Returns the number of threads in each task."""
        return 1 if self.thread is None else int(self.thread.high) + 1


def each_statement(body: Iterable[Statement]) -> Iterator[Statement]:
    """Yields the statements in order, including those inside others."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop | When):
            yield from each_statement(statement.body)
