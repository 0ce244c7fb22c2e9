"""First and second derivatives against finite differences in float64, and the conventions at kinks."""

import math
import random

import numpy as np
import pytest

from glasswork.errors import DTypeError, ShapeError, UnsupportedError
from glasswork.graph import activations, convolution, elementary, pooling, reductions
from glasswork.graph.gradients import FLAT, RULES, gradients
from glasswork.graph.movement import filled
from glasswork.graph.windows import Sweep
from glasswork.ir import index, ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import constant, make, transform, walk
from glasswork.ir.op import COMPARISONS, KERNEL_ONLY, MARKS, REDUCTION_KINDS, Op
from glasswork.ir.types import signature
from glasswork.passes.rules import simplify
from glasswork.reference import interpret
from tests.support.compiled import run_graph

STEP = 1e-6
KINDS = sorted(REDUCTION_KINDS)
SIZES = {f"{name}{size}": size for name in "nz" for size in range(40)}


class Trial:
    """Makes inputs with their data, and checks the derivatives of what is built on them."""

    def __init__(self, seed=0, dtype=DType.f64):
        self.rng, self.data, self.dtype = random.Random(seed), np.random.default_rng(seed), dtype
        self.inputs, self.feeds = [], {}
        self.assume = Assumptions(SIZES)

    def extent(self, low=1, high=4):
        size = self.rng.randint(low, high)
        symbol = index.symbol(f"n{size}") if low else index.symbol(f"z{size}", 0)
        return symbol if self.rng.random() < 0.3 else size

    def shape(self, least=1):
        return [self.extent() for _ in range(self.rng.randint(least, 3))]

    def input(self, shape, values=None, zeros=0):
        sizes = [index.evaluate(n, SIZES) for n in shape]
        values = self.data.standard_normal(sizes) if values is None else values
        node = ops.input_(f"x{len(self.inputs)}", self.dtype, shape)
        self.inputs.append(node)
        self.feeds[node.attrs["name"]] = np.where(self.data.random(sizes) < zeros, 0, values).astype(
            self.dtype.numpy
        )
        return node

    def of(self, values):
        return self.input(np.shape(values), values)

    def indices(self, table):
        axis, shape = self.rng.randrange(table.rank), self.shape(0)
        extents = [index.evaluate(n, SIZES) for n in table.shape[axis : axis + self.rng.randint(1, 2)]]
        sizes = [index.evaluate(n, SIZES) for n in shape]
        return [ops.reshape(constant(self.data.integers(-n, n, sizes)), shape) for n in extents], axis

    def run(self, nodes, feeds=None):
        graph = Graph(tuple(self.inputs), {str(k): node for k, node in enumerate(nodes)})
        return list(interpret(graph, feeds or self.feeds, SIZES).values())

    def slopes(self, y):
        return [each.tolist() for each in self.run(gradients([y], [filled(y, 1)], self.inputs))]

    def check(self, *outputs, orders=2):
        for _ in range(orders):
            cotangents = [self.input(y.shape) for y in outputs]
            wrt = self.inputs[: -len(outputs)]
            found = gradients(outputs, cotangents, wrt)
            assert [g.type for g in found] == [x.type for x in wrt]
            weights = self.run(cotangents)
            for x, got in zip(wrt, self.run(found), strict=True):
                direction = self.data.standard_normal(got.shape)
                want = self.difference(outputs, weights, x.attrs["name"], direction)
                assert np.sum(got * direction) == pytest.approx(want, rel=1e-5, abs=1e-6)
            outputs = found

    def difference(self, outputs, weights, name, direction):
        def loss(step):
            moved = self.run(outputs, self.feeds | {name: np.asarray(self.feeds[name] + step * direction)})
            return sum(np.sum(y * weight) for y, weight in zip(moved, weights, strict=True))

        return (loss(STEP) - loss(-STEP)) / (2 * STEP)


def some_axes(t, x):
    return t.rng.sample(range(x.rank), t.rng.randint(1, x.rank))


def views(t):
    x = t.input([*t.shape(), 1])
    x = ops.permute(ops.expand(x, [*x.shape[:-1], t.extent(0)]), t.rng.sample(range(x.rank), x.rank))
    return ops.reshape(ops.flip(x, some_axes(t, x)), x.shape[::-1])


