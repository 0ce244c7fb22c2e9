"""Takes out the identities that only differentiation sees, so that equal graphs are equal again."""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.ir.node import Node, transform
from glasswork.ir.op import MARKS


def without_marks(roots: Sequence[Node]) -> list[Node]:
    plain = transform(roots, lambda node: node.inputs[0] if node.op in MARKS else node)
    return [plain[root] for root in roots]
