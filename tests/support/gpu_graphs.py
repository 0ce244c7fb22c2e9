"""Small graphs with each kind of stage, and running them on a simulated GPU."""

from glasswork.compiler.pipeline import schedule_graph
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from tests.support.compiled import assert_close, given, graph_of, learned, parameters_for
from tests.support.simulated import simulate

N = symbol("n")


def matmul(m, k, n, right=learned):
    return ops.contract(given("x", m, k), right("w", k, n), "mk,kn->mn")


def per_row(kind, x):
    """A reduction along the last axis, repeated along it."""
    return ops.expand(ops.reshape(ops.reduce(x, kind, [x.rank - 1]), (*x.shape[:-1], 1)), x.shape)


def softmax(x):
    powers = ops.exp(x - per_row(Op.MAX, x))
    return powers / per_row(Op.ADD, powers)


def attention(heads, length, width):
    q, k, v = (given(name, heads, length, width) for name in "qkv")
    return ops.contract(softmax(ops.contract(q, k, "hqd,hkd->hqk") * 0.25), v, "hqk,hkd->hqd")


def windows(side, channels):
    padded = ops.pad(given("x", side, side, channels), [(1, 1), (1, 1), (0, 0)])
    return ops.window(padded, (0, 1), (3, 3), (1, 1), (1, 1))


def convolution(side, inputs, outputs):
    return ops.contract(windows(side, inputs), learned("w", outputs, inputs, 3, 3), "yxcuv,ocuv->yxo")


def places(*shape):
    return given("at", *shape, dtype=DType.i64)


GRAPHS = {
    "matmul": matmul(37, 45, 50),
    "matmul of inputs": matmul(N, N, 24, given),
    "deep matmul": matmul(16, 2100, 16),
    "matrix by vector": matmul(1, 200, 72),
    "convolution": convolution(7, 12, 20),
    "depthwise": ops.contract(windows(9, 12), learned("w", 12, 3, 3), "yxcuv,cuv->yxc"),
    "softmax": softmax(given("x", 9, 197)),
    "softmax of any length": softmax(given("x", 5, N)),
    "attention": attention(2, 21, 16),
    "attention of any length": attention(2, N, 16),
    "one query": ops.contract(given("q", 3, 16), given("k", 3, N, 16), "hd,hkd->hk"),
    "column sums": ops.reduce(given("x", 300, 20), Op.ADD, [0]),
    "sum of all": ops.reduce(abs(given("x", 70_001)), Op.ADD, [0]),
    "transpose": ops.permute(given("x", 36, 52), (1, 0)) + 1,
    "scan": ops.scan(given("x", 3, 700), Op.ADD, 1),
    "sort": ops.argsort(given("x", 3, N), 1),
    "gather": ops.gather(given("x", 5, 24), [places(N)], 0),
    "scatter": ops.scatter(given("x", 5, 24), given("u", 9, 24), [places(9)], 0, Op.ADD),
}
SIZES = {"n": 43}


def forced(tactic, layer="y"):
    return Choices({layer: {"tactic": tactic}})


def simulated(node, target, choices=None, sizes=SIZES, watch=None):
    """The node's schedule, once it has given the reference's result."""
    graph = graph_of(y=node)
    schedule, parameters = schedule_graph(graph, target, choices or Choices()), parameters_for(graph, sizes)
    assert_close(simulate(schedule, target.gpu, parameters, sizes, watch), graph, parameters, sizes)
    return schedule


def steps_of(node, target, choices=None):
    return schedule_graph(graph_of(y=node), target, choices or Choices()).plan.steps