def slices(t):
    x = t.input([t.extent(1, 9) for _ in range(2)])
    starts, steps = [n // t.rng.randint(1, 4) for n in x.shape], [t.rng.randint(1, 3) for _ in x.shape]
    sizes = [
        index.ceil_div(n - a, step) // t.rng.randint(1, 2)
        for n, a, step in zip(x.shape, starts, steps, strict=True)
    ]
    return ops.slice_(x, starts, sizes, steps)


def pads(t):
    x = t.input(t.shape())
    return ops.pad(x, [(t.extent(0), t.extent(0)) for _ in x.shape], t.input(()))


def concats(t):
    rows = t.extent()
    parts = [t.input([rows, t.extent(0)]) for _ in range(2)]
    return ops.concat([*parts, parts[0]], 1)


def updates(t):
    part = t.input(t.shape())
    starts = [t.extent(0) for _ in part.shape]
    return ops.update(
        t.input([a + n + t.extent(0) for a, n in zip(starts, part.shape, strict=True)]), part, starts
    )


def windows(t):
    count = t.rng.randint(1, 2)
    sizes = [t.extent(1, t.rng.choice([3, 3, 20])) for _ in range(count)]
    strides, dilations = ([t.rng.randint(1, 3) for _ in sizes] for _ in range(2))
    axes, shape = t.rng.sample(range(3), count), [2, 2, 2]
    for a, size, dilation in zip(axes, sizes, dilations, strict=True):
        shape[a] = (size - 1) * dilation + t.extent(1, 7)
    return ops.window(t.input(shape), axes, sizes, strides, dilations)


def contracted_windows(t):
    taps = windows(t)
    left = "abcde"[: taps.rank]
    right = [letter for letter in left if t.rng.random() < (0.9 if letter > "c" else 0.2)]
    result = "".join(letter for letter in left if t.rng.random() < (0.1 if letter > "c" else 0.9))
    weights = t.input([2, *(taps.shape[left.index(letter)] for letter in right)])
    return ops.contract(weights, taps, f"m{''.join(right)},{left}->{result}m")


def sweeps_and_image(t, channels):
    sweeps = [
        Sweep(
            t.rng.randint(1, 3),
            t.rng.choice([1, 1, 2, 3]),
            t.rng.choice([1, 1, 2]),
            t.rng.randint(0, 2),
            t.rng.randint(0, 2),
        )
        for _ in range(t.rng.randint(1, 2))
    ]
    return sweeps, t.input([t.extent(), channels, *(t.extent(5, 8) for _ in sweeps)])


def convolutions(t):
    groups, inputs, outputs = (t.rng.randint(1, 2) for _ in range(3))
    sweeps, x = sweeps_and_image(t, groups * inputs)
    weights = t.input([groups * outputs, inputs, *(s.size for s in sweeps)])
    return convolution.convolve(x, weights, t.input([groups * outputs]), sweeps, groups, t.assume)


def pools(t):
    sweeps, x = sweeps_and_image(t, 2)
    highest = ops.maximum(pooling.max_pool(x, sweeps, t.assume), -9)  # a window may be all padding
    return highest + pooling.average_pool(x, sweeps, t.assume, count_padding=True)


def gathers(t):
    table = t.input(t.shape())
    return ops.gather(table, *t.indices(table))


def scatters(t):
    kind = t.rng.choice([*KINDS, Op.UPDATE])
    zeros = 0.3 * (kind is Op.MUL)
    table = t.input(t.shape(), zeros=zeros)
    places = t.indices(table)
    return ops.scatter(table, t.input(ops.gather(table, *places).shape, zeros=zeros), *places, kind)


def reductions_and_scans(t):
    kind = t.rng.choice(KINDS)
    x = t.input(t.shape(), zeros=0.3 * (kind is Op.MUL))
    axes = some_axes(t, x)
    return ops.reduce(x, kind, axes) if t.rng.random() < 0.5 else ops.scan(x, kind, axes[0])


def contractions(t):
    extents = {letter: t.extent() for letter in "abcd"}
    left, right = ("".join(t.rng.sample("abcd", t.rng.randint(0, 3))) for _ in range(2))
    used = sorted({*left, *right})
    result = "".join(t.rng.sample(used, t.rng.randint(0, len(used))))
    return ops.contract(
        *(t.input([extents[c] for c in s]) for s in (left, right)), f"{left},{right}->{result}"
    )


def softmaxes(t):
    x = t.input(t.shape())
    return t.rng.choice([reductions.softmax, reductions.log_softmax, reductions.log_sum_exp])(
        x, some_axes(t, x)
    )


def mixes(t):
    x = t.input([2, 3, 4])
    return ops.mix(x, 1, [t.rng.choices([0, 1, -1, 0.5], k=3) for _ in range(t.rng.randint(1, 4))])


def fallbacks(t):
    return ops.fallback(t.input([2, 3]), constant(t.rng.random() < 0.5), t.input([2, 3]))


BUILDS = [views, slices, pads, concats, updates, windows, contracted_windows, convolutions, pools]
BUILDS += [gathers, scatters, reductions_and_scans, contractions, softmaxes, mixes, fallbacks]


def test_each_primitive_that_can_pass_a_gradient_has_a_rule():
    never_floats = COMPARISONS | {Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.ARGSORT}
    takes_inputs = {op for op in set(Op) - KERNEL_ONLY if not signature(op).accepts(0)}
    assert set(RULES) == takes_inputs - never_floats - FLAT


@pytest.mark.parametrize("build", BUILDS)
def test_against_finite_differences(build):
    for seed in range(40):
        t = Trial(seed)
        t.check(make(Op.SIN, build(t)))


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 25), marks=pytest.mark.slow)])
def test_compiled_gradients_match_the_reference(build, seeds):
    for seed in seeds:
        t = Trial(seed)
        y = build(t)
        found = gradients([y], [t.input(y.shape)], t.inputs[:-1])
        graph = Graph(tuple(t.inputs), {str(k): g for k, g in enumerate(found)})
        for got, want in zip(run_graph(graph, t.feeds, sizes=SIZES).values(), t.run(found), strict=True):
            np.testing.assert_allclose(got, want, 1e-9, 1e-9)


