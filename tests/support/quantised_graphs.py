"""Random products of codes, each with what NumPy makes of it in 64 bits. Sums in int32 wrap."""

from random import Random
from typing import NamedTuple

import numpy as np

from glasswork.graph.convolution import Sweep, convolve
from glasswork.graph.formats import unpack
from glasswork.graph.movement import repeat
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, symbol
from glasswork.ir.node import constant
from glasswork.ir.op import Op
from tests.support.compiled import given, graph_of, learned


class Product(NamedTuple):
    graph: Graph
    parameters: dict
    sizes: dict
    want: np.ndarray


class _Maker:
    def __init__(self, seed):
        self.rng, self.data, self.parameters = Random(seed), np.random.default_rng(seed), {}
        self.sizes = {"n": self.rng.choice([1, 2, 7, 19, 70])}

    def codes(self, name, shape, make, dtype=None):
        """Half of all tensors hold only the ends of their type, where two products could saturate."""
        dtype, sized = (
            dtype or self.rng.choice([DType.i8, DType.u8]),
            [evaluate(n, self.sizes) for n in shape],
        )
        if self.rng.random() < 0.5:
            array = self.data.choice([dtype.lowest, dtype.highest, dtype.highest], sized)
        else:
            array = self.data.integers(dtype.lowest, dtype.highest + 1, sized)
        self.parameters[name] = array.astype(dtype.numpy)
        return make(name, *shape, dtype=dtype), array.astype(np.int64)

    def steps(self, name, shape, make, zero_shape=()):
        """Returns codes less a zero point, which may be absent, a constant, or a tensor like the codes."""
        node, array = self.codes(name, shape, make, DType.i16 if self.rng.random() < 0.15 else None)
        if self.rng.random() < 0.25:  # Codes of four bits are packed in pairs.
            low = self.rng.choice([0, -8 if node.dtype.is_signed else 200])
            node, array = ops.minimum(ops.maximum(node, low), low + 15), array.clip(low, low + 15)
        kind, wide = self.rng.choice(["none", "constant", "tensor"]), ops.cast(node, DType.i32)
        if kind == "tensor":
            zero, values = self.codes(f"{name}_zero", zero_shape, make, node.dtype)
            zero = ops.cast(zero, DType.i32)
            return wide - (ops.expand(zero, shape) if zero_shape else zero), array - values
        zero = self.rng.choice([0, 100, node.dtype.lowest, node.dtype.highest]) if kind == "constant" else 0
        return wide - zero, array - zero

    def product(self, y, want):
        return Product(graph_of(y=y), self.parameters, self.sizes, want.astype(y.dtype.numpy))


def _matmul(m):
    rows, depth = m.rng.choice([1, 5, 33, symbol("n")]), m.rng.choice([1, 3, 8, 30, 64, 257])
    columns = m.rng.choice([1, 7, 16, 40, 100])
    a, left = m.steps("a", (rows, depth), given, m.rng.choice([(), (rows, 1)]))
    b, right = m.steps("b", (depth, columns), m.rng.choice([given, learned, learned]), (1, columns))
    if m.rng.random() < 0.3:
        return m.product(ops.contract(b, a, "kn,mk->nm"), (left @ right).T)
    y, want = ops.contract(a, b, "mk,kn->mn"), left @ right
    if m.rng.random() < 0.3:  # A sum of sums may become one in blocks.
        axes = m.rng.choice([(0,), (0,), (1,), (0, 1)])
        y, want = ops.reduce(y & 255, Op.ADD, axes), (want & 255).sum(axes)
    return m.product(y, want)


def _convolution(m):
    groups, inputs, outputs = m.rng.choice(
        [(1, 3, 20), (1, 16, 33), (1, 33, 34), (1, 6, 8), (2, 5, 9), (24, 1, 1)]
    )
    size, stride, edge = m.rng.choice([1, 3]), m.rng.choice([1, 2]), m.rng.choice([0, 1])
    x, image = m.steps("x", (1, groups * inputs, m.rng.choice([6, symbol("n") + 2]), 9), given)
    w, taps = m.steps("w", (groups * outputs, inputs, size, size), learned, (groups * outputs, 1, 1, 1))
    y = convolve(x, w, None, [Sweep(size, stride, 1, edge, edge)] * 2, groups, Assumptions(m.sizes))
    padded = np.pad(image[0], [(0, 0), (edge, edge), (edge, edge)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    grouped = (
        windows.reshape(groups, inputs, *windows.shape[1:]),
        taps.reshape(groups, outputs, *taps.shape[1:]),
    )
    want = np.einsum("gcxyuv,gmcuv->gmxy", *grouped)
    return m.product(y, want.reshape(1, -1, *want.shape[2:]))


def _blocks(m):
    """The scales are 1 or 2, so that float32 holds every partial sum exactly."""
    rows, columns = m.rng.choice([1, 5, symbol("n")]), m.rng.choice([3, 16, 40])
    count, block = m.rng.choice([(1, 32), (2, 16), (3, 32), (2, 24), (5, 8), (2, 64)])
    shape = (columns, count * block)

    def by_block(name, shape, make, low, high, dtype):
        sized = [evaluate(n, m.sizes) for n in shape]
        m.parameters[name] = m.data.integers(low, high + 1, sized).astype(dtype.numpy)
        node = repeat(make(name, *shape, dtype=dtype), [1, block], each=True)
        return node, m.parameters[name].astype(np.int64).repeat(block, 1)

    if m.rng.random() < 0.7:
        packed, pairs = m.codes("w", (columns * count * block // 2,), learned, DType.u8)
        w, right = unpack(packed, 4, shape), np.stack([pairs & 15, pairs >> 4], 1).reshape(shape)
    else:
        w, right = m.codes("w", shape, learned, DType.i8)
    zero, offsets = constant(8, DType.i32), 8
    if m.rng.random() < 0.5:
        zero, offsets = by_block("zeros", (columns, count), learned, 0, 15, DType.u8)
    scale, factors = by_block("scales", (columns, count), learned, 1, 2, DType.f32)
    w = ops.cast(ops.cast(w, DType.i32) - ops.cast(zero, DType.i32), DType.f32) * scale
    a, left = m.codes("a", (rows, shape[1]), given)
    a_scale, a_factors = by_block("a_scales", (rows, count), given, 1, 2, DType.f32)
    a = ops.cast(a, DType.f32) * a_scale
    if m.rng.random() < 0.3:  # The activations are then floats like any others.
        a = ops.maximum(a, -1000)
    return m.product(ops.contract(a, w, "mk,nk->mn"), (left * a_factors) @ ((right - offsets) * factors).T)


def random_product(seed):
    return [_matmul, _convolution, _blocks][seed % 3](_Maker(seed))
