"""Compiled things on disk, by kind and key.

`get` returns exactly what `put` was given, or nothing. Neither fails: a cache that is damaged, full,
read-only or missing costs time and nothing else. Any number of processes may share one.
"""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from glasswork.support.files import replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Cache:
    """An entry is the file `kind/key`, whose path holds a `make_key`. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        # All of this subfolder can be deleted. What lies beside it may be the user's data.
        self._root = None if folder is None else folder.absolute() / "compiled"

    def get(self, kind: str, key: str) -> bytes | None:
        if self._root is None:
            return None
        try:
            entry = (self._root / kind / key).read_bytes()
        except OSError:
            return None
        data = entry[_CHECKSUM_BYTES:]
        return data if entry[:_CHECKSUM_BYTES] == _checksum(kind, key, data) else None

    def put(self, kind: str, key: str, data: bytes) -> None:
        if self._root is not None:
            with suppress(OSError):
                (self._root / kind).mkdir(parents=True, exist_ok=True)
                with replacing(self._root / kind / key) as file:
                    file.write(_checksum(kind, key, data))
                    file.write(data)

    def keys(self, kind: str) -> list[str]:
        """Sorted. It may list damaged entries, which `get` then does not find."""
        if self._root is not None:
            with suppress(OSError):
                return sorted(name for name in os.listdir(self._root / kind) if not name.startswith("."))
        return []


def make_key(*parts: str) -> str:
    """A hash of the parts and of the compiler, so that no other version's result is ever taken."""
    return hashlib.sha256(ascii((_compiler_hash(), *parts)).encode()).hexdigest()[:40]


def _checksum(kind: str, key: str, data: bytes) -> bytes:
    """The name is part of it, so an entry that lands under another one counts as damaged."""
    return hashlib.sha256(f"{kind}/{key}\0".encode() + data).digest()


@cache
def _compiler_hash() -> str:
    """Of contents and relative names only, so that it is the same in every copy of an installation."""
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
