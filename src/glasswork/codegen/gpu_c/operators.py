"""Spells each native operation and constant in C, with `Op`'s edge cases and nothing undefined.

An operation is a format over its operands `{a}`, `{b}` and `{c}`. Integers are added and multiplied as
unsigned ones of at least 32 bits, since a signed overflow is undefined and narrower types become `int`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from glasswork.codegen.gpu_c.source import CSource
from glasswork.ir.dtype import Array, DType
from glasswork.ir.node import Node, constant
from glasswork.ir.op import COMPARISONS, Op

_SIGNS = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.DIV: "/",
    Op.REM: "%",
    Op.AND: "&",
    Op.OR: "|",
    Op.XOR: "^",
    Op.EQ: "==",
    Op.NE: "!=",
    Op.LT: "<",
    Op.LE: "<=",
}
_FLOAT_FUNCTIONS = {
    Op.ABS: "fabs",
    Op.SQRT: "sqrt",
    Op.FLOOR: "floor",
    Op.CEIL: "ceil",
    Op.TRUNC: "trunc",
    Op.ROUND: "rint",
    Op.REM: "fmod",
    Op.POW: "pow",
    Op.FMA: "fma",
}
_LOGICAL = {Op.NOT: "!{a}", Op.AND: "{a} && {b}", Op.OR: "{a} || {b}", Op.XOR: "{a} != {b}"}
OPERANDS = ("a", "b", "c")


def operation(node: Node, source: CSource) -> str:
    op, dtype = node.op, node.inputs[-1].dtype
    if op is Op.SELECT:
        return "{a} ? {b} : {c}"
    if op is Op.BITCAST:
        return _bitcast(dtype, node.dtype, source)
    if op is Op.CAST:
        return _cast(dtype, node.dtype, source)
    if op in COMPARISONS:
        return _infix(op)
    if op in (Op.MAX, Op.MIN):
        prefers_b = "{a} < {b}" if op is Op.MAX else "{b} < {a}"
        # A NaN in `a` fails the comparison, and so stays.
        return prefers_b + " || {b} != {b}" * dtype.is_float + " ? {b} : {a}"
    if dtype is DType.bool:
        return _LOGICAL[op]
    return _float(node, source) if dtype.is_float else _integer(node, source)


def literal(element: Array, dtype: DType, source: CSource) -> str:
    """Returns the C literal for an array of one element."""
    type = source.type(dtype)
    if dtype is DType.bool:
        return "true" if element[0] else "false"
    if dtype.is_half:
        return f"({type}){int(element.view('u2')[0]):#06x}"
    if dtype.is_integer:
        return _integer_literal(int(element[0]), dtype, source)
    if math.isfinite(element[0]):
        return _shortest(element[0]) + "f" * (dtype is DType.f32)
    bits = int(element.view(f"u{dtype.itemsize}")[0])
    suffix = "u" + source.dialect.long_suffix * (dtype.bits == 64)
    word = f"({source.type(_signed(dtype))}){bits:#x}{suffix}"
    return f"{source.dialect.bitcasts[dtype]}({word} /* {float(element[0])} */)"


def number(value: float, dtype: DType, source: CSource) -> str:
    return literal(constant([value], dtype).array, dtype, source)


def _shortest(x: np.floating[Any]) -> str:
    """Returns the fewest digits that give the value back in its type, whatever NumPy's print options."""
    if x == 0 or 1e-4 <= abs(x) < 1e9:
        return np.format_float_positional(x, trim="0")
    return np.format_float_scientific(x, trim="-")


def _integer_literal(value: int, dtype: DType, source: CSource) -> str:
    if dtype.bits < 32:
        return f"({source.type(dtype)})({value})" if value < 0 else f"({source.type(dtype)}){value}"
    suffix = "u" * (not dtype.is_signed) + source.dialect.long_suffix * (dtype.bits == 64)
    # The lowest integer has no literal: its magnitude does not fit.
    return f"{value + 1}{suffix} - 1" if dtype.is_signed and value == dtype.lowest else f"{value}{suffix}"


