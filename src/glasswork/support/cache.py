"""Compiled things on disk, by kind and key.

`get` returns exactly what `put` was given, or nothing. Neither fails: a cache that is damaged, full,
read-only or missing costs time and nothing else. Any number of processes may share one.

An entry's time of modification says when it was last used, and `trim` removes the oldest. To find them takes
a walk over all entries, so a tally of what has been written since says when the next walk is due.
"""

import hashlib
import os
import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from glasswork.support.files import replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITE_BITS = 0o222
_TALLY = ".written"  # It holds one byte for each block, since processes can append to a file without a lock.
_BLOCK = 4096  # A file takes whole blocks of the disk.
_WALKS_PER_LIMIT = 16  # A walk frees this part of the limit, and the next comes when as much is written.
_MOST_SPARED = 10_000  # This is more than any model has, and bounds what a server keeps from being trimmed.


class Cache:
    """An entry is the file `kind/key`, whose path holds a `make_key`. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        # All of this subfolder can be deleted. What lies beside it may be the user's data.
        self._root = None if folder is None else folder.absolute() / "compiled"
        self._used = deque[str](maxlen=_MOST_SPARED)

    @property
    def is_read_only(self) -> bool:
        """Says whether the folder is there and is not to be written to, even if root could."""
        if self._root is None or not os.path.isdir(self._root):
            return False
        return not (os.access(self._root, os.W_OK) and self._root.stat().st_mode & _WRITE_BITS)

    def get(self, kind: str, key: str) -> bytes | None:
        if self._root is None:
            return None
        try:
            entry = (path := self._root / kind / key).read_bytes()
        except OSError:
            return None
        self._used.append(str(path))
        with suppress(OSError):
            os.utime(path)
        data = entry[_CHECKSUM_BYTES:]
        return data if entry[:_CHECKSUM_BYTES] == _checksum(kind, key, data) else None

    def put(self, kind: str, key: str, data: bytes) -> None:
        if self._root is not None:
            with suppress(OSError):
                (self._root / kind).mkdir(parents=True, exist_ok=True)
                with replacing(self._root / kind / key) as file:
                    file.write(_checksum(kind, key, data))
                    file.write(data)
                self._used.append(str(self._root / kind / key))
                with open(self._root / _TALLY, "ab") as tally:
                    tally.write(bytes(_blocks(_CHECKSUM_BYTES + len(data))))

    def load(self, kind: str, key: str) -> Any:
        """Returns what was stored, or None. A pickle needs no more trust than the machine code beside it."""
        return None if (data := self.get(kind, key)) is None else pickle.loads(data)

    def store(self, kind: str, key: str, value: object) -> None:
        self.put(kind, key, pickle.dumps(value))

    def trim(self, limit: int) -> None:
        """Keeps the entries to about `limit` bytes. Those that this object has read or written stay."""
        slack = limit // _WALKS_PER_LIMIT
        with suppress(OSError):
            if self._root is None or (self._root / _TALLY).stat().st_size * _BLOCK <= slack:
                return
            (self._root / _TALLY).unlink()
            entries, spared = sorted(_entries(self._root)), set(self._used.copy())
            excess = sum(size for _, size, _ in entries) - (limit - slack)
            for _, size, path in entries:
                if excess > 0 and path not in spared:
                    excess -= size
                    _remove(Path(path), self._root)

    def keys(self, kind: str) -> list[str]:
        """Returns them sorted. It may list damaged entries, which `get` then does not find."""
        if self._root is not None:
            with suppress(OSError):
                return sorted(name for name in os.listdir(self._root / kind) if not name.startswith("."))
        return []


def _blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK)


def _entries(root: Path) -> Iterator[tuple[int, int, str]]:
    """Yields each file's time of last use, its size on the disk and its path. It follows no link."""
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(OSError):  # Another process may be trimming too.
                status = os.lstat(path := os.path.join(folder, name))
                yield status.st_mtime_ns, _blocks(status.st_size) * _BLOCK, path


def _remove(path: Path, root: Path) -> None:
    """Removes the file, and the folders under `root` that this leaves empty."""
    with suppress(OSError):
        path.unlink()
        while (path := path.parent) != root:
            path.rmdir()


def make_key(*parts: str) -> str:
    """Returns a hash of the parts and of the compiler, so that no other version's result is ever taken."""
    text = "".join([f"{len(part)}:{part}" for part in (_compiler_hash(), *parts)])
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


def _checksum(kind: str, key: str, data: bytes) -> bytes:
    """Hashes the data with its name, so that an entry under the wrong name counts as damaged."""
    return hashlib.sha256(f"{kind}/{key}\0".encode() + data).digest()


@cache
def _compiler_hash() -> str:
    """Hashes only contents and relative names, so every copy of an installation agrees."""
    import llvmlite.binding

    # Every process does this for hundreds of files, and `Path` would take longer than reading them.
    package = os.path.dirname(os.path.dirname(__file__))
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvmlite.binding.llvm_version_info}".encode())
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            if name.endswith((".py", ".pyc", ".ll")) and not name.startswith("."):
                with open(path := os.path.join(folder, name), "rb") as file:
                    digest.update(f"\0{path.removeprefix(package)}\0".encode() + file.read())
    return digest.hexdigest()
