"""Edge values, every elementwise primitive on them, and where results differ from the reference's."""

import itertools
from contextlib import suppress

import numpy as np
import pytest

from glasswork.errors import DTypeError
from glasswork.ir.dtype import DType
from glasswork.ir.node import make
from glasswork.ir.op import BINARY, FLOAT_FUNCTIONS, UNARY, Op
from glasswork.reference import interpret

APPROXIMATE = (FLOAT_FUNCTIONS - {Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND}) | {Op.POW}
TOLERANCE = {DType.f16: 2.0**-10, DType.bf16: 2.0**-7, DType.f32: 2.0**-20, DType.f64: 2.0**-49}
SMALLEST = {DType.f16: 2.0**-24, DType.bf16: 2.0**-133, DType.f32: 2.0**-149, DType.f64: 2.0**-1074}
LARGEST = {DType.f16: 65504, DType.bf16: 3.38e38, DType.f32: 3.4028234e38, DType.f64: 1.7976931348623157e308}

each_dtype = pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.name)


def edges(dtype):
    if dtype is DType.bool:
        return np.array([False, True])
    if dtype.is_integer:
        low, high, bits = dtype.lowest, dtype.highest, dtype.bits
        values = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 255, 256, 2049, 65520, 2**24 + 1, 2**53 + 1]
        values += [-1, -2, -7, -129, low, low + 1, high - 1, high, high // 2, high // 2 + 1]
        return np.array(sorted({x for x in values if low <= x <= high}), dtype.numpy)
    sizes = [0, SMALLEST[dtype], 0.1, 0.5, 1, 1.5, 2.5, 3, 127.5, 128, 255.5, 256, 32768, 65536]
    sizes += [2.0**31, 2.0**32, 2.0**63, 2.0**64, LARGEST[dtype], np.inf]
    return np.array([np.nan, *sizes, *(-float(size) for size in sizes)]).astype(dtype.numpy)


def operations(a, b, c):
    """By name, each elementwise node that the type allows."""
    recipes = {op.value: (op, (a,), {}) for op in sorted(UNARY)}
    recipes |= {op.value: (op, (a, b), {}) for op in sorted(BINARY)}
    recipes |= {"select": (Op.SELECT, (c, a, b), {})}
    for op, dtype in itertools.product((Op.CAST, Op.BITCAST), DType):
        if dtype is not a.dtype:
            recipes[f"{op} to {dtype.name}"] = op, (a,), {"dtype": dtype}
    nodes = {}
    for name, (op, inputs, attrs) in recipes.items():
        with suppress(DTypeError):
            nodes[name] = make(op, *inputs, **attrs)
    return nodes


def wrong_places(node, got, want):
    if not node.dtype.is_float:
        return got != want
    got, want = got.astype(np.float64), want.astype(np.float64)
    right = (got == want) & ((np.signbit(got) == np.signbit(want)) | (node.op in (Op.MAX, Op.MIN)))
    if node.op in APPROXIMATE:
        margin = TOLERANCE[node.dtype] * np.abs(want) + 2 * SMALLEST[node.dtype]
        right |= np.isfinite(want) & (got != want) & (np.abs(got - want) <= margin)
    return ~(right | (np.isnan(got) & np.isnan(want)))


def faults(graph, got, feeds, sizes=None):
    found = []
    for name, want in interpret(graph, feeds, sizes).items():
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape)
        for k in np.flatnonzero(wrong_places(graph.outputs[name], got[name], want))[:1]:
            operands = {key: x[k] for key, x in feeds.items()}
            found.append(f"{name} of {operands} at {k} is {got[name][k]}, not {want[k]}")
    return found
