"""Losses, in float32 at least. None broadcasts its targets: (n, 1) against (n,) is a mistake, not n * n."""

from __future__ import annotations

from typing import Literal, TypeAlias

from glasswork.errors import DTypeError, InputError, ShapeError
from glasswork.nn.state import widened
from glasswork.tensor import api as gw
from glasswork.tensor.tensor import Tensor, TensorLike

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def cross_entropy(logits: TensorLike, labels: TensorLike, *, reduction: Reduction = "mean") -> Tensor:
    """Returns the loss over classes on the last axis. Negative labels count in neither loss nor mean."""
    logits, labels = widened(logits), gw.asarray(labels)
    if not gw.isdtype(labels.dtype, "integral"):
        raise DTypeError(f"labels must be integers, but they are {labels.dtype}")
    if not logits.ndim or labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"logits are (..., classes) and labels (...), but they are {logits.shape} and {labels.shape}"
        )
    counts = labels >= 0
    picked = gw.take_along_axis(gw.log_softmax(logits), gw.maximum(labels, 0)[..., None])[..., 0]
    losses = gw.where(counts, -picked, 0)
    return losses.sum() / gw.maximum(counts.sum(), 1) if reduction == "mean" else _reduced(losses, reduction)


def binary_cross_entropy(logits: TensorLike, targets: TensorLike, *, reduction: Reduction = "mean") -> Tensor:
    """Takes logits, not probabilities. The targets are from 0 to 1."""
    logits, targets = _paired(logits, targets)
    # The shorter `softplus(x) - x * t` cancels, and loses the small loss of a confident, right answer.
    return _reduced(targets * gw.softplus(-logits) + (1 - targets) * gw.softplus(logits), reduction)


def mean_squared_error(values: TensorLike, targets: TensorLike, *, reduction: Reduction = "mean") -> Tensor:
    values, targets = _paired(values, targets)
    return _reduced(gw.square(values - targets), reduction)


def _paired(values: TensorLike, targets: TensorLike) -> tuple[Tensor, Tensor]:
    values, targets = widened(values), gw.asarray(targets)
    if values.shape != targets.shape:
        raise ShapeError(f"expected targets of the shape {values.shape}, but they are {targets.shape}")
    return values, targets.astype(values.dtype)


def _reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f"reduction must be 'mean', 'sum' or 'none', but is {reduction!r}")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()
