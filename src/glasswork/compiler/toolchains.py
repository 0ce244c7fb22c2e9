"""Gives each kind of target its way from Loops to a binary. Only the one in use is imported."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from glasswork.devices.cpu.targets import default_threads
from glasswork.ir.target import Target
from glasswork.support.lock import generating_code

if TYPE_CHECKING:
    from glasswork.kernel.loops import Loops, Statement

_MOST_THREADS = 8  # More would only wait for Python to lower the kernels.


class Toolchain(NamedTuple):
    language: str  # as a trace has it: llvm, opencl or cuda
    print: Callable[[Loops, Target], str]
    statement_of_each_line: Callable[[Loops, Target], Sequence[Statement | None]]
    compile: Callable[[Mapping[str, str]], bytes]  # sources by key, into one binary
    batch: int  # the most sources for one binary
    threads: int  # that may compile at once


@cache
def toolchain_for(target: Target) -> Toolchain:
    return _c(target, target.gpu.dialect) if target.gpu else _llvm(target)


def print_source(loops: Loops, target: Target) -> str:
    return toolchain_for(target).print(loops, target)


def _llvm(target: Target) -> Toolchain:
    from glasswork.codegen.llvm_ir import print_llvm, statement_of_each_line
    from glasswork.devices.cpu.llvm import compile_object

    def compile(sources: Mapping[str, str]) -> bytes:
        (source,) = sources.values()
        return compile_object(source, target)

    threads = min(default_threads(), len(generating_code))
    return Toolchain("llvm", print_llvm, statement_of_each_line, compile, 1, threads)


def _c(target: Target, kind: str) -> Toolchain:
    from glasswork.codegen.gpu_c import join_sources, print_c, statement_of_each_line
    from glasswork.devices.gpus import family

    def compile(sources: Mapping[str, str]) -> bytes:
        return family(kind).compile_source(join_sources(sources), target)

    threads = min(default_threads(), _MOST_THREADS)
    return Toolchain(kind, print_c, statement_of_each_line, compile, family(kind).BATCH, threads)
