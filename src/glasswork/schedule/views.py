"""Maps an index of a view's result to the index of the element in its input."""

from __future__ import annotations

from collections.abc import Callable

from glasswork.ir.index import Shape, flatten, product, row_major, unflatten
from glasswork.ir.node import Node
from glasswork.ir.op import Op


def source_index(view: Node, index: Shape) -> Shape:
    return _MAPS[view.op](index, view.inputs[0].shape, **view.attrs)


def _reshape(index: Shape, source: Shape, shape: Shape) -> Shape:
    """Maps each run of axes on its own, so that an axis that is left alone keeps its bare index."""
    result: Shape = ()
    start = 0
    for end in range(1, len(shape) + 1):
        size, done = product(shape[start:end]), len(result)
        stop = next((k for k in range(done, len(source) + 1) if product(source[done:k]) == size), None)
        if stop is not None:
            result += unflatten(flatten(index[start:end], row_major(shape[start:end])), source[done:stop])
            start = end
    return result + unflatten(flatten(index[start:], row_major(shape[start:])), source[len(result) :])


def _permute(index: Shape, source: Shape, order: tuple[int, ...]) -> Shape:
    return tuple(index[order.index(axis)] for axis in range(len(order)))


def _expand(index: Shape, source: Shape, shape: Shape) -> Shape:
    return tuple(0 if extent == 1 else at for at, extent in zip(index, source, strict=True))


def _slice(index: Shape, source: Shape, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> Shape:
    return tuple(start + step * at for at, start, step in zip(index, starts, steps, strict=True))


def _flip(index: Shape, source: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(source[axis] - 1 - at if axis in axes else at for axis, at in enumerate(index))


def _window(
    index: Shape, source: Shape, axes: tuple[int, ...], sizes: Shape, strides: Shape, dilations: Shape
) -> Shape:
    result = list(index[: len(source)])
    for axis, tap, stride, dilation in zip(axes, index[len(source) :], strides, dilations, strict=True):
        result[axis] = result[axis] * stride + tap * dilation
    return tuple(result)


_MAPS: dict[Op, Callable[..., Shape]] = {
    Op.RESHAPE: _reshape,
    Op.PERMUTE: _permute,
    Op.EXPAND: _expand,
    Op.SLICE: _slice,
    Op.FLIP: _flip,
    Op.WINDOW: _window,
}