def _infix(op: Op) -> str:
    return f"{{a}} {_SIGNS[op]} {{b}}"


def _float(node: Node, source: CSource) -> str:
    if node.op in _FLOAT_FUNCTIONS:
        name = _FLOAT_FUNCTIONS[node.op] + source.dialect.float_suffix * (node.dtype is DType.f32)
        return f"{name}({', '.join(f'{{{x}}}' for x in OPERANDS[: len(node.inputs)])})"
    return "-{a}" if node.op is Op.NEG else _infix(node.op)


def _integer(node: Node, source: CSource) -> str:
    op, dtype = node.op, node.dtype
    type, word = source.type(dtype), DType[f"u{max(dtype.bits, 32)}"]
    a, b = (x if dtype is word else f"({source.type(word)}){x}" for x in ("{a}", "{b}"))

    def wrapped(text: str) -> str:
        return text if dtype is word else f"({type})({text})"

    def exact(text: str) -> str:
        return text if dtype.bits >= 32 else f"({type})({text})"

    if op in (Op.ADD, Op.SUB, Op.MUL):
        return wrapped(f"{a} {_SIGNS[op]} {b}")
    if op in (Op.AND, Op.OR, Op.XOR):
        return exact(_infix(op))
    if op is Op.NOT:
        return exact("~{a}")
    negated = wrapped(f"0 - {a}")
    if op is Op.NEG:
        return negated
    if op is Op.ABS:
        return f"{{a}} < 0 ? {negated} : {{a}}" if dtype.is_signed else "{a}"
    if op in (Op.DIV, Op.REM):
        by_minus_one = f"{{b}} == -1 ? {negated if op is Op.DIV else 0} : " * dtype.is_signed
        return f"{{b}} == 0 ? 0 : {by_minus_one}{exact(_infix(op))}"
    shifted = wrapped(f"{a} << {{b}}") if op is Op.SHL else exact("{a} >> {b}")
    if (count := node.inputs[1]).op is Op.CONSTANT and all(0 <= n < dtype.bits for n in count.array.flat):
        return shifted
    emptied = "({a} < 0 ? -1 : 0)" if op is Op.SHR and dtype.is_signed else "0"
    return f"{b} < {dtype.bits} ? {shifted} : {emptied}"


def _cast(old: DType, new: DType, source: CSource) -> str:
    type, dialect = source.type(new), source.dialect
    if DType.f16 in (old, new):
        name, lines = ("from_half", dialect.from_half) if old is DType.f16 else ("to_half", dialect.to_half)
        return source.helper(type, name, f"{source.type(old)} a", lambda: lines) + "({a})"
    if new is DType.bool:
        return "{a} != 0"
    if not old.is_float or new.is_float:
        return f"({type}){{a}}"
    lowest, highest = (number(x, new, source) for x in (new.lowest, new.highest))
    floor, ceiling = (number(float(x), old, source) for x in (new.lowest, new.highest + 1))
    # A NaN fails all three tests, and becomes 0.
    return f"{{a}} >= {ceiling} ? {highest} : {{a}} > {floor} ? ({type}){{a}} : {{a}} < 0 ? {lowest} : 0"


def _bitcast(old: DType, new: DType, source: CSource) -> str:
    text, held, bitcasts = "{a}", old, source.dialect.bitcasts
    if old in (DType.f32, DType.f64):
        text, held = f"{bitcasts[_signed(old)]}({text})", _signed(old)
    wanted = _signed(new) if new in (DType.f32, DType.f64) else new
    if source.type(wanted) != source.type(held):
        text = f"({source.type(wanted)}){text}"
    return text if wanted is new else f"{bitcasts[new]}({text})"


def _signed(dtype: DType) -> DType:
    return DType[f"i{dtype.bits}"]
