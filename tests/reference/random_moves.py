"""The moves by which a random graph grows. Each takes the `Builder`, and returns one new node."""

import math
import string

from glasswork.ir import index, ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import constant, make
from glasswork.ir.op import BINARY, REDUCTION_KINDS, UNARY, Op
from glasswork.ir.types import LARGEST_MIX
from tests.reference.error_bounds import need

EXTENTS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 49, 70)

# One primitive each


def _unary(b):
    x, op = b.pick(), b.rng.choice(sorted(UNARY))
    return make(op, abs(x) + 0.5 if op in (Op.SQRT, Op.LOG, Op.LOG1P) and b.chance(0.7) else x)


def _binary(b):
    x = b.pick()
    op = b.rng.choice(sorted(BINARY) if b.chance(0.75) else [Op.ADD, Op.SUB, Op.MUL])
    return make(op, *b.rng.sample([x, b.partner(x.dtype, x.shape)], 2))


def _fma(b):
    x = b.pick()
    return ops.fma(*b.rng.sample([x, b.partner(x.dtype, x.shape), b.partner(x.dtype, x.shape)], 3))


def _select(b):
    x = b.pick()
    other = b.partner(x.dtype, x.shape)
    condition = x < b.partner(x.dtype, x.shape) if b.chance(0.5) else b.partner(DType.bool, x.shape)
    return ops.select(condition, *b.rng.sample([x, other], 2))


def _cast(b):
    x = b.pick()
    cast = ops.cast(x, b.dtype if b.chance(0.3) else b.rng.choice(list(DType)))
    return ops.cast(cast, x.dtype) if b.chance(0.2) else cast


def _bitcast(b):
    x = b.pick()
    return ops.bitcast(x, b.rng.choice([dtype for dtype in DType if dtype.bits == x.dtype.bits]))


def _position(b):
    x = b.pick()
    a = b.axes(x)[0]
    line = ops.reshape(ops.iota(x.shape[a]), [n if k == a else 1 for k, n in enumerate(x.shape)])
    return x + ops.cast(ops.expand(line, x.shape) - ops.index(b.rng.choice(x.shape)), x.dtype)


