"""Writing a file so that a reader finds the old contents or the new, and never a part of either."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block succeeds, and leaves no trace if it fails."""
    try:
        with _open_draft(path) as file:
            yield file
    except OSError as error:
        error.filename, error.filename2 = str(path), None  # and not the draft, which nobody asked for
        raise


@contextmanager
def _open_draft(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # a pipe or a device, which must stay what it is
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    # Not `tempfile`, whose files only their owner can read: a cache is often filled for another user.
    draft = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            yield file
        with suppress(OSError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
