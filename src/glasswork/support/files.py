"""Writing a file so that a reader finds the old contents or the new, and never a part of either."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


class PendingFile:
    """A hidden file beside the one that it is to replace."""

    def __init__(self, path: Path) -> None:
        self._target = Path(os.path.realpath(path))
        # Not `tempfile`, whose files only their owner can read: a cache is often filled for another user.
        self.path = self._target.with_name(f".{os.urandom(8).hex()}.part")

    def publish(self) -> None:
        with suppress(OSError):
            shutil.copymode(self._target, self.path)
        with _naming(self._target):
            self.path.replace(self._target)

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def replacing(path: Path) -> AbstractContextManager[BinaryIO]:
    """Opens a file that takes the place of `path` if the block succeeds, and leaves no trace if it fails."""
    return drafting(path, PendingFile.publish)


@contextmanager
def drafting(path: Path, finish: Callable[[PendingFile], None]) -> Iterator[BinaryIO]:
    """Opens a draft of `path`, which goes to `finish` if the block succeeds, and is discarded if it fails."""
    with _naming(path):
        if path.exists() and not path.is_file():  # a pipe or a device, which must stay what it is
            with path.open("wb") as file:
                yield file
            return
        draft = PendingFile(path)
        try:
            with draft.path.open("xb") as file:
                yield file
            finish(draft)
        except BaseException:
            draft.discard()
            raise


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename, error.filename2 = str(path), None  # and not the draft, which nobody asked for
        raise
