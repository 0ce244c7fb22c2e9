"""What `expand` promises a printer. test_maths.py checks the values."""

import itertools

import numpy as np
import pytest

from glasswork.codegen.maths import expand
from glasswork.devices.cpu.targets import find_target
from glasswork.errors import DTypeError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import make, walk
from glasswork.ir.op import BINARY, UNARY, Op
from glasswork.reference import interpret

FUNCTIONS = {Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.SIN, Op.COS, Op.ATAN, Op.TANH, Op.ERF, Op.POW}
ROUNDINGS = {Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND}


def is_native(node, target):
    dtypes = {x.dtype for x in (node, *node.inputs)}
    if node.op in (Op.INPUT, Op.CONSTANT, Op.SELECT, Op.BITCAST):
        return True
    if any(dtype.is_half for dtype in dtypes):
        return node.op is Op.CAST and dtypes == {DType.f16, DType.f32} and target.has_half_casts
    return node.op not in FUNCTIONS and not (node.op in ROUNDINGS and target.name == "x86-64")


def elementwise_nodes(dtype):
    """Every op that takes the type, on scalars, on vectors, and on one of each."""
    scalar, vector = ops.input_("s", dtype, ()), ops.input_("v", dtype, (8,))
    for x, y in itertools.product((scalar, vector), repeat=2):
        operands = dict.fromkeys(UNARY, (x,)) | dict.fromkeys(BINARY, (x, y)) | {Op.FMA: (x, y, x)}
        for op, inputs in operands.items():
            try:
                yield make(op, *inputs)
            except DTypeError:
                continue
        yield from (ops.cast(x, other) for other in DType)


@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize(
    "target", [find_target("x86-64"), find_target("armv8-a")], ids=lambda target: target.name
)
def test_only_native_nodes_are_left_and_those_are_left_alone(dtype, target):
    for node in set(elementwise_nodes(dtype)):
        result = expand(node, target)
        assert result.type == node.type
        assert (result is node) == is_native(node, target)
        assert [x for x in walk([result]) if not is_native(x, target)] == []


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64])
def test_exp_of_a_masked_score_never_underflows(dtype):
    limits = np.finfo(dtype.numpy)
    scores = np.array(
        [1.02 * np.log(limits.smallest_subnormal), -1e4, -3e38, limits.min, -np.inf], limits.dtype
    )
    x = ops.input_("x", dtype, scores.shape)
    nodes = walk([expand(ops.exp(x), find_target("x86-64-v3"))])
    results = interpret(Graph((x,), {str(n): node for n, node in enumerate(nodes)}), {"x": scores})
    values = dict(zip(nodes, results.values(), strict=True))
    products = [node for node in nodes if node.op in (Op.MUL, Op.FMA)]
    assert products
    with np.errstate(under="raise"):
        for node in products:
            values[node.inputs[0]] * values[node.inputs[1]]
    assert not values[nodes[-1]].any()
