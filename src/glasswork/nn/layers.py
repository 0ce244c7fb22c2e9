"""The plain layers. Their parameters have PyTorch's names, shapes and initial distributions.

Initial values are lazy like any others, so those that a checkpoint replaces are never drawn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from glasswork import random
from glasswork.errors import DTypeError, ShapeError
from glasswork.nn.checks import check_below, check_multiple, check_sizes, check_width
from glasswork.nn.module import Module
from glasswork.tensor import api as gw
from glasswork.tensor.ops.neural import Padding, PerAxis
from glasswork.tensor.tensor import Tensor, TensorLike


class Linear(Module):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        check_sizes(inputs=inputs, outputs=outputs)
        self.weight = _initial((outputs, inputs), inputs)
        self.bias = _initial((outputs,), inputs) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        x = gw.asarray(x)
        check_width(self, x, self.weight.shape[1])
        product = x @ self.weight.T
        return product if self.bias is None else product + self.bias


class _Conv(Module):
    _axes: ClassVar[int]

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        check_multiple("inputs", inputs, "groups", groups)
        check_multiple("outputs", outputs, "groups", groups)
        taps = tuple(size) if isinstance(size, Sequence) else (size,) * self._axes
        if len(taps) != self._axes:
            raise ShapeError(f"expected the size to be one number or {self._axes}, but it is {size}")
        for count in taps:
            check_sizes(size=count)
        fan_in = inputs // groups * math.prod(taps)
        self.weight = _initial((outputs, inputs // groups, *taps), fan_in)
        self.bias = _initial((outputs,), fan_in) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def forward(self, x: TensorLike) -> Tensor:
        return gw.conv(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class Conv1d(_Conv):
    """Takes (batch, channels, length)."""

    _axes = 1


class Conv2d(_Conv):
    """Takes (batch, channels, height, width)."""

    _axes = 2


class Embedding(Module):
    def __init__(self, count: int, width: int) -> None:
        check_sizes(count=count, width=width)
        self.weight = random.normal((count, width))

    def forward(self, indices: TensorLike) -> Tensor:
        return gw.take(self.weight, indices, axis=0)


class Dropout(Module):
    """In training, zeroes each element with the chance `p`, and scales the rest to keep the mean."""

    def __init__(self, p: float = 0.5) -> None:
        check_below(1, p=p)
        self.p = p

    def forward(self, x: TensorLike) -> Tensor:
        x = gw.asarray(x)
        if not self.training or self.p == 0:
            return x
        return gw.where(random.bernoulli(self.p, x.shape), 0, x * (1 / (1 - self.p)))


class Sequential(Module):
    """Applies each module or function to the result of the one before. Their paths are numbers."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for number, layer in enumerate(layers):
            if not callable(layer):
                raise DTypeError(f"layer {number} must be a module or function, not a {type(layer).__name__}")
            setattr(self, str(number), layer)

    def __getitem__(self, number: int) -> Any:
        return self._layers()[number]

    def forward(self, x: Any) -> Any:
        for layer in self._layers():
            x = layer(x)
        return x

    def _layers(self) -> list[Callable[[Any], Any]]:
        return [layer for name, layer in vars(self).items() if name.isdigit()]


def _initial(shape: tuple[int, ...], fan_in: int) -> Tensor:
    bound = 1 / math.sqrt(fan_in)
    return random.uniform(shape, low=-bound, high=bound)
