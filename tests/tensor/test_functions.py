"""Each formula is written once, and run with NumPy and with Glasswork as the namespace."""

import einops.array_api as einops
import numpy as np
import pytest

import glasswork as gw
from tests.support.tensors import random_shape, same, sample

FORMULAS = {
    "reshape": lambda xp, x: xp.reshape(x, (-1, x.shape[-1])),
    "permute": lambda xp, x: xp.permute_dims(x, tuple(range(1, x.ndim)) + (0,)),  # noqa: RUF005
    "transposes": lambda xp, x: (x.mT, xp.matrix_transpose(x), x.T, xp.moveaxis(x, (0, 1), (-1, 0))),
    "squeeze": lambda xp, x: xp.squeeze(xp.expand_dims(xp.expand_dims(x, axis=-1), axis=1), axis=1),
    "flip": lambda xp, x: (xp.flip(x), xp.flip(x, axis=-1)),
    "broadcast": lambda xp, x: (xp.broadcast_to(x, (2, *x.shape)), *xp.broadcast_arrays(x[:1], x[..., :1])),
    "concat": lambda xp, x: (xp.concat([x, x[:, 1:]], axis=1), xp.concat([x, x[0]], axis=None)),
    "stack": lambda xp, x: (xp.stack([x, -x], axis=-2), *xp.unstack(x, axis=1)),
    "split": lambda xp, x: (*xp.split(x, [1, 3], axis=1), *xp.split(x, x.shape[0])),
    "tile": lambda xp, x: (xp.tile(x, (2,)), xp.tile(x, (2, 1, 0, 2))),
    "roll": lambda xp, x: (xp.roll(x, 5), xp.roll(x, (-1, 2), axis=(0, 1))),
    "repeat": lambda xp, x: (xp.repeat(x, 2), xp.repeat(x, xp.arange(x.shape[1]), axis=1)),
    "pad": lambda xp, x: [xp.pad(x, (1, 2), mode) for mode in ("constant", "edge", "reflect", "wrap")],
    "pad_axes": lambda xp, x: xp.pad(x, [(a, 1) for a in range(x.ndim)], constant_values=7),
    "triangles": lambda xp, x: (xp.tril(x), xp.triu(x, k=-1)),
    "likes": lambda xp, x: (xp.zeros_like(x), xp.ones_like(x, dtype=xp.int8), xp.full_like(x, 3)),
    "totals": lambda xp, x: (
        xp.sum(x),
        xp.prod(x, axis=-1, keepdims=True),
        xp.sum(x, axis=(), dtype=xp.float64),
    ),
    "extremes": lambda xp, x: (
        xp.max(x, axis=(0, -1)),
        xp.min(x),
        xp.argmax(x),
        xp.argmin(x, axis=0, keepdims=True),
    ),
    "truths": lambda xp, x: (xp.all(x, axis=0), xp.any(x > 1), xp.count_nonzero(x, axis=1)),
    "moments": lambda xp, x: [f(xp.astype(x, xp.float32), axis=0) for f in (xp.mean, xp.var, xp.std)],
    "correction": lambda xp, x: xp.var(xp.astype(xp.stack([x, x + 1]), xp.float64), correction=1),
    "running": lambda xp, x: (
        xp.cumulative_sum(x, axis=1, include_initial=True),
        xp.cumulative_prod(x, axis=0),
    ),
    "diff": lambda xp, x: (xp.diff(x, n=2), xp.diff(x, axis=0, prepend=x, append=x[:1])),
    "sort": lambda xp, x: (xp.sort(x, axis=0), xp.argsort(x, stable=True)),
    "searchsorted": lambda xp, x: [
        xp.searchsorted(xp.sort(xp.reshape(x[0], (-1,))), x, side=side) for side in ("left", "right")
    ],
    "nonzero": lambda xp, x: xp.nonzero(x > 0),
    "unique": lambda xp, x: (
        *xp.unique_all(x),
        xp.sort(xp.unique_values(x)),
        *xp.unique_inverse(x),
        *xp.unique_counts(x),
    ),
    "take": lambda xp, x: (
        xp.take(x, xp.asarray([0, -1, 0]), axis=1),
        xp.take_along_axis(x, xp.argsort(x)[:1], axis=-1),
    ),
    "matmul": lambda xp, x: (x @ x.mT, x[0, ...] @ x.mT, (x > 0) @ (x < 0).mT),
    "dots": lambda xp, x: (
        xp.tensordot(x, x, axes=([0, 1], [0, 1])),
        xp.tensordot(x, x.T, axes=1),
        xp.vecdot(x, x[0]),
    ),
    "einsum": lambda xp, x: (
        xp.einsum("ab...,cb...->ca", x[..., None][..., 0], x)
        if x.ndim == 2
        else xp.einsum("abc,dbc->da", x, x)
    ),
    "meshgrid": lambda xp, x: xp.meshgrid(*[xp.reshape(part, (-1,)) for part in (x[0], x[:, 0], x[0, 0])]),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas_agree_with_numpy(name, sweep):
    rng = np.random.default_rng(3)
    for dtype in ("float32", "int16", "float64", "uint8"):
        array = sample(rng, random_shape(rng, least_rank=2), dtype)
        same(FORMULAS[name](gw, gw.asarray(array)), FORMULAS[name](np, array))


@pytest.mark.parametrize("name", ["unique", "searchsorted", "repeat", "running", "roll"])
def test_a_sample_of_formulas_compiled(name):
    array = sample(np.random.default_rng(4), (3, 7), "int32")
    same(gw.realize(FORMULAS[name](gw, gw.asarray(array))), FORMULAS[name](np, array))


def test_no_elements(device):
    x, array = gw.zeros((0, 3)), np.zeros((0, 3), np.float32)
    for name in ("totals", "nonzero", "unique", "matmul"):
        same(
            gw.realize(FORMULAS[name](gw, x) if name != "matmul" else x.T @ x),
            FORMULAS[name](np, array) if name != "matmul" else array.T @ array,
        )


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: (
            xp.arange(5),
            xp.arange(7, -3, -4),
            xp.arange(3, 1),
            xp.arange(0, 1, 0.3, dtype=xp.float32),
        ),
        lambda xp: [
            xp.linspace(-1, 0.3, n, dtype=xp.float64, endpoint=e) for n in (0, 1, 7) for e in (True, False)
        ],
        lambda xp: (
            xp.eye(3, 4, k=1, dtype=xp.int8),
            xp.full((2, 1), True),
            xp.full(2, 2**63, dtype=xp.uint64),
        ),
        lambda xp: xp.asarray([[xp.asarray(1), 2], [3, 4]]),
    ],
)
def test_creation(make, sweep):
    same(make(gw), make(np))


