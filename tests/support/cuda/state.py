"""What the simulated driver keeps: handles, memory, and streams that run as late as they are allowed to.

Nothing runs until the host waits for it, and then only what must come before. So a missing wait shows as a
wrong result, and memory that is freed too soon as a violation.
"""

import mmap
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

ALIGNMENT = 256
OFFSET_BITS = 40  # A device address is an allocation's handle and an offset, so the host cannot use it.
GARBAGE = 0xCD
CLOCK_SHIFT_NS = 10**15  # The GPU's clock does not start when the host's does.


class Refusal(Exception):
    """A call returns an error's code. It is a violation if a correct program cannot get it."""

    def __init__(self, code, violation=None):
        super().__init__(code)
        self.code, self.violation = code, violation


def need(condition, code, violation):
    if not condition:
        raise Refusal(code, violation)


@dataclass(eq=False)
class Context:
    device: int
    references: int = 0
    peers: set = field(default_factory=set)
    fault: str | None = None  # Once a kernel has faulted, every call in its context fails.


@dataclass(eq=False)
class Owned:
    context: Context


@dataclass(eq=False)
class Allocation(Owned):
    nbytes: int

    def __post_init__(self):
        self.pages = mmap.mmap(-1, self.nbytes + ALIGNMENT)
        self.bytes = np.frombuffer(self.pages, np.uint8)
        self.bytes[:] = GARBAGE
        self.address = self.bytes.ctypes.data

    def is_overrun(self):
        return bool((self.bytes[self.nbytes :] != GARBAGE).any())


@dataclass(eq=False)
class Pinned(Allocation):
    def __post_init__(self):
        super().__post_init__()
        self.pages.madvise(mmap.MADV_DONTFORK)  # Nothing promises that the child of a fork has them.


@dataclass(eq=False)
class Module(Owned):
    kernels: dict


@dataclass(eq=False)
class Stream(Owned):
    waiting: deque = field(default_factory=deque)  # the commands that have not run, and what each uses
    finished: int = 0

    def put(self, command, uses=()):
        """Returns the point after the command."""
        self.waiting.append((command, uses))
        return self.end()

    def end(self):
        return Point(self, self.finished + len(self.waiting))


@dataclass(eq=False)
class Point:
    stream: Stream
    place: int
    time_ns: int = 0

    def is_reached(self):
        return self.stream.finished >= self.place

    def reach(self):
        while not self.is_reached():
            command, _ = self.stream.waiting.popleft()
            try:
                command()
            finally:
                self.stream.finished += 1

    def stamp(self):
        self.time_ns = time.monotonic_ns() + CLOCK_SHIFT_NS


@dataclass(eq=False)
class Event(Owned):
    is_timed: bool
    point: Point | None = None


@dataclass(eq=False)
class Graph(Owned):
    nodes: dict = field(default_factory=dict)  # by handle: the launch, and the nodes that it depends on


@dataclass(eq=False)
class Executable(Owned):
    graph: int  # the handle of the one that it was made from
    launches: dict  # by node, in the order in which they run
    last: Point | None = None
