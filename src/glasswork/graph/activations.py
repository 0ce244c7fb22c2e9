"""Activation functions. Each keeps NaN, and none overflows inside where its result is finite."""

from __future__ import annotations

import math

from glasswork.graph.precision import widen, widened
from glasswork.ir import ops
from glasswork.ir.node import Node, Operand, make
from glasswork.ir.op import Op


def relu(x: Node) -> Node:
    return ops.maximum(x, 0)


def thresholded_relu(x: Node, threshold: float) -> Node:
    return ops.select(widen(x) > threshold, x, 0)


def clip(x: Node, low: Operand | None, high: Operand | None) -> Node:
    """Clamps `x` between the bounds. Where they cross, `high` wins."""
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def prelu(x: Node, slope: Operand) -> Node:
    return ops.select(x < 0, x * slope, x)


@widened
def leaky_relu(x: Node, slope: float) -> Node:
    return prelu(x, slope)


@widened
def sigmoid(x: Node) -> Node:
    return 1 / (1 + ops.exp(-x))


@widened
def hard_sigmoid(x: Node, slope: float, offset: float) -> Node:
    return clip(x * slope + offset, 0, 1)


@widened
def swish(x: Node, sharpness: float) -> Node:
    return x * sigmoid(x if sharpness == 1 else x * sharpness)


@widened
def hard_swish(x: Node) -> Node:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@widened
def softplus(x: Node) -> Node:
    # One test picks both terms, so that their kinks cancel in the derivatives at 0.
    return ops.select(x < 0, 0, x) + make(Op.LOG1P, ops.exp(ops.select(x < 0, x, -x)))


@widened
def softsign(x: Node) -> Node:
    return x / (1 + abs(x))


@widened
def mish(x: Node) -> Node:
    return x * make(Op.TANH, softplus(x))


@widened
def elu(x: Node, alpha: float) -> Node:
    return ops.select(x < 0, make(Op.EXPM1, x) * alpha, x)


@widened
def selu(x: Node, alpha: float, gamma: float) -> Node:
    return elu(x, alpha) * gamma


@widened
def celu(x: Node, alpha: float) -> Node:
    return ops.select(x < 0, make(Op.EXPM1, x / alpha) * alpha, x)


@widened
def gelu(x: Node) -> Node:
    return x * 0.5 * (1 + make(Op.ERF, x * math.sqrt(0.5)))


@widened
def gelu_by_tanh(x: Node) -> Node:
    return x * 0.5 * (1 + make(Op.TANH, (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
