"""The bytes of a model and of its external data, mapped when first needed.

A model may come from a stranger, so its external data must lie in its own folder.
"""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

import numpy as np

from glasswork.errors import MissingFileError, ModelError
from glasswork.ir.dtype import Array
from glasswork.program.source import Span

_FAULT_AROUND = 2 << 20  # the most that Linux maps for one page fault


class _Mapped(mmap.mmap):
    """A mapping shows whatever is written to its file later, so it remembers how the file was."""

    path: Path
    status: os.stat_result

    def is_overwritten(self) -> bool:
        try:
            now, then = self.path.stat(), self.status
        except OSError:
            return False  # A file that is deleted or replaced keeps its contents for those who have it open.
        return os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (
            then.st_size,
            then.st_mtime_ns,
        )


class Files:
    """`locate` gives the path of an external data file from its relative name."""

    def __init__(self, model: bytes | mmap.mmap, locate: Callable[[str], Path]) -> None:
        self.model = model
        self._locate = locate
        self._contents = {"": model}

    def read(self, span: Span) -> Array:
        if span.file not in self._contents:
            if not stays_inside(span.file):
                raise ModelError(f"its external data {span.file!r} lies outside the model's folder")
            contents = map_file(self._locate(span.file), f"its external data file {span.file!r}")
            self._contents.setdefault(span.file, contents)
        contents = self._contents[span.file]
        file = f"its external data file {span.file!r}" if span.file else "the file"
        if isinstance(contents, _Mapped) and contents.is_overwritten():
            raise ModelError(f"{file} was overwritten after the model was loaded. Load it again")
        if span.offset + span.size > len(contents):
            raise ModelError(
                f"{file} is cut short: it has {len(contents)} bytes, "
                f"but a weight ends at byte {span.offset + span.size}"
            )
        return np.frombuffer(contents, np.uint8, span.size, span.offset)

    def release(self, span: Span) -> None:
        contents = self._contents.get(span.file)
        if isinstance(contents, mmap.mmap) and span.offset < len(contents) and hasattr(mmap, "MADV_DONTNEED"):
            # Reading it mapped its neighbours as well. They come back from the page cache if needed.
            start = span.offset - span.offset % _FAULT_AROUND
            contents.madvise(mmap.MADV_DONTNEED, start, span.offset + span.size - start + _FAULT_AROUND)


def map_file(path: Path, role: str) -> bytes | mmap.mmap:
    """The file's contents. `role` is what messages call it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{role} is {'a folder' if path.is_dir() else 'not a regular file'}")
        if not status.st_size:
            return b""
        with path.open("rb") as file:
            mapped = _Mapped(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.path, mapped.status = path.absolute(), status
        return mapped
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"{role} does not exist") from None
    except OSError as error:
        raise ModelError(f"{role} cannot be read: {error.strerror}") from None


def stays_inside(name: str) -> bool:
    """Whether a relative name, by its spelling alone, stays under the folder that it starts from."""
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
    """In the hub's cache every file is a link, to the repository's blobs or on to those that all share."""
    for snapshots in folder.parents:
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith("models--"):
            return [snapshots.parent / "blobs", snapshots.parent.parent / "blobs"]
    return []


def nowhere(name: str) -> Path:
    """Stands for the folder of a model that is in memory."""
    raise MissingFileError(
        f"it has external data in {name!r}, which can be found only if it is loaded by path"
    )
