"""Random chains of the layers that real models have, each with several sizes to run one plan at.

    chain = random_chain(seed)
    for sizes in chain.sizes: ...

The graphs of `random_graphs` are so small that a default tactic seldom cuts a symbolic axis, and each runs at
one size. These have few channels and long axes, so that a kernel has several tasks, with remainders in them.
Between two layers a value is (batch, channels, *space). Inputs and outputs may have their channels last.
"""

import math
import random
from typing import NamedTuple

from glasswork.errors import ShapeError
from glasswork.graph import activations, movement, norms, pooling
from glasswork.graph.broadcasting import along, positions
from glasswork.graph.convolution import convolve, convolve_transposed
from glasswork.graph.reductions import number, softmax
from glasswork.graph.windows import Sweep, channels_first, channels_last
from glasswork.ir import index, ops
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.op import Op
from tests.support.compiled import given, graph_of, learned

CHANNELS = (1, 2, 3, 4, 4, 5, 6, 8, 8, 8, 12, 16, 16, 17, 24, 32)
FIXED_EXTENTS = (3, 4, 7, 8, 12, 14, 16, 16, 17, 28, 32)
# The symbol of each spatial axis, or None if it is fixed.
SPACES = {
    "signal": ["columns"],
    "spectrogram": ["rows", None],
    "image": ["rows", "columns"],
    "line of text": [None, "columns"],
    "fixed image": [None, None],
}
LARGEST = {"batch": 9, "rows": 2000, "columns": 2000}
MOST_ELEMENTS = (
    100_000  # in one value that is not a view of windows, so that the reference takes milliseconds
)
EPSILON = 0.1  # A smaller one lets a norm over a few close values magnify their rounding errors.
_CANDIDATES = 40  # sets of sizes, from which a chain's few are picked


class Chain(NamedTuple):
    graph: Graph
    sizes: list[dict[str, int]]


def random_chain(seed):
    builder = ChainBuilder(seed)
    rng, layers = builder.rng, {}
    x, count = builder.input(), rng.choice([1, 1, 2, 2, 2, 3, 4])
    while len(layers) < count:
        layer = rng.choice(LAYERS)
        try:
            y = layer(builder, x)
        except ShapeError:  # A window does not fit, for example.
            continue
        if y is not x and _largest([y.shape], builder.assume.hints) <= MOST_ELEMENTS:
            x = layers[f"{layer.__name__.strip('_')}{len(layers)}"] = y
    results = [x, *(y for y in layers.values() if y is not x and builder.chance(0.1))]
    outputs = {f"y{k}": channels_last(y) if builder.chance(0.25) else y for k, y in enumerate(results)}
    graph = graph_of(layers, **outputs)
    return Chain(graph, builder.sizes_for(graph))


