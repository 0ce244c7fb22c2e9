"""The table of operators in docs/onnx.md, from the registry: `python -m tools.operator_table` writes it."""

import re
import sys
from pathlib import Path

from glasswork.onnx.operators import BY_FUNCTION_BODY, OPERATORS

MANUAL = Path(__file__).parents[1] / "docs/onnx.md"
_TABLE = re.compile(r"^\| kind \| operators \|\n(\|.*\n)*", re.MULTILINE)


def table() -> str:
    """A row for each module that registers operators, headed by the first sentence of its docstring."""
    kinds: dict[str, list[str]] = {}
    for name, operator in OPERATORS.items():
        summary = sys.modules[operator.build.__module__].__doc__
        kinds.setdefault(re.match(r"(.*?)(\.\s|\.$|:|\n|$)", summary)[1], []).append(name)
    rows = [
        *sorted(kinds.items()),
        ("Built from the standard's definitions", ["Constant", *BY_FUNCTION_BODY]),
    ]
    lines = ["| kind | operators |", "| --- | --- |"]
    return "\n".join([*lines, *(f"| {kind} | {', '.join(sorted(names))} |" for kind, names in rows), ""])


def current_manual() -> str:
    before, _, after = _TABLE.split(MANUAL.read_text())
    return before + table() + after


if __name__ == "__main__":
    MANUAL.write_text(current_manual())
