"""Steps of optimisers. After the rate and the step's number, the inputs are groups of one tensor a weight."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from glasswork.errors import ModelError
from glasswork.graph.broadcasting import broadcast
from glasswork.ir import ops
from glasswork.ir.node import Node, elementwise
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, operator

_DOMAIN = "ai.onnx.preview.training"


@operator(f"{_DOMAIN}.Momentum", outputs=None, mode=("standard", "nesterov"))
def momentum(
    c: Context, *inputs: Node, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Node]:
    def step(rate: Node, count: Node, x: Node, gradient: Node, velocity: Node) -> Sequence[Node]:
        gradient += norm_coefficient * x
        velocity = alpha * velocity + ops.select(count > 0, beta * gradient, gradient)
        return x - rate * (velocity if mode == "standard" else gradient + alpha * velocity), velocity

    return _for_each_weight(c, inputs, 3, step)


@operator(f"{_DOMAIN}.Adagrad", outputs=None)
def adagrad(
    c: Context, *inputs: Node, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Node]:
    def step(rate: Node, count: Node, x: Node, gradient: Node, squares: Node) -> Sequence[Node]:
        gradient += norm_coefficient * x
        squares += gradient * gradient
        return x - rate / (1 + count * decay_factor) * gradient / (ops.sqrt(squares) + epsilon), squares

    return _for_each_weight(c, inputs, 3, step)


@operator(f"{_DOMAIN}.Adam", outputs=None)
def adam(
    c: Context,
    *inputs: Node,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Node]:
    def step(rate: Node, count: Node, x: Node, gradient: Node, mean: Node, squares: Node) -> Sequence[Node]:
        gradient += norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * (gradient * gradient)
        correction = ops.sqrt(1 - elementwise(Op.POW, beta, count)) / (1 - elementwise(Op.POW, alpha, count))
        x -= ops.select(count > 0, rate * correction, rate) * (mean / (ops.sqrt(squares) + epsilon))
        return (1 - norm_coefficient_post) * x, mean, squares

    return _for_each_weight(c, inputs, 4, step)


def _for_each_weight(
    c: Context, inputs: Sequence[Node], groups: int, step: Callable[..., Sequence[Node]]
) -> list[Node]:
    rate, count, *tensors = inputs
    weights, surplus = divmod(len(tensors), groups)
    if surplus or c.outputs != weights * (groups - 1):
        raise ModelError(f"expected {groups} inputs and {groups - 1} outputs for each weight")
    scalars = c.scalar(rate, "rate"), c.scalar(count, "step's number")
    results = [
        step(*(ops.cast(x, tensors[k].dtype) for x in scalars), *broadcast(tensors[k::weights], c.assume))
        for k in range(weights)
    ]
    return [x for group in zip(*results, strict=True) for x in group]