def test_descending_order_is_stable_and_nan_is_greatest(device):
    x = gw.asarray([1.0, gw.nan, 3.0, 1.0, 3.0])
    assert gw.argsort(x, descending=True).tolist() == [1, 2, 4, 0, 3]
    values, indices = gw.top_k(x, 3, largest=False)
    assert (values.tolist(), indices.tolist()) == ([1, 1, 3], [0, 3, 2])


def test_einops(sweep):
    array = sample(np.random.default_rng(5), (2, 4, 6))
    for use in [
        lambda x: einops.rearrange(x, "b h (w k) -> (b k) w h", k=2),
        lambda x: einops.rearrange([x, x], "n b h w -> b (n h) w"),
        lambda x: einops.reduce(x, "b (h k) w -> h w 1", "mean", k=2),
        lambda x: einops.repeat(x, "b h w -> b (h 2) w c", c=3),
        lambda x: einops.pack([x, x[:, 0]], "b * w")[0],
        lambda x: einops.unpack(x, [(1,), (3, 1)], "b * w"),
    ]:
        same(use(gw.asarray(array)), use(array))
        same(gw.jit(use)(array), use(array))


def test_inspection():
    assert gw.ones(1).__array_namespace__(api_version="2024.12") is gw
    assert gw.finfo(gw.bfloat16).eps == 2**-7
    assert gw.finfo(gw.ones(1)).max == np.finfo(np.float32).max
    assert gw.iinfo(gw.uint64)[:3] == (64, 2**64 - 1, 0)
    info = gw.__array_namespace_info__()
    for kind in ("bool", "integral", "real floating", ("unsigned integer", "bool"), "signed integer"):
        assert info.dtypes(kind=kind) == np.__array_namespace_info__().dtypes(kind=kind)
    assert info.default_dtypes()["real floating"] == gw.asarray(1.0).dtype
    assert info.default_device() == gw.ones(1).device == "cpu"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x @ x, r"cannot multiply the shapes \(2, 3\) and \(2, 3\)"),
        (lambda x: x.reshape(4, -1), "cannot reshape"),
        (lambda x: gw.sum(x, axis=2), "no axis 2"),
        (lambda x: gw.sum(x, axis=0.5), "must be an integer"),
        (lambda x: gw.max(x[:0]), "no max of no elements"),
        (lambda x: gw.concat([x, x.T]), "cannot join"),
        (lambda x: gw.stack([]), "at least one"),
        (lambda x: gw.permute_dims(x, (0,)), "not an order"),
        (lambda x: gw.zeros((2, -1)), "cannot be negative"),
        (lambda x: gw.pad(x, -1), "cannot be negative"),
        (lambda x: gw.top_k(x, 4), "cannot take 4"),
        (lambda x: gw.cumulative_sum(x), "needs an axis"),
        (lambda x: gw.repeat(x, [1, -1], axis=0), "cannot be negative"),
        (lambda x: gw.arange(0, 1, 0), "cannot be 0"),
        (lambda x: gw.asarray([[1], [2, 3]]), "cannot make a tensor"),
        (lambda x: gw.asarray([300], dtype=gw.uint8), "300"),
        (lambda x: gw.asarray(1j), "no element type for complex"),
        (lambda x: x.astype("wood"), "expected an element type"),
        (lambda x: float(x), "one element"),
    ],
)
def test_mistakes_are_errors_at_once(mistake, message):
    with pytest.raises(gw.Error, match=message):
        mistake(gw.ones((2, 3)))


@pytest.mark.parametrize("known", [[], [2.5], [[-0.0, np.nan], [7, -np.inf]]])
@pytest.mark.parametrize("invert", [False, True])
def test_isin(device, known, invert):
    x = np.array([[0, 2.5, np.nan], [-np.inf, 7, 8]], np.float32)
    assert gw.isin(x, known, invert=invert).tolist() == np.isin(x, known, invert=invert).tolist()


def test_split_at_an_array_of_indices(device):
    assert [part.tolist() for part in gw.split(gw.arange(4), np.array([1, 3]))] == [[0], [1, 2], [3]]
