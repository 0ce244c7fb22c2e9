"""Packs object files into a static library, and links a shared one if there is a C compiler.

The kernels are the very objects that Python runs. Each calls its function `kernel`, so they are renamed.
"""

from __future__ import annotations

import os
import shlex
import shutil
import struct
import subprocess
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from glasswork.devices.cpu.llvm import host_processor
from glasswork.ir.target import Target
from glasswork.support.console import warn

_SECTION = struct.Struct("<IIQQQQIIQQ")  # name, type, flags, address, offset, size, link, info, align, entry
_SYMBOL = struct.Struct("<IBBHQQ")  # name, binding and type, visibility, section, value, size
_SYMBOL_TABLE, _HIDDEN = 2, 2
_MAGIC = b"!<arch>\n"


class _Elf:
    """Reads the symbols of a 64-bit, little-endian ELF object."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        (first,), (count,) = struct.unpack_from("<Q", code, 0x28), struct.unpack_from("<H", code, 0x3C)
        sections = [_SECTION.unpack_from(code, first + k * _SECTION.size) for k in range(count)]
        *_, start, size, link, locals_, _, _ = next(x for x in sections if x[1] == _SYMBOL_TABLE)
        self._globals = range(start + locals_ * _SYMBOL.size, start + size, _SYMBOL.size)
        start, size = sections[link][4:6]
        self.names = code[start : start + size]
        self.names_extent = first + link * _SECTION.size + 24  # where that section's offset and size are

    def defined(self) -> Iterator[tuple[int, bytes]]:
        """Yields the place and the name of each global symbol that it defines."""
        for place in self._globals:
            name, _, _, section, _, _ = _SYMBOL.unpack_from(self.code, place)
            if section:
                yield place, self.names[name : self.names.index(0, name)]


def with_prefix(code: bytes, prefix: str) -> bytes:
    """Returns the object with a prefix on the symbols that it defines, which no shared library will show."""
    elf = _Elf(code)
    result, names = bytearray(code), elf.names
    for place, name in elf.defined():
        _, kind, _, *rest = _SYMBOL.unpack_from(code, place)
        _SYMBOL.pack_into(result, place, len(names), kind, _HIDDEN, *rest)
        names += prefix.encode() + name + b"\0"
    struct.pack_into("<QQ", result, elf.names_extent, len(code), len(names))
    return bytes(result) + names


def static_library(objects: Sequence[bytes]) -> bytes:
    """Returns an `ar` archive with the index that linkers need. Equal objects give equal bytes."""
    members = [_member(f"{number}.o/", code) for number, code in enumerate(objects)]
    symbols = [(number, name) for number, code in enumerate(objects) for _, name in _Elf(code).defined()]

    def index(starts: Sequence[int]) -> bytes:
        words = struct.pack(f">{len(symbols) + 1}I", len(symbols), *(starts[k] for k, _ in symbols))
        return _member("/", words + b"".join(name + b"\0" for _, name in symbols))

    first = len(_MAGIC) + len(index([0] * len(members)))
    return b"".join([_MAGIC, index(list(accumulate(map(len, members), initial=first))), *members])


def shared_library(name: str, archive: bytes, target: Target) -> bytes | None:
    """Returns the archive linked by `$CC` or the usual compiler for the target, if there is one."""
    machine = target.triple.partition("-")[0]
    usual = ["cc", "gcc", "clang"] if host_processor().triple.startswith(machine) else []
    commands = [shlex.split(os.environ.get("CC", "")), *([x] for x in [*usual, f"{machine}-linux-gnu-gcc"])]
    failures = []
    with TemporaryDirectory() as folder:
        Path(folder, "in.a").write_bytes(archive)
        flags = ["-shared", f"-Wl,-soname,lib{name}.so", "-Wl,--whole-archive", f"{folder}/in.a"]
        flags += ["-Wl,--no-whole-archive", "-lm", "-pthread", "-o", f"{folder}/out.so"]
        for command in (x for x in commands if x and shutil.which(x[0])):
            done = subprocess.run([*command, *flags], capture_output=True, text=True, errors="replace")
            if not done.returncode:
                return Path(folder, "out.so").read_bytes()
            failures.append(f"{command[0]} could not link lib{name}.so: {done.stderr.strip()}")
    if failures:
        warn(failures[0])
    return None


def _member(name: str, data: bytes) -> bytes:
    header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n"
    return header.encode() + data + b"\n" * (len(data) % 2)
