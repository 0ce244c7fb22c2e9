"""Networks: a `Module` holds parameters, and the layers and losses here are written with public functions."""

from glasswork.nn.attention import KeyValueCache, MultiHeadAttention
from glasswork.nn.layers import Conv1d, Conv2d, Dropout, Embedding, Linear, Sequential
from glasswork.nn.losses import binary_cross_entropy, cross_entropy, mean_squared_error
from glasswork.nn.module import Module
from glasswork.nn.norms import BatchNorm, GroupNorm, LayerNorm, RMSNorm

__all__ = [
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "KeyValueCache",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiHeadAttention",
    "RMSNorm",
    "Sequential",
    "binary_cross_entropy",
    "cross_entropy",
    "mean_squared_error",
]