@pytest.mark.parametrize(
    "op", [op for op in RULES if not signature(op).attrs and op not in (Op.SELECT, Op.FALLBACK)]
)
def test_elementwise_primitives(op):
    for seed in range(8):
        t = Trial(seed)
        shapes = [t.rng.choice([(), (5,)]) for _ in range(signature(op).operands)]
        low = 0.2 if op in (Op.SQRT, Op.LOG, Op.LOG1P, Op.POW) else -3
        t.check(make(op, *(t.of(t.data.uniform(low, 3, shape)) for shape in shapes)), orders=3)


@pytest.mark.parametrize(
    ("function", "points"),
    [
        *((getattr(elementary, name), [-0.7, -0.0, 0, 0.3]) for name in ["asin", "acos", "atanh", "tan"]),
        *((getattr(elementary, name), [-3, -0.0, 0, 1, 4]) for name in ["sinh", "cosh", "asinh"]),
        *((getattr(elementary, name), [1.5, 2, 10]) for name in ["acosh", "log2", "log10"]),
        *(
            (getattr(activations, name), [-800, -2, 0, 3, 800])
            for name in ["sigmoid", "softplus", "mish", "gelu"]
        ),
        (lambda x: activations.elu(x, 1), [-800, -2, 3, 800]),
        (lambda x: make(Op.POW, x, constant(2.0)) + make(Op.POW, x, constant(0.0)), [-2, 0, 3]),
    ],
)
def test_composites_are_smooth(function, points):
    t = Trial()
    t.check(function(t.of(points)))


@pytest.mark.parametrize("name", ["atan2", "hypot", "logaddexp"])
def test_composites_of_two_are_smooth(name):
    t = Trial()
    t.check(getattr(elementary, name)(t.of([1, 0, 2, -2, 3, -1]), t.of([1, 2, 0, 2, -1, -4])))


