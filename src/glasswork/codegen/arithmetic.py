"""Prints pure expressions as LLVM instructions, with no fast-math flag and no undefined case.

A bool is an i1, and a 16-bit float is its bits in an i16. What LLVM would turn into a library call, or lacks,
`maths.expand` first rewrites into the operations here. The one call that is left is the C library's `fmod`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from glasswork.codegen import dots, maths
from glasswork.codegen.function import LlvmFunction
from glasswork.ir import ops
from glasswork.ir.dtype import Array, DType
from glasswork.ir.node import Node, constant, make, walk
from glasswork.ir.op import COMPARISONS, Op
from glasswork.ir.target import Target
from glasswork.ir.types import Type
from glasswork.support.memo import kernel_memo

_FLOAT_INTRINSICS = {
    Op.ABS: "fabs",
    Op.SQRT: "sqrt",
    Op.FLOOR: "floor",
    Op.CEIL: "ceil",
    Op.TRUNC: "trunc",
    Op.ROUND: "roundeven",
    Op.FMA: "fma",
}
_FLOAT_PREDICATES = {Op.EQ: "oeq", Op.NE: "une", Op.LT: "olt", Op.LE: "ole"}
_SPELLED_AS_IS = {Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR}
_SCALAR_TYPES = {x: f"i{x.bits}" for x in DType} | {DType.bool: "i1", DType.f32: "float", DType.f64: "double"}


def scalar_type(dtype: DType) -> str:
    return _SCALAR_TYPES[dtype]


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def lanes_of(node: Node) -> int:
    return node.shape[0] if node.shape else 1  # type: ignore[return-value]


def type_of(node: Node) -> str:
    return vector_of(scalar_type(node.dtype), lanes_of(node))


class Arithmetic:
    def __init__(self, function: LlvmFunction, target: Target) -> None:
        self.function, self.target = function, target
        self.dots = dots.DotPrinter(function, target)

    @property
    def _known(self) -> dict[Any, str]:
        return self.function.scopes[-1].known

    def bind(self, node: Node, value: str) -> None:
        self._known[node] = value

    def value(self, root: Node, lanes: int = 1) -> str:
        """Emits what is still missing of an expression. A scalar is repeated over `lanes`."""
        known = self._known
        if (found := known.get(root)) is None:
            for node in walk([root], known):
                found = known[node] = self._node(node)
        assert found is not None
        return self.function.splat(found, scalar_type(root.dtype), lanes) if lanes > lanes_of(root) else found

    def interleave(self, roots: Sequence[Node]) -> None:
        """Emits expressions of one form interleaved step by step, including their maths functions."""
        for row in zip_longest(*[walk([root], self._known) for root in roots]):
            nodes = [node for node in dict.fromkeys(row) if node is not None and node not in self._known]
            if expanded := [x for node in nodes if (x := maths.expand(node, self.target)) is not node]:
                self.interleave(expanded)
            for node in nodes:
                self.value(node)
            self._tie([node for node in nodes if node.op is Op.FMA and self._fills_a_register(node)])

    def _fills_a_register(self, node: Node) -> bool:
        return node.dtype in (DType.f32, DType.f64) and node.type.nbytes == self.target.vector_bytes

    def _tie(self, nodes: Sequence[Node]) -> None:
        """Passes the values through one empty instruction, or LLVM would sort the steps back into chains."""
        if len(nodes) < 2:
            return
        types = f"{{{', '.join(map(type_of, nodes))}}}"
        registers = ["=w" if self.target.is_arm else "=v"] * len(nodes) + [str(k) for k in range(len(nodes))]
        operands = ", ".join(f"{type_of(node)} {self.value(node)}" for node in nodes)
        tied = self.function.assign(f'call {types} asm "", "{",".join(registers)}"({operands})')
        for k, node in enumerate(nodes):
            self.bind(node, self.function.assign(f"extractvalue {types} {tied}, {k}"))

    def _node(self, node: Node) -> str:
        if node.op is Op.CONSTANT:
            return _constant(node)
        if node.op is Op.INDEX:
            return self.function.index(node.attrs["value"])
        if node.op is Op.SHUFFLE:
            return self._shuffle(node)
        if node.op is Op.DOT:
            return self._dot(node)
        simpler = maths.expand(node, self.target)
        if simpler is node:
            simpler = _without_corners(node, self.target)
        if simpler is not node:
            return self.value(simpler, lanes_of(node))
        lanes = lanes_of(node)
        operands = [self.value(x, lanes) for x in node.inputs]
        if node.op is Op.CAST:
            return self._cast(node, *operands)
        return self.function.assign(self._instruction(node, operands))

    def _dot(self, node: Node) -> str:
        if not dots.has_instruction(node, self.target):
            return self.value(dots.spelled_out(node), lanes_of(node))
        return self.dots.value(node, *(self.value(x, lanes_of(node)) for x in node.inputs))

    def _shuffle(self, node: Node) -> str:
        a, b = (f"{type_of(x)} {self.value(x)}" for x in node.inputs)
        picks = [f"i32 {pick}" for pick in node.attrs["picks"]]
        if len(picks) == 1:
            return self.function.assign(f"extractelement {a}, {picks[0]}")
        return self.function.assign(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{', '.join(picks)}>")

    def _instruction(self, node: Node, operands: Sequence[str]) -> str:
        op, dtype = node.op, node.inputs[-1].dtype
        type, listed = vector_of(scalar_type(dtype), lanes_of(node)), ", ".join(operands)
        if op is Op.SELECT:
            condition, a, b = operands
            return f"select {vector_of('i1', lanes_of(node))} {condition}, {type} {a}, {type} {b}"
        if op is Op.BITCAST:
            return f"bitcast {type} {listed} to {type_of(node)}"
        if not dtype.is_float:
            return self._integer(node, type, operands)
        if op in COMPARISONS:
            return f"fcmp {_FLOAT_PREDICATES[op]} {type} {listed}"
        if op in _FLOAT_INTRINSICS:
            return self.function.call(type, _FLOAT_INTRINSICS[op], *((type, x) for x in operands))
        return f"f{op} {type} {listed}"

    def _integer(self, node: Node, type: str, operands: Sequence[str]) -> str:
        op, dtype = node.op, node.inputs[-1].dtype
        sign, listed = "s" if dtype.is_signed else "u", ", ".join(operands)
        if op in _SPELLED_AS_IS:
            return f"{op} {type} {listed}"
        if op in COMPARISONS:
            return f"icmp {'' if op in (Op.EQ, Op.NE) else sign}{op} {type} {listed}"
        if op in (Op.MAX, Op.MIN):
            return self.function.call(type, sign + op, *((type, x) for x in operands))
        if op in (Op.DIV, Op.REM):
            return self._divide(node, type, sign)
        return self._shift(node, type, operands[0])

    def _divide(self, node: Node, type: str, sign: str) -> str:
        """Emits a division. Dividing by 0, or the lowest integer by -1, would trap, so both divide by 1."""
        a, b = node.inputs
        top, bottom = ops.select(ops.equal(b, 0), 0, a), ops.select(ops.equal(b, 0), 1, b)
        if node.dtype.is_signed:
            top, bottom = ops.select(ops.equal(b, -1), -a, top), ops.select(ops.equal(b, -1), 1, bottom)
        return (
            f"{sign}{node.op} {type} {self.value(top, lanes_of(node))}, {self.value(bottom, lanes_of(node))}"
        )

    def _shift(self, node: Node, type: str, shifted: str) -> str:
        """Emits a shift that is defined for a count past the width, which LLVM's is not."""
        dtype, lanes = node.dtype, lanes_of(node)
        count = ops.bitcast(node.inputs[1], DType[f"u{dtype.bits}"])
        limited = self.value(ops.minimum(count, dtype.bits - 1), lanes)
        if node.op is Op.SHR and dtype.is_signed:
            return f"ashr {type} {shifted}, {limited}"
        result = self.function.assign(f"{'shl' if node.op is Op.SHL else 'lshr'} {type} {shifted}, {limited}")
        fits = self.value(count < dtype.bits, lanes)
        return f"select {vector_of('i1', lanes)} {fits}, {type} {result}, {type} zeroinitializer"

    def _cast(self, node: Node, x: str) -> str:
        old, new, assign = node.inputs[0].dtype, node.dtype, self.function.assign
        source, result, halves = type_of(node.inputs[0]), type_of(node), vector_of("half", lanes_of(node))
        if old is DType.f16:
            return assign(f"fpext {halves} {assign(f'bitcast {source} {x} to {halves}')} to {result}")
        if new is DType.f16:
            return assign(f"bitcast {halves} {assign(f'fptrunc {source} {x} to {halves}')} to {result}")
        if old.is_float and not new.is_float:
            return self._saturate(
                node, assign(f"fpto{'s' if new.is_signed else 'u'}i {source} {x} to {result}")
            )
        if source == result:
            return x
        if (source, result, self.target.vector_bytes) == ("<8 x i32>", "<8 x i8>", 32):
            return self._low_bytes(x)
        if old.is_float:
            how = "fpext" if new.bits > old.bits else "fptrunc"
        elif new.is_float:
            how = "sitofp" if old.is_signed else "uitofp"
        else:
            how = "trunc" if new.bits < old.bits else "sext" if old.is_signed else "zext"
        return assign(f"{how} {source} {x} to {result}")

    def _low_bytes(self, x: str) -> str:
        """Narrows AVX2's eight words to bytes. LLVM's own way is longer, and at times goes byte by byte."""
        assign, picks = self.function.assign, ", ".join(f"i32 {k & 16 | k % 4 * 4}" for k in range(32))
        whole = assign(f"bitcast <8 x i32> {x} to <32 x i8>")
        halves = assign(f"shufflevector <32 x i8> {whole}, <32 x i8> poison, <32 x i32> <{picks}>")
        words = assign(f"bitcast <32 x i8> {halves} to <8 x i32>")
        words = assign(f'call <8 x i32> asm "", "=v,0"(<8 x i32> {words})')  # This keeps the shuffles apart.
        both = assign(f"shufflevector <8 x i32> {words}, <8 x i32> poison, <2 x i32> <i32 0, i32 4>")
        return assign(f"bitcast <2 x i32> {both} to <8 x i8>")

    def _saturate(self, cast: Node, converted: str) -> str:
        """Saturates a cast. LLVM's own way works lane by lane, and is wrong for some short vectors."""
        (x,), dtype = cast.inputs, cast.dtype
        inside = make(Op.VALUE, name=converted, type=cast.type)
        self.bind(inside, converted)
        outside = ops.select(x < 0, constant(dtype.lowest, dtype), 0)  # NaN becomes 0
        result = ops.select(x > float(dtype.lowest), inside, outside)
        return self.value(ops.select(x >= float(dtype.highest + 1), dtype.highest, result))


