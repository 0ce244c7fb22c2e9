"""Prints Loops as OpenCL C or CUDA C, which differ only by the table in `dialects.py`. Internal.

A source needs no header, and defines one kernel for each launch, named by `entry`. A kernel takes the
parameters, the symbols' values as int64, the scratch memory, the failure record, and its step's number as an
int64. Each pointer must be a multiple of 16.
"""

from __future__ import annotations

from collections.abc import Mapping

from glasswork.codegen.gpu_c.printer import print_lines
from glasswork.ir.target import Target
from glasswork.kernel.loops import Loops, Statement
from glasswork.program.program import ENTRY_STEM, entry

__all__ = ["entry", "join_sources", "print_c", "statement_of_each_line"]


def print_c(loops: Loops, target: Target) -> str:
    return "\n".join(text for text, _ in print_lines(loops, target)) + "\n"


def statement_of_each_line(loops: Loops, target: Target) -> list[Statement | None]:
    """Returns the statement behind each line of `print_c`. Shared arithmetic goes to its first user."""
    return [statement for _, statement in print_lines(loops, target)]


def join_sources(sources: Mapping[str, str]) -> str:
    """Joins sources for one target into one, with each helper once. A key is letters and digits."""
    renamed = (source.replace(ENTRY_STEM, entry("", key)) for key, source in sources.items())
    paragraphs = dict.fromkeys(x for source in renamed for x in source.rstrip("\n").split("\n\n"))
    return "\n\n".join(paragraphs) + "\n"