@pytest.mark.parametrize(
    ("function", "points", "want"),
    [
        (activations.relu, [-1, 0, 1], [0, 0, 1]),
        (abs, [-1, 0, 1], [-1, 0, 1]),
        (elementary.sign, [-1, 0, 1], [0, 0, 0]),
        (lambda x: elementary.modulo(x, constant(-2.0)), [-4, 1, 4], [1, 1, 1]),
        (lambda x: ops.maximum(x, constant([1.0, 1, 1])), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: ops.reduce(x, Op.MAX, [0]), [2, 1, 2], [0.5, 0, 0.5]),
        (lambda x: ops.scan(x, Op.MIN, 0), [1, 2, 1], [2, 0, 1]),
        (lambda x: ops.sqrt(ops.select(x > 0, x, 0)), [-1, 4], [0, 0.25]),
        (lambda x: make(Op.POW, constant(0.0), x), [0, 2], [0, 0]),
        (lambda x: make(Op.FLOOR, x) + ops.stop_gradient(x) * x, [1.5, 3], [1.5, 3]),
        (lambda x: ops.cast(ops.cast(x, DType.i32), x.dtype), [1.5], [0]),
        (lambda x: ops.cast(x, DType.bf16) * 3, [1.5], [3]),
        (lambda x: reductions.softmax(x, [0]) * constant([1.0, 5, 3]), [0, -math.inf, 0], [-0.5, 0, 0.5]),
        (lambda x: ops.slice_(reductions.log_softmax(x, [0]), [0], [1]), [0, -math.inf, 0], [0.5, 0, -0.5]),
    ],
)
def test_conventions(function, points, want):
    t = Trial()
    assert t.slopes(function(t.of(points))) == [want]


def test_a_gather_of_halves_adds_up_in_float32():
    t = Trial(dtype=DType.bf16)
    assert t.slopes(ops.gather(t.of([1]), [ops.full([1024], ops.index(0))], 0)) == [[1024]]


def without_marks(roots):
    plain = transform(roots, lambda node: node.inputs[0] if node.op in MARKS else node)
    return [plain[root] for root in roots]


def test_marks_tell_equal_values_apart_and_then_go():
    t = Trial()
    square = t.of(3) * t.inputs[0]
    a, b = ops.mark(square, "a"), ops.mark(square, "b")
    y = a * a * b
    found = gradients([y], [filled(y, 1)], [a, b, square, t.of(1)])
    assert t.run(found) == [162, 81, 0, 0]
    assert without_marks([y]) == [square * square * square]
    choices = Choices(disabled=["drop_mark"])
    assert (
        simplify(Graph(tuple(t.inputs), {"y": ops.stop_gradient(y)}), choices).outputs["y"]
        is square * square * square
    )
    assert not MARKS & {node.op for node in walk(without_marks(found))}


def test_custom_rules():
    t = Trial()
    x, other = t.of([1, 2]), t.of([5, 5])
    y = ops.custom("f", [x, other], x.type)

    def differentiate(**rules):
        return gradients([y], [x], [x, other], rules)

    np.testing.assert_equal(t.run(differentiate(f=lambda xs, y, g: [g * xs[1], None])), [[5, 10], [0, 0]])
    assert gradients([y * x], [x], [y]) == [x * x]
    with pytest.raises(UnsupportedError, match="custom function 'f': it has no gradient"):
        differentiate()
    with pytest.raises(ShapeError, match="has 2 input"):
        differentiate(f=lambda xs, y, g: [g])
    with pytest.raises(DTypeError, match=r"for input 1 must be f64\[2\], but is f32\[2\]"):
        differentiate(f=lambda xs, y, g: [g, ops.cast(g, DType.f32)])


def test_a_long_chain_needs_no_recursion():
    t = Trial()
    y = x = t.of(1)
    for _ in range(5000):
        y = y + x
    assert t.slopes(y) == [5001]


def steps_of_gradient(y, x):
    (found,) = gradients([y], [ops.input_("g", y.dtype, y.shape)], [x])
    simple = simplify(Graph((), {"found": found, "y": y}), Choices()).outputs
    return walk([simple["found"]], known=set(walk([simple["y"]])))


def test_gradients_have_their_fast_forms():
    x, weights = ops.input_("x", DType.f32, (2, 3, 8, 8)), ops.input_("w", DType.f32, (5, 3, 3, 3))
    same = convolution.convolve(x, weights, None, [Sweep(3, before=1, after=1)] * 2, 1, Assumptions())
    assert [node.shape for node in steps_of_gradient(same, x) if node.op is Op.CONTRACT] == [(2, 8, 8, 3)]
    pooled = pooling.average_pool(x, [Sweep(2, 2)] * 2, Assumptions())
    assert not {Op.PAD, Op.REDUCE, Op.ADD} & {node.op for node in steps_of_gradient(pooled, x)}
    assert [node.op for node in steps_of_gradient(reductions.softmax(x, [3]), x)].count(Op.REDUCE) == 1
    assert Op.POW not in {node.op for node in steps_of_gradient(make(Op.POW, x, constant(3, x.dtype)), x)}
