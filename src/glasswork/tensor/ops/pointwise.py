"""How elementwise functions treat their operands: they broadcast, and are brought to one type."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from glasswork.graph.broadcasting import broadcast
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op
from glasswork.tensor.lazy.dtypes import floating
from glasswork.tensor.lazy.values import assume
from glasswork.tensor.ops.building import apply_promoted
from glasswork.tensor.tensor import Tensor, TensorLike

_Build: TypeAlias = Callable[..., Node] | Op


def pointwise(build: _Build, *operands: TensorLike, widen: Callable[[DType], DType] | None = None) -> Tensor:
    def fitted(*nodes: Node) -> Node:
        fit = nodes if len({x.shape for x in nodes} - {()}) <= 1 else broadcast(nodes, assume())
        return make(build, *fit) if isinstance(build, Op) else build(*fit)

    return apply_promoted(fitted, *operands, widen=widen)


def on_floats(build: _Build, *operands: TensorLike) -> Tensor:
    """Applies an elementwise function of floats. Integers and booleans become float32 first."""
    return pointwise(build, *operands, widen=floating)


def logical(build: _Build, *operands: TensorLike) -> Tensor:
    return pointwise(build, *operands, widen=lambda _: DType.bool)
