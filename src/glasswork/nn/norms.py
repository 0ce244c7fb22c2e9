"""Normalisations. Each starts with a scale of one and a shift of zero."""

from __future__ import annotations

import math

from glasswork.errors import InputError, ShapeError
from glasswork.nn.checks import check_below, check_channels, check_multiple, check_sizes, check_width
from glasswork.nn.module import Module
from glasswork.nn.state import widened
from glasswork.tensor import api as gw
from glasswork.tensor.tensor import Tensor, TensorLike


class LayerNorm(Module):
    """Normalises the last axis to a mean of 0 and a variance of 1, and then scales and shifts it."""

    def __init__(self, width: int, *, eps: float = 1e-5, bias: bool = True) -> None:
        check_sizes(width=width)
        check_below(eps=eps)
        self.weight, self.bias, self.eps = gw.ones(width), gw.zeros(width) if bias else None, eps

    def forward(self, x: TensorLike) -> Tensor:
        x = gw.asarray(x)
        check_width(self, x, self.weight.shape[0])
        return gw.layer_norm(x, self.weight, self.bias, eps=self.eps)


class RMSNorm(Module):
    """Divides by the root mean square of the last axis, and then scales."""

    def __init__(self, width: int, *, eps: float = 1e-5) -> None:
        check_sizes(width=width)
        check_below(eps=eps)
        self.weight, self.eps = gw.ones(width), eps

    def forward(self, x: TensorLike) -> Tensor:
        x = gw.asarray(x)
        check_width(self, x, self.weight.shape[0])
        return gw.rms_norm(x, self.weight, eps=self.eps)


class GroupNorm(Module):
    """Takes (batch, channels, *space), and normalises each group of each sample's channels."""

    def __init__(self, groups: int, channels: int, *, eps: float = 1e-5) -> None:
        check_multiple("channels", channels, "groups", groups)
        check_below(eps=eps)
        self.weight, self.bias, self.groups, self.eps = gw.ones(channels), gw.zeros(channels), groups, eps

    def forward(self, x: TensorLike) -> Tensor:
        x = gw.asarray(x)
        check_channels(self, x, self.weight.shape[0])
        grouped = x.reshape(x.shape[0], self.groups, x.shape[1] // self.groups, *x.shape[2:])
        normal = gw.layer_norm(grouped, axis=tuple(range(2, grouped.ndim)), eps=self.eps).reshape(x.shape)
        return normal * _by_channel(self.weight, x) + _by_channel(self.bias, x)


class BatchNorm(Module):
    """Takes (batch, channels, *space), and normalises each channel.

    In training it uses the batch's statistics, and moves the running ones `momentum` of the way to them.
    """

    buffers = ("running_mean", "running_var")

    def __init__(self, channels: int, *, eps: float = 1e-5, momentum: float = 0.1) -> None:
        check_sizes(channels=channels)
        check_below(eps=eps, momentum=momentum)
        if momentum > 1:
            raise InputError(f"momentum must be at most 1, but is {momentum!r}")
        self.weight, self.bias, self.eps, self.momentum = gw.ones(channels), gw.zeros(channels), eps, momentum
        self.running_mean, self.running_var = gw.zeros(channels), gw.ones(channels)

    def forward(self, x: TensorLike) -> Tensor:
        x = gw.asarray(x)
        check_channels(self, x, self.weight.shape[0])
        wide = widened(x)  # A variance soon overflows float16.
        mean, variance = self._measure(wide) if self.training else (self.running_mean, self.running_var)
        scale = self.weight / gw.sqrt(variance.astype(wide.dtype) + self.eps)
        result = (wide - _by_channel(mean, x)) * _by_channel(scale, x) + _by_channel(self.bias, x)
        return result.astype(gw.result_type(x, self.weight))

    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor]:
        axes = (0, *range(2, x.ndim))
        count = math.prod(x.shape[axis] for axis in axes)
        if count < 2:
            raise ShapeError(f"in training BatchNorm needs two values a channel, but the shape is {x.shape}")
        mean, variance = gw.mean(x, axis=axes), gw.var(x, axis=axes)
        unbiased = variance * (count / (count - 1))
        self.running_mean += self.momentum * (gw.stop_gradient(mean) - self.running_mean)
        self.running_var += self.momentum * (gw.stop_gradient(unbiased) - self.running_var)
        return mean, variance


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))