def _reshape(b):
    x = b.pick()
    factors = []
    for n in x.shape:
        part = b.rng.choice([d for d in range(1, 9) if n % d == 0])
        factors += b.rng.sample([part, n // part], 2)
    if b.chance(0.25):
        b.rng.shuffle(factors)
    cuts = sorted(b.rng.randint(0, len(factors)) for _ in range(b.rng.randint(0, 3)))
    shape = [index.product(factors[i:j]) for i, j in zip([0, *cuts], [*cuts, None], strict=True)]
    return ops.reshape(x, [n for n in shape if n != 1 or b.chance(0.4)])


def _permute(b):
    x = b.pick()
    need(x.rank > 1)
    return make(Op.PERMUTE, x, order=tuple(b.rng.sample(range(x.rank), x.rank)))


def _expand(b):
    x = b.pick()
    if 1 not in x.shape:
        at = b.rng.randint(0, x.rank)
        x = ops.reshape(x, [*x.shape[:at], 1, *x.shape[at:]])
    return ops.expand(x, [b.extent(17) if n == 1 else n for n in x.shape])


def _slice(b):
    x = b.pick()
    starts, sizes, steps = [0] * x.rank, list(x.shape), [1] * x.rank
    for a in b.axes(x):
        n, step = x.shape[a], b.rng.choice([1, 1, 2, 3])
        start = b.rng.choice([0, n // 3, n // 2, int(index.proves_at_most(1, n))])
        need(index.evaluate(start, b.sizes) >= 0)
        size = index.ceil_div(n - start, step)
        if isinstance(size, int) and size > 0 and b.chance(0.5):
            size = b.rng.randint(not b.has_empties, size)
        need(b.has_empties or index.evaluate(size, b.sizes) > 0)
        starts[a], sizes[a], steps[a] = start, size, step
    return make(Op.SLICE, x, starts=tuple(starts), sizes=tuple(sizes), steps=tuple(steps))


def _flip(b):
    x = b.pick()
    return ops.flip(x, b.axes(x))


def _window(b):
    x = b.pick()
    axes = b.axes(x)[:2]
    sizes, strides, dilations = ([b.rng.choice(of) for _ in axes] for of in ([1, 2, 3], [1, 2, 3], [1, 1, 2]))
    need(
        all(
            index.proves_at_most((k - 1) * d + 1, x.shape[a])
            for a, k, d in zip(axes, sizes, dilations, strict=True)
        )
    )
    return ops.window(x, axes, sizes, strides, dilations)


def _pad(b):
    x = b.pick()
    widths = [(0, 0)] * x.rank
    for a in b.axes(x):
        widths[a] = (b.rng.choice([0, 1, 2, b.extent(5)]), b.rng.randint(0, 3))
    return ops.pad(x, widths, b.partner(x.dtype, ()))


def _concat(b):
    x = b.pick()
    a = b.axes(x)[0]
    extents = [b.rng.choice([x.shape[a], b.extent(17)]) for _ in range(b.rng.randint(1, 3))]
    parts = [b.partner(x.dtype, (*x.shape[:a], n, *x.shape[a + 1 :]), may_be_scalar=False) for n in extents]
    parts.insert(b.rng.randint(0, len(parts)), x)
    return ops.concat(parts, a)


def _gather(b):
    x = b.pick()
    if x.dtype.is_integer and b.chance(0.5):
        rows = b.rng.choice(EXTENTS)
        table = b.weight(b.dtype, [rows, b.fixed_extent(17)])
        return ops.gather(table, [make(Op.REM, ops.cast(x, DType.i64), ops.index(rows))], 0)
    a = b.axes(x)[0]
    shape = [b.extent(8) for _ in range(b.rng.randint(0, 2))]
    return ops.gather(x, [b.indices(shape, n) for n in x.shape[a : a + b.rng.choice([1, 1, 2])]], a)


def _scatter(b):
    x = b.pick()
    a = b.axes(x)[0]
    shape = [b.extent(17) for _ in range(b.rng.randint(0, 2))]
    indices = [b.indices(shape, n) for n in x.shape[a : a + b.rng.choice([1, 1, 2])]]
    picked = ops.gather(x, indices, a)
    updates = picked if b.chance(0.2) else b.partner(x.dtype, picked.shape, may_be_scalar=False)
    table = x if b.chance(0.7) else b.partner(x.dtype, x.shape, may_be_scalar=False)
    return ops.scatter(table, updates, indices, a, Op.UPDATE if b.chance(0.3) else _kind(b))


def _update(b):
    x = b.pick()
    if b.chance(0.5):  # as the base, with a part that may be another box of itself
        sizes = [b.rng.choice([n, n // 2, n - n // 2]) for n in x.shape]
        starts = [(n - size) // b.rng.choice([1, 2, 100]) for n, size in zip(x.shape, sizes, strict=True)]
        part = (
            ops.slice_(x, [0] * x.rank, sizes)
            if b.chance(0.4)
            else b.partner(x.dtype, sizes, may_be_scalar=False)
        )
        return make(Op.UPDATE, x, part, starts=tuple(starts))
    starts = [b.rng.choice([0, 0, 1, b.extent(5)]) for _ in x.shape]
    shape = [start + n + b.rng.choice([0, 0, 3]) for start, n in zip(starts, x.shape, strict=True)]
    return make(Op.UPDATE, b.partner(x.dtype, shape, may_be_scalar=False), x, starts=tuple(starts))


def _argsort(b):
    x = b.pick()
    return ops.argsort(x, b.axes(x)[0], descending=b.chance(0.5))


def _mark(b):
    return ops.mark(b.pick(), "mark") if b.chance(0.5) else ops.stop_gradient(b.pick())


def _kind(b):
    return b.rng.choice([Op.ADD, *sorted(REDUCTION_KINDS)])


def _reduce(b):
    x = b.pick()
    return ops.reduce(x, _kind(b), b.axes(x)[: b.rng.choice([1, 1, 2, 4])])


def _scan(b):
    x = b.pick()
    return ops.scan(x, _kind(b), b.axes(x)[0])


def _mix(b):
    x = b.pick()
    for axis in b.axes(x)[:2]:
        count = x.shape[axis]
        need(isinstance(count, int) and 0 < count <= LARGEST_MIX)
        weights = [0, 0, 1, 1, -1, 0.5 if x.dtype.is_float else 2, -3]
        rows = [b.rng.choices(weights, k=count) for _ in range(b.rng.randint(1, 4))]
        x = ops.mix(x, axis, rows)
    return x


def _fallback(b):
    x = b.pick()
    other = b.pick()
    flags = ops.reduce(ops.cast(other, DType.bool), b.rng.choice([Op.MIN, Op.MAX]), range(other.rank))
    return ops.fallback(x, flags, ops.flip(x, b.axes(x)))


def _contract(b):
    x = b.pick()
    left = string.ascii_lowercase[: x.rank]
    shared = [letter for letter in left if b.chance(0.55)]
    own = list("xy"[: b.rng.choice([0, 1, 1, 1, 2])])
    extents = dict(zip(left, x.shape, strict=True)) | {letter: b.extent() for letter in own}
    right = b.rng.sample(shared + own, len(shared + own))
    result = [letter for letter in extents if b.chance(0.3 if letter in shared else 0.93)]
    if b.chance(0.3):
        b.rng.shuffle(result)
    other = b.partner(x.dtype, [extents[letter] for letter in right], may_be_scalar=False)
    (p, first), (q, second) = b.rng.sample([(x, left), (other, "".join(right))], 2)
    return ops.contract(p, q, f"{first},{second}->{''.join(result)}")


# Parts of real models


def _along(values, x, axes):
    """`values`, which has only these axes of `x`, at the shape of `x`."""
    return ops.expand(ops.reshape(values, [n if a in axes else 1 for a, n in enumerate(x.shape)]), x.shape)


def _across(x, kind, a):
    return _along(ops.reduce(x, kind, [a]), x, set(range(x.rank)) - {a})


def _per_channel(b, x, a):
    return _along(b.weight(x.dtype, [x.shape[a]]), x, [a])


def _floats(b, rank=None):
    """The newest value if it suits, and else a new input."""
    x = b.results[-1] if b.results else None
    if x is not None and x.dtype.is_float and x.rank in ([rank] if rank else range(1, 5)):
        return x
    dtype = b.dtype if b.dtype.is_float else DType.f32
    if rank == 4:
        return b.parameter(
            dtype, [b.extent(2), b.rng.choice([1, 3, 4, 8, 12, 17]), b.extent(17), b.extent(33)]
        )
    return b.parameter(
        dtype, [*(b.extent() for _ in range((rank or b.rng.randint(2, 3)) - 1)), b.fixed_extent()]
    )


def _activate(b, x):
    return b.rng.choice(
        [
            lambda: x,
            lambda: ops.maximum(x, 0),
            lambda: ops.minimum(ops.maximum(x, 0), 6),
            lambda: make(Op.TANH, x),
            lambda: x * 0.5 * (1 + make(Op.ERF, x * 0.5**0.5)),
            lambda: x / (1 + ops.exp(-x * 0.125)),
        ]
    )()


def _project(b, x, width):
    rows = string.ascii_lowercase[: x.rank - 1]
    letters = b.rng.choice(["kn", "nk"])
    weight = b.weight(x.dtype, [x.shape[-1] if letter == "k" else width for letter in letters])
    y = ops.contract(x, weight, f"{rows}k,{letters}->{rows}n")
    return y + _per_channel(b, y, y.rank - 1) if b.chance(0.8) else y


def _dense(b):
    x = _floats(b)
    y = _activate(b, _project(b, x, b.fixed_extent()))
    return _project(b, y, x.shape[-1]) + x if b.chance(0.5) else y


def _taps(b, x, fill, *, keeps_size=False):
    """An image as batch, channel, row, column and two axes of taps."""
    sizes = b.rng.choice([(3, 3), (3, 3), (1, 1), (5, 5), (1, 3)] + [(2, 2), (3, 2)] * (not keeps_size))
    stride, dilation = 1 if keeps_size else b.rng.choice([1, 1, 2, 3]), b.rng.choice([1, 1, 1, 2])
    reaches = [(k - 1) * dilation for k in sizes]
    widths = [(r // 2, r - r // 2) for r in reaches]
    if not keeps_size and b.chance(0.3):
        widths = [(b.rng.randint(0, 1), b.rng.randint(0, 2)) for _ in sizes]
    padded = ops.pad(x, [(0, 0), (0, 0), *widths], fill)
    need(all(index.proves_at_most(r + 1, n) for r, n in zip(reaches, padded.shape[2:], strict=True)))
    return ops.window(padded, (2, 3), sizes, (stride, stride), (dilation, dilation))


def _convolve(b, x, *, keeps_size=False):
    taps = _taps(b, x, 0, keeps_size=keeps_size)
    batch, channels, rows, columns, *sizes = taps.shape
    need(isinstance(channels, int) and channels > 0)
    groups = b.rng.choice([1, 1, channels, b.rng.choice([g for g in (1, 2, 3, 4) if channels % g == 0])])
    width = b.rng.choice([channels // groups, b.rng.choice([1, 2, 7, 16, 33] if groups == 1 else [1, 2, 5])])
    if groups == 1:
        y = ops.contract(taps, b.weight(x.dtype, [width, channels, *sizes]), "nchwij,ocij->nohw")
    elif (groups, width) == (channels, 1):
        y = ops.contract(taps, b.weight(x.dtype, [channels, *sizes]), "nchwij,cij->nchw")
    else:
        grouped = ops.reshape(taps, [batch, groups, channels // groups, *taps.shape[2:]])
        weight = b.weight(x.dtype, [groups, width, channels // groups, *sizes])
        y = ops.contract(grouped, weight, "ngchwij,gocij->ngohw")
        y = ops.reshape(y, [batch, groups * width, rows, columns])
    return _activate(b, y + _per_channel(b, y, 1))


def _convolution(b):
    y = x = _floats(b, 4)
    for _ in range(b.rng.choice([1, 1, 2])):
        y = _convolve(b, y)
    return y + x if y.shape == x.shape else y


def _pooling(b):
    x = _convolution(b) if b.chance(0.4) else _floats(b, 4)
    if b.chance(0.5):
        return ops.reduce(_taps(b, x, -math.inf), Op.MAX, (4, 5))
    x = _taps(b, x, 0) if b.chance(0.6) else x
    return ops.reduce(x, Op.ADD, (x.rank - 2, x.rank - 1)) / _extent_as(x, index.product(x.shape[-2:]))


def _extent_as(x, extent):
    return ops.cast(ops.index(extent), x.dtype)


def _branches(b):
    x = _floats(b, 4)
    parts = [x, *(_convolve(b, x, keeps_size=True) for _ in range(2))]
    joined = ops.concat(b.rng.sample(parts, b.rng.randint(2, 3)), 1)
    return _convolve(b, joined) if b.chance(0.4) else joined


def _normalise(x, a):
    raised = ops.exp(x - _across(x, Op.MAX, a))
    return raised / _across(raised, Op.ADD, a)


def _softmax(b):
    x = _floats(b)
    return _normalise(x, x.rank - 1 if b.chance(0.7) else b.axes(x)[0])


def _layer_norm(b, x=None):
    x = _floats(b) if x is None else x
    last, count = x.rank - 1, _extent_as(x, x.shape[-1])
    centred = x - _across(x, Op.ADD, last) / count
    square = centred * centred if b.chance(0.5) else make(Op.POW, centred, constant(2, x.dtype))
    normal = centred / ops.sqrt(_across(square, Op.ADD, last) / count + 1e-3)
    return normal * _per_channel(b, x, last) + _per_channel(b, x, last)


def _attention(b):
    batch, length, heads, depth = b.extent(3), b.extent(49), b.rng.randint(1, 3), b.rng.choice([1, 4, 7, 16])
    x = b.parameter(b.dtype if b.dtype.is_float else DType.f32, [batch, length, heads * depth])
    q, k, v = (_project(b, x, heads * depth) if b.chance(0.6) else b.weight(x.dtype, x.shape) for _ in "qkv")
    q, k, v = (ops.permute(ops.reshape(t, [batch, length, heads, depth]), (0, 2, 1, 3)) for t in (q, k, v))
    scores = ops.contract(q, ops.permute(k, (0, 1, 3, 2)), "bhqd,bhdk->bhqk") * (1 / (heads * depth * depth))
    if b.chance(0.5):
        is_past = _along(ops.iota(length), scores, [3]) <= _along(ops.iota(length), scores, [2])
        scores = ops.select(is_past, scores, -math.inf)
    else:
        mask = ops.cast(b.parameter(DType.bool, [batch, length]), x.dtype)
        scores = scores + (1 - _along(mask, scores, [0, 3])) * -64
    mixed = ops.contract(_normalise(scores, 3), v, "bhqk,bhkd->bhqd")
    return ops.reshape(ops.permute(mixed, (0, 2, 1, 3)), x.shape)


def _embedding(b):
    rows, width, shape = b.rng.choice(EXTENTS), b.fixed_extent(), [b.extent(3), b.extent(33)]
    dtype = b.dtype if b.dtype.is_float else DType.f32
    words = ops.gather(b.weight(dtype, [rows, width]), [b.indices(shape, rows)], 0)
    places = ops.slice_(b.weight(dtype, [128, width]), (0, 0), (shape[1], width))
    x = words + _along(places, words, [1, 2])
    return _layer_norm(b, x) if b.chance(0.5) else x


MOTIFS = (_dense, _dense, _convolution, _convolution, _convolution, _pooling, _branches)
MOTIFS += (_softmax, _layer_norm, _attention, _attention, _embedding)
MOVES = (
    *[_unary, _binary, _binary] * 5,
    *[_reshape, _permute, _slice, _reduce, _contract, _cast] * 2,
    *[_fma, _select, _bitcast, _position, _expand, _flip, _window, _pad, _concat, _gather, _scan],
    *[_scatter, _scatter, _update, _argsort, _mark, _mix, _mix, _mix, _fallback],
    *[_dense, _softmax, _layer_norm],
)
