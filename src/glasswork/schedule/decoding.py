"""Finds the weights that are smaller as codes, and so are best decoded by the kernel that reads them.

(cast(codes, f32) - expand(zeros)) * expand(scales)
cast(halves, f32)
expand(bytes) >> expand(shifts) & 15
"""

from __future__ import annotations

from collections.abc import Container, Iterable

from glasswork.ir.dtype import DType
from glasswork.ir.node import Node
from glasswork.ir.op import VIEWS, Op
from glasswork.kernel.estimates import least

_DECODING = frozenset({Op.CAST, Op.BITCAST, Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.XOR, Op.SHL, Op.SHR})
_LEAST_SAVING = 0.25  # Codes must save this part of the bytes to repay decoding them in every run.


def is_widening(node: Node) -> bool:
    """Tells whether a node turns 16-bit floats into float32."""
    return node.op is Op.CAST and node.inputs[0].dtype.is_half and node.dtype is DType.f32


def decoded_nodes(nodes: Iterable[Node], static: Container[Node]) -> dict[Node, int]:
    """Returns each known value that decodes smaller ones, views included, with the bytes that it reads."""
    stored: dict[Node, int] = {}
    decoded: dict[Node, int] = {}
    for node in (node for node in nodes if node in static):
        stored[node] = own = least(node.type.nbytes)
        read = sum(stored.get(x, own) for x in node.inputs)
        has_codes = any(x in decoded and x.op is not Op.EXPAND for x in node.inputs)
        if node.op in VIEWS:
            stored[node] = min(own, read)
        elif (
            node.op in _DECODING
            and (has_codes or _starts_decoding(node))
            and read <= own * (1 - _LEAST_SAVING)
        ):
            stored[node] = decoded[node] = read
        if node.op in VIEWS and node.inputs[0] in decoded:
            decoded[node] = stored[node]
    return decoded


def _starts_decoding(node: Node) -> bool:
    x = node.inputs[0]
    return x.dtype.bits < node.dtype.bits if node.op is Op.CAST else node.op is Op.SHR and x.op is Op.EXPAND
