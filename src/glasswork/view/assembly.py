"""Gives a kernel's assembly, with the line of LLVM IR that each instruction came from.

Each instruction of the IR is given its own line number as a debug location, which LLVM carries through to
the assembly without changing the code. LLVM aborts the process on some input, and a trace may come from a
stranger, so this module runs itself as a worker to do it.
"""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import Any, NamedTuple

from glasswork.errors import ModelError
from glasswork.ir.target import Target
from glasswork.support.workers import ExitError, Worker, WorkerError, serve_calls

_TIME_LIMIT = 60  # seconds; the largest kernels take one or two

_DEBUG_INFO = """
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!1}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !2, emissionKind: DebugDirectivesOnly)
!1 = !{i32 2, !"Debug Info Version", i32 3}
!2 = !DIFile(filename: "kernel", directory: "")
!3 = distinct !DISubprogram(name: "kernel", unit: !0, type: !DISubroutineType(types: !{}), \
spFlags: DISPFlagDefinition)
"""
_LOCATION = re.compile(r"\s+\.loc\s+\d+\s+(\d+)")
_BOOKKEEPING = re.compile(r"\s+\.(file|cfi_\w+|type|size|globl|ident|prefalign)\b|\.?L(tmp|func_)\w+:|\s*$")
_INSTRUCTION = re.compile(r"\s+[a-z]")


class Assembly(NamedTuple):
    lines: list[str]
    origins: list[int | None]  # for each line, a line of the source, counted from 0


def assemble(source: str, target: Target) -> Assembly:
    try:
        with Worker(__name__) as worker:
            return _read(worker.call(source, asdict(target), timeout=_TIME_LIMIT))
    except ExitError as death:
        if death.timed_out:
            raise ModelError(f"LLVM did not finish this kernel's source in {_TIME_LIMIT} seconds.") from None
        reason = death.output or death.summary
    except WorkerError as error:
        reason = str(error)
    raise ModelError(f"LLVM cannot compile this kernel's source: {reason[-1000:]}")


def _located(source: str) -> str:
    lines = source.split("\n")
    for k, line in enumerate(lines):
        if line.startswith("define ") and line.endswith("{"):
            lines[k] = f"{line[:-1]}!dbg !3 {{"
        elif line.startswith("  "):
            lines[k] = f"{line}, !dbg !DILocation(line: {k + 1}, scope: !3)"
    return "\n".join(lines) + _DEBUG_INFO


def _read(text: str) -> Assembly:
    result, origin = Assembly([], []), None
    for line in text.splitlines():
        if location := _LOCATION.match(line):
            origin = int(location[1]) - 1 if int(location[1]) else None
        elif re.match(r'\s+\.section\s+"?(\.debug|\.note|__DWARF)', line):
            break
        elif not _BOOKKEEPING.match(line):
            result.lines.append(_aligned(line))
            result.origins.append(origin if _INSTRUCTION.match(line) else None)
    return result


def _aligned(line: str) -> str:
    """Aligns the operands with spaces, where LLVM puts a tab before the mnemonic and one after it."""
    mnemonic, _, operands = line.strip().partition("\t")
    return f"  {mnemonic:<13} {operands}".rstrip() if line.startswith("\t") else line


def _compile(source: str, target: dict[str, Any]) -> str:
    from glasswork.devices.cpu.llvm import assembly  # The server itself never loads LLVM.

    return assembly(_located(source), Target(**target))


if __name__ == "__main__":
    serve_calls(_compile)