class ChainBuilder:
    def __init__(self, seed):
        self.rng, self.assume = random.Random(seed), Assumptions()
        self._ranges, self._weights = {}, 0

    def chance(self, share):
        return self.rng.random() < share

    def input(self):
        rng = self.rng
        (kind,) = rng.choices(list(SPACES), [3, 5, 2, 1, 2])
        is_batched = self.chance(0.7 if kind == "fixed image" else 0.15)
        batch = self._symbol("batch", 2) if is_batched else rng.choice([1, 1, 1, 2, 3])
        space = [self._extent(name) if name else rng.choice(FIXED_EXTENTS) for name in SPACES[kind]]
        if self.chance(0.35):
            return channels_first(given("x", batch, *space, rng.choice(CHANNELS)))
        return given("x", batch, rng.choice(CHANNELS), *space)

    def weight(self, *shape):
        self._weights += 1
        return learned(f"w{self._weights}", *shape)

    def sizes_for(self, graph):
        """Returns the smallest, a middling and the three largest of the sizes drawn that keep the guards."""
        shapes = {node.shape for node in graph.nodes if node.op is not Op.WINDOW}
        drawn = [{name: self._size(*x) for name, x in self._ranges.items()} for _ in range(_CANDIDATES)]
        legal = [sizes for sizes in drawn if all(guard.holds(sizes) for guard in self.assume.guards)]
        costs = {tuple(sizes.items()): _largest(shapes, sizes) for sizes in legal}
        fitting = sorted((x for x in costs if costs[x] <= MOST_ELEMENTS), key=costs.get)
        fitting = fitting or [tuple(self.assume.hints.items())]
        return list(map(dict, dict.fromkeys([fitting[0], fitting[len(fitting) // 2], *fitting[-3:]])))

    def _extent(self, name):
        """Code for an extent with a known factor leaves out the remainders that it takes to be impossible."""
        factor = self.rng.choice([1, 1, 1, 2, 4, 8])
        return factor * self._symbol(name, 24 // factor)

    def _symbol(self, name, hint):
        """Most symbols are unbounded, as those of a model that has just seen a second size are."""
        first, last = self.rng.choice([(1, None)] * 3 + [(hint // 2, None), (1, 10 * hint)])
        self._ranges[name], self.assume.hints[name] = (first, last or LARGEST[name]), hint
        return index.symbol(name, first, last)

    def _size(self, first, last):
        return round(math.exp(self.rng.uniform(math.log(first), math.log(last))))


def _largest(shapes, sizes):
    return max(math.prod(index.evaluate(n, sizes) for n in shape) for shape in shapes)


def _divisor(b, count):
    return b.rng.choice([n for n in (1, 2, 3, 4) if count % n == 0])


def _sweeps(b, x, sizes, *, keeps_size=False, may_dilate=True):
    """Windows are unpadded, centred or causal.

    They are square, or move along the first axis only, or have any shape.
    """
    rng = b.rng
    size, stride = rng.choice(sizes), 1 if keeps_size else rng.choice([1, 1, 1, 1, 2, 2, 3])
    dilation = rng.choice([1, 1, 1, 1, 2, 3]) if may_dilate else 1
    padding = rng.choice(["centred", "centred", "causal"] + ["none"] * 3 * (not keeps_size))

    def sweep(size):
        reach = (size - 1) * dilation
        widths = {"none": (0, 0), "centred": (reach // 2, reach - reach // 2), "causal": (reach, 0)}
        return Sweep(size, stride, dilation, *widths[padding])

    other = rng.choice([sweep(size), sweep(size), Sweep(1), Sweep(1), sweep(rng.choice(sizes))])
    return [sweep(size), other][: x.rank - 2]


def _convolve(b, x, outputs, sweeps, groups=1):
    weights = b.weight(outputs, x.shape[1] // groups, *(sweep.size for sweep in sweeps))
    y = convolve(x, weights, b.weight(outputs) if b.chance(0.6) else None, sweeps, groups, b.assume)
    return _activation(b, y) if b.chance(0.4) else y


def _pointwise(b, x, outputs=None):
    return _convolve(b, x, outputs or b.rng.choice(CHANNELS), [Sweep(1)] * (x.rank - 2))


def _convolution(b, x, outputs=None, *, keeps_size=False):
    sweeps = _sweeps(b, x, [2, 3, 3, 3, 5, 7], keeps_size=keeps_size)
    return _convolve(b, x, outputs or b.rng.choice(CHANNELS), sweeps)


def _depthwise(b, x, *, keeps_size=False):
    outputs = x.shape[1] * (1 if keeps_size else b.rng.choice([1, 1, 1, 2]))
    return _convolve(b, x, outputs, _sweeps(b, x, [3, 3, 4, 5], keeps_size=keeps_size), x.shape[1])


def _grouped(b, x):
    groups = _divisor(b, x.shape[1])
    return _convolve(b, x, groups * b.rng.choice([1, 2, 3, 4, 8]), _sweeps(b, x, [1, 3, 3]), groups)


def _transposed(b, x):
    size, stride, cut = b.rng.choice([(2, 2, 0), (3, 1, 1), (3, 2, 0), (3, 2, 1), (4, 2, 1), (5, 3, 1)])
    sweeps, groups = [Sweep(size, stride, 1, cut, cut)] * (x.rank - 2), _divisor(b, x.shape[1])
    weights = b.weight(x.shape[1], b.rng.choice([1, 2, 3, 4, 8]), *[size] * len(sweeps))
    y = convolve_transposed(x, weights, None, sweeps, groups, b.assume)
    return _not_empty(b, y)


def _bottleneck(b, x):
    wide = _pointwise(b, x, min(x.shape[1] * b.rng.choice([2, 3, 6]), 48))
    y = _pointwise(b, _depthwise(b, wide), x.shape[1])
    return x + y if y.shape == x.shape else y


def _pool(b, x, *, keeps_size=False):
    sweeps = _sweeps(b, x, [2, 3, 3, 5], keeps_size=keeps_size, may_dilate=False)
    ceil = not keeps_size and b.chance(0.2)
    if b.chance(0.5):
        return pooling.max_pool(x, sweeps, b.assume, ceil=ceil)
    return pooling.average_pool(x, sweeps, b.assume, ceil=ceil, count_padding=b.chance(0.5))


def _gate(b, x):
    """Squeeze and excitation."""
    summary = pooling.global_pool(x, average=b.chance(0.7))
    return x * ops.expand(activations.sigmoid(_pointwise(b, summary, x.shape[1])), x.shape)


def _activation(b, x):
    functions = [activations.relu] * 3 + [activations.gelu, activations.hard_swish, activations.sigmoid]
    return b.rng.choice(functions)(x)


def _norm(b, x):
    channels, last = x.shape[1], [x.rank - 1]
    scale, shift, centre, spread = (b.weight(channels) for _ in range(4))
    return b.rng.choice(
        [
            lambda: norms.batch_norm(x, scale, shift, centre, abs(spread) + 1, EPSILON, b.assume),
            lambda: norms.instance_norm(x, scale, shift, EPSILON, b.assume),
            lambda: norms.group_norm(x, scale, shift, _divisor(b, channels), EPSILON, b.assume),
            lambda: channels_first(norms.layer_norm(channels_last(x), scale, shift, last, EPSILON, b.assume)),
            lambda: channels_first(norms.rms_norm(channels_last(x), scale, last, EPSILON, b.assume)),
            lambda: norms.local_response_norm(x, 3, 0.1, 0.75, 1),
        ]
    )()


def _softmax(b, x):
    return softmax(x, [b.rng.randrange(1, x.rank)])


def _tokens(x):
    return ops.reshape(channels_last(x), [x.shape[0], index.product(x.shape[2:]), x.shape[1]])


def _from_tokens(tokens, x):
    return channels_first(ops.reshape(tokens, [x.shape[0], *x.shape[2:], tokens.shape[-1]]))


def _project(b, tokens, width):
    y = ops.contract(tokens, b.weight(width, tokens.shape[-1]), "btk,nk->btn")
    return y + along(b.weight(width), 2, y.shape, b.assume) if b.chance(0.6) else y


def _dense(b, x):
    y = _project(b, _tokens(x), b.rng.choice(CHANNELS))
    if b.chance(0.5):
        gate = _project(b, _tokens(x), y.shape[-1]) if b.chance(0.4) else 1
        y = _project(b, _activation(b, y) * gate, x.shape[1])
    return _from_tokens(y, x)


def _attention(b, x):
    tokens, heads, depth = _tokens(x), b.rng.randint(1, 3), b.rng.choice([2, 4, 7, 8, 16])
    batch, length, _ = tokens.shape
    q, k, v = (ops.reshape(_project(b, tokens, heads * depth), [batch, length, heads, depth]) for _ in "qkv")
    scores = ops.contract(q, k, "bqhd,bkhd->bhqk") * (0.25 / depth)
    if b.chance(0.5):
        scores = ops.select(positions(scores.shape, 3) <= positions(scores.shape, 2), scores, -math.inf)
    mixed = ops.contract(softmax(scores, [3]), v, "bhqk,bkhd->bqhd")
    return _from_tokens(_project(b, ops.reshape(mixed, [batch, length, heads * depth]), x.shape[1]), x)


def _product(b, x):
    """Linear attention multiplies computed values, and its first product sums over all the places."""
    tokens = _tokens(x)
    keys = activations.sigmoid(_project(b, tokens, b.rng.choice(CHANNELS)))
    summary = ops.contract(keys, tokens, "btk,btc->bkc") / number(tokens.shape[1], x.dtype)
    return _from_tokens(ops.contract(keys, summary, "btk,bkc->btc"), x)


def _branch(b, x):
    """Returns a value of the same shape as `x`."""
    return b.rng.choice(
        [
            lambda: _convolution(b, x, x.shape[1], keeps_size=True),
            lambda: _depthwise(b, x, keeps_size=True),
            lambda: _pool(b, x, keeps_size=True),
            lambda: _pointwise(b, x, x.shape[1]),
            lambda: _norm(b, x),
        ]
    )()


def _residual(b, x):
    y = _branch(b, x)
    return x + (_branch(b, y) if b.chance(0.4) else y)


def _concatenation(b, x):
    parts = [x, _branch(b, x), _branch(b, x)] if b.chance(0.3) else [x, _branch(b, x)]
    b.rng.shuffle(parts)
    return ops.concat(parts, b.rng.choice([1, b.rng.randrange(1, x.rank)]))


def _pad(b, x):
    widths = [(0, 0), (0, 0), *((b.rng.randint(0, 3), b.rng.randint(0, 3)) for _ in x.shape[2:])]
    if b.chance(0.6):
        return ops.pad(x, widths, b.rng.choice([0, 0, 1.5]))
    return movement.pad_from_border(x, widths, b.rng.choice(["edge", "reflect", "wrap"]), b.assume)


def _crop(b, x):
    axis, start, step = b.rng.randrange(2, x.rank), b.rng.randint(0, 2), b.rng.choice([1, 1, 2])
    size = index.ceil_div(x.shape[axis] - start - b.rng.randint(0, 2), step)
    return movement.narrow(x, axis, start, size, step) if b.assume.at_most(1, size) else x


def _not_empty(b, x):
    if not all(b.assume.at_most(1, n) for n in x.shape):
        raise ShapeError("nothing is left")
    return x


def _upsample(b, x):
    return movement.repeat(x, [1, 1, *[2] * (x.rank - 2)], each=True)


def _transpose(b, x):
    """Swaps rows with columns, or channels with a fixed axis, or else shuffles the channels."""
    if x.rank == 4 and b.chance(0.5):
        return ops.permute(x, [0, 1, 3, 2])
    if isinstance(x.shape[-1], int) and b.chance(0.5):
        return ops.permute(x, [0, x.rank - 1, *range(2, x.rank - 1), 1])
    groups = _divisor(b, x.shape[1])
    split = ops.reshape(x, movement.replaced(x.shape, 1, groups, x.shape[1] // groups))
    return ops.reshape(movement.move_axis(split, 1, 2), x.shape)


def _running_maximum(b, x):
    return ops.scan(x, Op.MAX, x.rank - 1)


LAYERS = (
    *[_convolution, _pointwise, _depthwise] * 3,
    *[_pool] * 6,
    *[_norm, _residual, _concatenation, _dense, _attention] * 2,
    *[_grouped, _transposed, _bottleneck, _gate, _activation, _softmax, _product],
    *[_pad, _crop, _upsample, _transpose, _running_maximum],
)
