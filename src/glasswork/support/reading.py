"""Reads a file of weights long after it was opened, and gives the bytes that it had then or an error.

A mapping would show later writes, and kill the process if the file shrank. So bytes are copied into the
process's own memory, and handed out only if the file is still unchanged after the copy. The file is held
open, so it may be renamed, replaced or deleted.

Timestamps and a watch tell whether it is unchanged. Where they could miss a write, the whole file is read
when it is opened, and each later copy must match the checksums from then.
"""

from __future__ import annotations

import os
import stat
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import numpy as np

from glasswork.errors import Error, MissingFileError, ModelError
from glasswork.ir.dtype import Array
from glasswork.support.memory import allocate
from glasswork.support.outputs import declare_input
from glasswork.support.system.files import read_at
from glasswork.support.system.watch import is_in_memory, watch_writes

_CLOCK_TICK = 0.01  # in seconds. Timestamps may come from a clock that moves only 100 times a second.
_PIECE = 1 << 16  # bytes from one checksum to the next. A read is extended to whole pieces to be checked.


class HeldFile:
    """An open file, which closes when the last reference to it goes. `role` is what messages call it.

    Any thread may call `read`, and so may the child of a fork. Slicing is for the thread that opened it.
    """

    def __init__(self, path: Path, role: str) -> None:
        self.path, self._role = path.absolute(), role
        declare_input(path)
        with self._naming_errors():
            if not stat.S_ISREG(path.stat().st_mode):
                raise ModelError(f"{role} is {'a folder' if path.is_dir() else 'not a regular file'}")
            self._file = path.open("rb")
            weakref.finalize(self, self._file.close).atexit = False
            self._watch = watch_writes(self._file.fileno())
            self._status = os.fstat(self._file.fileno())
            self._is_in_memory = is_in_memory(self._file.fileno())
        if abs(time.time() - self._status.st_ctime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK)  # Another write within the same tick would leave the same timestamps.
        self._copies: weakref.WeakValueDictionary[tuple[int, int], Array] = weakref.WeakValueDictionary()
        self._checksums = [0]  # Without a watch, these are of the file's first 0, 1, 2... pieces.
        if self._watch is None:
            with self.unchanged():
                for start in range(0, len(self), _PIECE):
                    self._checksums.append(self._crc(start, start + _PIECE, self._checksums[-1]))

    def __len__(self) -> int:
        return self._status.st_size

    def __getitem__(self, part: slice) -> bytes:
        """Returns a piece of a header, cheaply and unchecked. Use it inside `unchanged`."""
        start, stop, _ = part.indices(self._status.st_size)
        self._file.seek(start)
        return self._file.read(max(stop - start, 0))

    def read(self, offset: int, size: int) -> Array:
        """Returns an aligned and read-only copy, which is shared by all who ask while it lives."""
        if (copy := self._copies.get((offset, size))) is None:
            self.check_reaches(offset + size)
            block = allocate(size, brief=True)
            with self.unchanged():
                self._fill(block, offset)
                if self._watch is None and not self._matches_checksums(block, offset):
                    raise self._overwritten()
            # Through a memoryview, or else views would keep `block` alive and let `copy` die.
            copy = self._copies[offset, size] = np.frombuffer(block.data.toreadonly(), np.uint8)
        return copy

    def check_reaches(self, end: int) -> None:
        if end > len(self):
            raise ModelError(
                f"{self._role} is cut short: it has {len(self)} bytes, but a weight ends at byte {end}"
            )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raises after the block, even one that failed, if the file has changed since it was opened."""
        with self._naming_errors():
            try:
                yield
            finally:
                if self._is_overwritten():
                    raise self._overwritten()

    def _overwritten(self) -> ModelError:
        return ModelError(f"{self._role} was overwritten after it was loaded. Load it again")

    def _matches_checksums(self, block: Array, offset: int) -> bool:
        end = offset + block.size
        first, last = offset // _PIECE, -(-end // _PIECE)
        crc = zlib.crc32(block.data, self._crc(first * _PIECE, offset, self._checksums[first]))
        return self._crc(end, last * _PIECE, crc) == self._checksums[last]

    def _crc(self, start: int, stop: int, before: int) -> int:
        """Continues a checksum over some of the file's bytes."""
        self._fill(block := np.empty(min(stop, len(self)) - start, np.uint8), start)
        return zlib.crc32(block.data, before)

    def _fill(self, block: Array, offset: int) -> None:
        done = 0
        while done < block.size:
            if not (count := read_at(self._file.fileno(), block[done:].data, offset + done)):
                raise ModelError(f"{self._role} ends at byte {offset + done}, which is before its size")
            done += count

    def _is_overwritten(self) -> bool:
        now, then = os.fstat(self._file.fileno()), self._status
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            return True
        if now.st_ctime_ns != then.st_ctime_ns:
            # A writer can put the mtime back, but not the ctime. A harmless change moves that too, so one
            # must be there to explain it, and the watch or the checksums confirm that it hides no write.
            is_moved = not (self.path.exists() and os.path.samestat(self.path.stat(), then))
            if not is_moved and _attributes(now) == _attributes(then):
                return True
        elif not self._is_in_memory:
            return False
        return self._watch is not None and self._watch.has_seen_a_writer(self._file.fileno())

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise MissingFileError(f"{self._role} does not exist") from None
        except OSError as error:
            raise ModelError(f"{self._role} cannot be read: {error.strerror}") from None


def _attributes(status: os.stat_result) -> tuple[int, ...]:
    return status.st_nlink, status.st_mode, status.st_uid, status.st_gid


def stays_inside(name: str) -> bool:
    """Says whether a relative name, by its spelling alone, stays under the folder that it starts from."""
    path = PureWindowsPath(name)  # which takes both kinds of slash
    return not path.anchor and ".." not in path.parts and "\0" not in name


def beside(model: Path) -> Callable[[str], Path]:
    """Locates external data in the folder of `model`, and follows no link that leads away from there."""
    folder = Path(os.path.realpath(model.parent))
    homes = [folder, *_blob_folders(folder)]

    def locate(name: str) -> Path:
        path = Path(os.path.realpath(folder / name))
        if not any(map(path.is_relative_to, homes)):
            raise ModelError(f"its external data {name!r} is a link that leads out of the model's folder")
        return path

    return locate


def _blob_folders(folder: Path) -> list[Path]:
    """Returns the folders that links in the hub's cache lead to: the repository's blobs and shared ones."""
    for snapshots in folder.parents:
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith("models--"):
            return [snapshots.parent / "blobs", snapshots.parent.parent / "blobs"]
    return []
