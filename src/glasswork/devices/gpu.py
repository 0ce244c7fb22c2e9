"""What the runtime asks of a GPU. A kind of GPU is one folder here, whose `__init__` is a `Family`.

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
    """Bytes on one GPU, which are freed when this and all its parts have been dropped."""

    @property
    def nbytes(self) -> int:
        """May be 0."""

    def part(self, offset: int, nbytes: int) -> Memory:
        """Some of the same bytes. `offset` is a multiple of `Gpu.alignment`. Parts have parts too."""


class Image(Protocol):
    """A read-only 2-D image on one GPU."""


class Function(Protocol):
    """A kernel that is loaded on one GPU. It keeps its code loaded."""


class Rebinding(NamedTuple):
    """Other memory for one argument of a recorded launch. Both go by their numbers."""

    launch: int
    argument: int
    memory: Memory


class Recording(Protocol):
    """Launches that can be replayed as one command. It keeps their functions alive, but no argument."""

    def rebind(self, changes: Sequence[Rebinding]) -> None:
        """For the replays that are queued from now on. What an argument was before may have been freed.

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
    """A point in a queue, which is reached when all the commands before it have finished."""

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
        """The same as putting each of its launches."""

    def mark(self) -> Event: ...

    def wait_for(self, event: Event) -> None:
        """Holds later commands back until the event is reached. It is of this GPU, or of a peer."""


def run_now(queue: Queue, command: Command) -> None:
    """However this ends, Ctrl-C included, the command no longer uses its memory."""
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
    """One open device, which stays open until the process ends."""

    @property
    def name(self) -> str:
        """As the `device` option has it, always with the number: "opencl:0"."""

    @property
    def target(self) -> Target:
        """It names the model and the compiler's version, since it is the key of cached code."""

    @property
    def alignment(self) -> int:
        """Of every allocation and part, in bytes: a power of two, and at least 64."""

    @property
    def compute(self) -> Queue: ...

    @property
    def copies(self) -> Queue:
        """A second queue, whose transfers can overlap the kernels of the first."""

    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]:
        """Kernels, by name, from what `Family.compile_source` gave for this target."""

    def allocate(self, nbytes: int) -> Memory:
        """Its contents are unspecified."""

    def allocate_pinned(self, nbytes: int) -> Array:
        """Host memory that transfers can use without waiting, as uint8. It is freed with its last view."""

    def mapped(self, memory: Memory) -> AbstractContextManager[Array]:
        """A uint8 array for the block to fill. Afterwards its bytes are the memory's, for every queue.

        It is the memory itself where the host can address that, and otherwise pinned. `memory` is not empty.
        """

    def image(self, memory: Memory, dtype: DType, width: int, height: int) -> Image:
        """A finished copy of idle memory: rows of `width` pixels, of four elements each.

        It is only asked for within the target's limits for images.
        """

    def record(self, launches: Sequence[Launch]) -> Recording:
        """Runs nothing. There is at least one launch, and each needs the one before it to have finished."""

    def is_peer(self, other: Gpu) -> bool:
        """Whether a transfer here can read the memory of another GPU, of any kind. It makes that ready."""


class Description(NamedTuple):
    """A device, as `glasswork devices` lists it."""

    model: str
    memory_bytes: int
    driver: str  # its name and version


class Family(Protocol):
    """The module `glasswork.devices.<kind>`. Importing it needs no extra, and loads no driver."""

    # Kernels are joined into sources of up to this many, which is 1 unless each compilation has a fixed cost.
    BATCH: int
    CAVEAT: str  # a sentence for `glasswork devices` to add, or ""

    def describe(self) -> list[Description]:
        """The devices, by number. If there is none, a `DeviceError` says why, and what to install."""

    def check_compiler(self, number: int) -> None:
        """Raises a `DeviceError`, with the remedy, if nothing can be compiled for that device."""

    def open_gpu(self, number: int) -> Gpu:
        """One of those described. It is called once for each."""

    def compile_source(self, source: str, target: Target) -> bytes:
        """A binary of all the source's kernels. If the source is refused, a `RuntimeError` holds the log."""