def _without_corners(node: Node, target: Target) -> Node:
    """Rewrites the node in terms of others, where LLVM has no instruction that means quite the same."""
    op, dtype, x = node.op, node.dtype, node.inputs[0]
    if op is Op.CAST and dtype is DType.bool:
        return ops.not_equal(x, 0)
    if op is Op.FMA and not target.has_fma:
        return x * node.inputs[1] + node.inputs[2]
    if op in (Op.MAX, Op.MIN) and dtype.is_float:
        return _extreme(op, *node.inputs)
    if op is Op.NOT:
        return x ^ (-1 if dtype.is_signed else dtype.highest)
    if op is Op.NEG and dtype.is_integer:
        return 0 - x
    if op is Op.ABS and dtype.is_integer:
        return make(Op.MAX, x, -x) if dtype.is_signed else x
    return node


def _extreme(op: Op, a: Node, b: Node) -> Node:
    """Returns a max or min that keeps NaN. x86's keeps that of `a`, so only `b` may need a test."""
    if a.op is Op.CONSTANT:
        a, b = b, a
    picked = ops.select(a < b if op is Op.MAX else b < a, b, a)
    is_number = b.op is Op.CONSTANT and not math.isnan(b.array.max())
    # This NaN has every bit set, so that the select is one OR.
    nan = make(Op.CONSTANT, bits=b"\xff" * b.dtype.itemsize, type=Type(b.dtype))
    return picked if is_number else ops.select(ops.not_equal(b, b), nan, picked)


@kernel_memo
def _constant(node: Node) -> str:
    literals = [_literal(x, node.dtype) for x in node.array.reshape(-1, 1)]
    if len(literals) == 1:
        return literals[0]
    type = scalar_type(node.dtype)
    if len(set(literals)) == 1:
        return f"splat ({type} {literals[0]})"
    return f"<{', '.join(f'{type} {literal}' for literal in literals)}>"


def _literal(element: Array, dtype: DType) -> str:
    if dtype is DType.bool:
        return "true" if element[0] else "false"
    bits = int(element.view(f"i{dtype.itemsize}")[0])
    if not dtype.is_float or dtype.is_half:
        return str(bits)
    if math.isfinite(value := float(element[0])):
        return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    return f"bitcast (i{dtype.bits} {bits} to {scalar_type(dtype)})"
