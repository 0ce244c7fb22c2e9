"""Defines what the runtime asks of a GPU. Each kind is a folder whose `__init__` is a `Family`.

Everything above this file is shared by all kinds. Any thread may call any method. Whatever a driver refuses
is raised as a `DeviceError` that names the call, or as an `OutOfMemoryError`. The caller checks sizes, and
keeps a command's memory and arrays alive until the command has finished.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, Protocol, TypeAlias

from glasswork.errors import Error
from glasswork.ir.dtype import Array, DType
from glasswork.ir.target import Target

# A kernel takes its buffers, its symbols' values, its scratch memory, the failure record and its step's
# number. The record starts as zeros. The first thread to find an index out of range fills it: the step's
# number plus 1 and the check's code, as int32, and then the index as an int64.
FAILURE_BYTES = 16


class Memory(Protocol):
    """Holds bytes on one GPU, which are freed when this and all its parts have been dropped."""

    @property
    def nbytes(self) -> int:
        """Returns the size, which may be 0."""

    def part(self, offset: int, nbytes: int) -> Memory:
        """Returns a view, which can have parts too. `offset` is a multiple of `Gpu.alignment`."""


class Image(Protocol):
    """Holds a read-only 2-D image on one GPU."""


class Function(Protocol):
    """Represents a kernel on one GPU, and keeps its code loaded. It can be weakly referenced."""


class Rebinding(NamedTuple):
    """Gives other memory to one argument of a recorded launch. Both are named by their numbers."""

    launch: int
    argument: int
    memory: Memory


class Recording(Protocol):
    """Holds launches to replay as one command. It keeps their functions alive, but no argument."""

    def rebind(self, changes: Sequence[Rebinding]) -> None:
        """Changes arguments for the replays queued from now on. The old memory may have been freed.

        No other thread is using the recording.
        """


class Launch(NamedTuple):
    """Runs a kernel. No count is 0, and a kernel declares its own shared memory."""

    function: Function
    groups: tuple[int, int, int]
    threads: tuple[int, int, int]  # in each group
    arguments: Sequence[Memory | Image | int]  # An int is passed as an int64.


class Transfer(NamedTuple):
    """Copies all of `source` to `destination`, which is as large, and not empty.

    An array is contiguous host memory of type uint8, pinned or not. At least one side is memory of the
    queue's GPU. If both are `Memory`, that is the destination, and the source is on that GPU or on a peer.
    """

    source: Memory | Array
    destination: Memory | Array


class Zero(NamedTuple):
    memory: Memory  # not empty


Command: TypeAlias = Launch | Transfer | Zero


class Event(Protocol):
    """Marks a point in a queue, which is reached when all the commands before it have finished."""

    def wait(self) -> None:
        """Returns once it is reached, without holding the GIL meanwhile."""


class Timing(Protocol):
    def span(self) -> tuple[int, int]:
        """Waits for the command, and gives when it began and ended on the GPU.

        The difference is by the GPU's own clock. Both are shifted to count as `time.monotonic_ns` does.
        """


class Queue(Protocol):
    """Runs commands in order. No method needs to wait for them, and none starts for sure before a `mark`."""

    def put(self, command: Command) -> None: ...

    def put_timed(self, command: Command) -> Timing: ...

    def replay(self, recording: Recording) -> None:
        """Has the same effect as putting each of the recording's launches."""

    def mark(self) -> Event: ...

    def wait_for(self, event: Event) -> None:
        """Holds later commands back until the event is reached. It is of this GPU, or of a peer."""


def run_now(queue: Queue, command: Command) -> None:
    """Runs a command and waits. However this ends, even by Ctrl-C, its memory is no longer in use."""
    try:
        queue.put(command)
        queue.mark().wait()
    except BaseException:
        drain(queue)
        raise


def drain(queue: Queue) -> None:
    """Waits for what is queued, after an error that a second one from the driver should not hide."""
    with suppress(Error):
        queue.mark().wait()


class Gpu(Hashable, Protocol):
    """Represents one open device, which stays open until the process ends."""

    @property
    def name(self) -> str:
        """Returns the name as the `device` option has it, always with the number: "opencl:0"."""

    @property
    def target(self) -> Target:
        """Returns the target, which names the model and the compiler's version as it keys cached code."""

    @property
    def memory_bytes(self) -> int:
        """Returns the size of all its memory, free or not."""

    @property
    def alignment(self) -> int:
        """Returns the alignment in bytes of every allocation and part: a power of two, at least 64."""

    @property
    def compute(self) -> Queue: ...

    @property
    def copies(self) -> Queue:
        """Returns a second queue, whose transfers can overlap the kernels of the first."""

    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]:
        """Loads kernels by name from what `Family.compile_source` gave for this target."""

    def allocate(self, nbytes: int) -> Memory:
        """Returns new memory, whose contents are unspecified."""

    def allocate_pinned(self, nbytes: int) -> Array:
        """Returns uint8 host memory that transfers use without waiting. It is freed with its last view."""

    def mapped(self, memory: Memory) -> AbstractContextManager[Array]:
        """Yields a uint8 array to fill. Afterwards its bytes are the memory's, for every queue.

        It is the memory itself where the host can address that, and otherwise pinned. `memory` is not empty.
        """

    def image(self, memory: Memory, dtype: DType, width: int, height: int) -> Image:
        """Returns a finished copy of idle memory, as rows of `width` pixels of four elements each.

        It is only asked for within the target's limits for images.
        """

    def record(self, launches: Sequence[Launch]) -> Recording:
        """Records at least one launch, and runs none. Each needs the one before it to have finished."""

    def is_peer(self, other: Gpu) -> bool:
        """Tells whether a transfer here can read another GPU's memory, and enables that if it can."""


class Description(NamedTuple):
    """Describes a device, as `glasswork devices` lists it."""

    model: str
    memory_bytes: int
    driver: str  # its name and version


class Family(Protocol):
    """Describes the module `glasswork.devices.<kind>`, whose import needs no extra and loads no driver."""

    # Kernels are joined into sources of up to this many, which is 1 unless each compilation has a fixed cost.
    BATCH: int
    CAVEAT: str  # a sentence for `glasswork devices` to add, or ""

    def describe(self) -> list[Description]:
        """Returns the devices by number. If there is none, a `DeviceError` says why and what to install."""

    def check_compiler(self, number: int) -> None:
        """Raises a `DeviceError`, with the remedy, if nothing can be compiled for that device."""

    def open_gpu(self, number: int) -> Gpu:
        """Opens one of the described devices. It is called once for each."""

    def compile_source(self, source: str, target: Target) -> bytes:
        """Returns a binary of the source's kernels, or raises a `RuntimeError` that holds the log."""
