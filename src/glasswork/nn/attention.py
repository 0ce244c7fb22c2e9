"""Attention with its four projections, and the cache that lets a sequence be fed to it in pieces."""

from __future__ import annotations

from glasswork.errors import BoundsError, ShapeError
from glasswork.nn.checks import check_multiple, check_sizes
from glasswork.nn.layers import Linear
from glasswork.nn.module import Module
from glasswork.tensor import api as gw
from glasswork.tensor.tensor import Tensor, TensorLike


class KeyValueCache:
    """Room for the keys and values of `capacity` positions. Inside `gw.jit` it is written in place.

    The caller keeps the position, so that the caches of all layers share one symbol for it.
    """

    def __init__(self, batch: int, heads: int, capacity: int, width: int) -> None:
        check_sizes(batch=batch, heads=heads, capacity=capacity, width=width)
        # Keys and then values. Each tensor that a jitted function updates adds to the cost of its calls.
        self._entries = gw.zeros((2, batch, heads, capacity, width))

    def write(self, keys: Tensor, values: Tensor, position: int) -> tuple[Tensor, Tensor]:
        """Stores (batch, heads, length, width) from `position` on, and returns all up to the last of them."""
        _, batch, heads, capacity, width = self._entries.shape
        if keys.ndim != 4 or not keys.shape == values.shape == (batch, heads, keys.shape[2], width):
            raise ShapeError(
                f"the cache takes keys and values of ({batch}, {heads}, length, {width}), "
                f"but they are {keys.shape} and {values.shape}"
            )
        end = position + keys.shape[2]
        if position < 0 or end > capacity:
            raise BoundsError(f"the cache has {capacity} positions, so {position} to {end - 1} do not fit")
        self._entries[0, :, :, position:end] = keys
        self._entries[1, :, :, position:end] = values
        seen = self._entries[:, :, :, :end].astype(keys.dtype)
        return seen[0], seen[1]


class MultiHeadAttention(Module):
    """Takes (batch, length, width). With `key_heads`, that many heads of keys serve all the queries."""

    def __init__(self, width: int, heads: int, *, key_heads: int | None = None, bias: bool = True) -> None:
        key_heads = heads if key_heads is None else key_heads
        check_multiple("width", width, "heads", heads)
        check_multiple("heads", heads, "key_heads", key_heads)
        self.head_width = width // heads
        self.query = Linear(width, width, bias=bias)
        self.key = Linear(width, key_heads * self.head_width, bias=bias)
        self.value = Linear(width, key_heads * self.head_width, bias=bias)
        self.output = Linear(width, width, bias=bias)

    def forward(
        self,
        x: TensorLike,
        source: TensorLike | None = None,
        *,
        mask: TensorLike | None = None,
        causal: bool = False,
        cache: KeyValueCache | None = None,
        position: int = 0,
    ) -> Tensor:
        """Attends to `source`, or else to `x`. `mask` and `causal` are as in `gw.attention`."""
        source = x if source is None else source
        queries, keys, values = map(self._split, (self.query(x), self.key(source), self.value(source)))
        if cache is not None:
            keys, values = cache.write(keys, values, position)
        mixed = gw.attention(queries, keys, values, mask=mask, causal=causal)
        batch, heads, length, width = mixed.shape
        result: Tensor = self.output(mixed.transpose(0, 2, 1, 3).reshape(batch, length, heads * width))
        return result

    def _split(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ShapeError(f"MultiHeadAttention takes (batch, length, width), but the rank is {x.ndim}")
        batch, length, width = x.shape
        return x.reshape(batch, length, width // self.head_width, self.head_width).transpose(0, 2, 1, 3)
