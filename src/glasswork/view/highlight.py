"""Turns text into coloured lines, and finds the differences between two texts.

A line is a flat list: a style, its text, a style, its text... The texts add up to the line, and are never
markup. The styles are those of code.css.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, TypeAlias

from pygments.lexer import Lexer, RegexLexer
from pygments.lexers.asm import LlvmLexer
from pygments.lexers.c_cpp import CLexer
from pygments.lexers.c_like import CudaLexer
from pygments.lexers.data import JsonLexer
from pygments.lexers.python import PythonLexer
from pygments.lexers.special import TextLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text

from glasswork.debug.traces.hunks import differing_rows
from glasswork.ir.choices import Json

Line: TypeAlias = list[str]

_MOST_COMPARED = 3000  # lines: the time that a diff takes grows with the square of their number

_STYLES = [
    (Comment, "comment"),
    (Keyword.Type, "type"),
    (Keyword, "keyword"),
    (String, "string"),
    (Number, "number"),
    (Name.Function, "call"),
    (Name.Decorator, "call"),
    (Name.Tag, "call"),
    (Name.Label, "label"),
]


class _IrLexer(RegexLexer):
    """Colours the text of graphs, stages and loops."""

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"#.*", Comment),
            (r'"(?:\\.|[^"\\])*"', String),
            (
                r"(?:for|each|in|if|with|at|over|input|output|weight|packed|temporary|prefetch)\b(?!\()",
                Keyword,
            ),
            (r"(?:bool|bf16|[iuf](?:8|16|32|64))\b", Keyword.Type),
            (r"[a-z_]\w*(?=\()", Name.Function),
            (r"[A-Za-z_][\w.]*", Name),
            (r"\d[\w.]*(?:(?<=e)[-+]\d+)?", Number),
            (r"\s+|.", Text),
        ]
    }


class _AssemblyLexer(RegexLexer):
    """Colours assembly. Pygments' own lexer knows x86 only, and takes Arm's `#1` for a comment."""

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"(?:# |//).*", Comment),
            (r"^\S+:", Name.Label),
            (r"^ +\.\w+", Keyword),
            (r"^ +\w[\w.]*", Name.Function),
            (r"\.L[\w.]+", Name.Label),
            (r"%?[A-Za-z_][\w.]*", Name),
            (r"[$#]?-?\d\w*", Number),
            (r" +|.|\n", Text),
        ]
    }


_LEXERS: dict[str, type[Lexer]] = {
    "ir": _IrLexer,
    "llvm": LlvmLexer,
    "opencl": CLexer,
    "cuda": CudaLexer,
    "assembly": _AssemblyLexer,
    "python": PythonLexer,
    "json": JsonLexer,
}


def highlight(text: str, language: str) -> list[Line]:
    lines: list[Line] = [[]]
    for _, token, value in _lexer(language).get_tokens_unprocessed(text.removesuffix("\n") + "\n"):
        for number, piece in enumerate(value.split("\n")):
            if number:
                lines.append([])
            _append(lines[-1], _style(token), piece)
    return lines[:-1] if text else []


def differences(before: Sequence[str], after: Sequence[str], language: str, *, exact: bool) -> list[Json]:
    """Returns rows with a `line` and a `mark`: " ", "-", "+" or the gap "…". `exact` heeds numbering.

    Lines that match in spite of other numbers or indents also have the first side's own text, as `before`.
    """
    rows: list[Json] = []
    for old, new in differing_rows(before[:_MOST_COMPARED], after[:_MOST_COMPARED], exact=exact):
        lines = [highlight(x or " ", language)[0] for x in dict.fromkeys((new, old)) if x is not None]
        mark = "…" if not lines else "-" if new is None else "+" if old is None else " "
        rows.append({"mark": mark, "line": [], **dict(zip(("line", "before"), lines, strict=False))})
    if before[_MOST_COMPARED:] != after[_MOST_COMPARED:]:
        rows.append({"mark": "…", "line": ["comment", f"They also differ after line {_MOST_COMPARED}."]})
    return rows


def _append(line: Line, style: str, text: str) -> None:
    if line and (line[-2] == style or text.isspace()):
        line[-1] += text
    elif text:
        line += [style, text]


@cache
def _lexer(language: str) -> Lexer:
    """Returns a lexer, which is a plain one if a trace names a language that this version lacks."""
    return _LEXERS.get(language, TextLexer)()


@cache
def _style(token: Any) -> str:
    return next((style for family, style in _STYLES if token in family), "")
