"""Layers and losses in float64: values against plain NumPy, and gradients against its finite differences."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import glasswork as gw
from glasswork import nn
from glasswork.errors import BoundsError, DTypeError, InputError, ShapeError

LABELS = np.array([[2, 0, -100], [3, 3, 1]])
TARGETS = np.linspace(0, 1, 6).reshape(2, 3)


def normal(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def linear(p, x, name=""):
    return x @ p[f"{name}weight"].T + p[f"{name}bias"]


def by_channel(p, x):
    return x * p["weight"][:, None] + p["bias"][:, None]


def conv1d(p, x):
    windows = sliding_window_view(x, 3, axis=2)[..., ::2].reshape(2, 2, 2, -1, 2)
    return np.einsum("ngclt,goct->ngol", windows, p["weight"].reshape(2, 3, 2, 2)).reshape(2, 6, -1)


def conv2d(p, x):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 2), axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::2, ::2], p["weight"]) + p["bias"][:, None, None]


def attention(p, x):
    q, k, v = (linear(p, x, f"{name}.").reshape(2, 3, -1, 2) for name in ("query", "key", "value"))
    weights = np.exp(log_softmax(np.einsum("nqhd,nkhd->nhqk", q, k.repeat(2, axis=2)) / np.sqrt(2)))
    return linear(p, np.einsum("nhqk,nkhd->nqhd", weights, v.repeat(2, axis=2)).reshape(x.shape), "output.")


def loss(function, targets, **options):
    return lambda: nn.Sequential(lambda x: function(x, targets, **options))


def cross_entropies(x):
    return -(log_softmax(x) * (np.arange(4) == LABELS[..., None])).sum(-1)


def binary_cross_entropies(x):
    chance = 1 / (1 + np.exp(-x))
    return -TARGETS * np.log(chance) - (1 - TARGETS) * np.log(1 - chance)


CASES = {
    "linear": (lambda: nn.Linear(4, 3), (2, 5, 4), linear),
    "conv1d": (lambda: nn.Conv1d(4, 6, 2, dilation=2, groups=2, bias=False), (2, 4, 7), conv1d),
    "conv2d": (lambda: nn.Conv2d(2, 3, (3, 2), stride=2, padding=1), (2, 2, 5, 4), conv2d),
    "embedding": (
        lambda: nn.Sequential(lambda _: [[1, 1], [4, 0]], nn.Embedding(5, 3)),
        (1,),
        lambda p, x: p["1.weight"][[[1, 1], [4, 0]]],
    ),
    "layer norm": (lambda: nn.LayerNorm(4), (3, 4), lambda p, x: normal(x, -1) * p["weight"] + p["bias"]),
    "rms norm": (
        lambda: nn.RMSNorm(4),
        (3, 4),
        lambda p, x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * p["weight"],
    ),
    "group norm": (
        lambda: nn.GroupNorm(2, 4),
        (3, 4, 5),
        lambda p, x: by_channel(p, normal(x.reshape(3, 2, 10), -1).reshape(x.shape)),
    ),
    "batch norm": (lambda: nn.BatchNorm(4), (3, 4, 5), lambda p, x: by_channel(p, normal(x, (0, 2)))),
    "attention": (lambda: nn.MultiHeadAttention(8, 4, key_heads=2), (2, 3, 8), attention),
    "cross entropy": (loss(nn.cross_entropy, LABELS), (2, 3, 4), lambda p, x: cross_entropies(x).sum() / 5),
    "cross entropies": (
        loss(nn.cross_entropy, LABELS, reduction="none"),
        (2, 3, 4),
        lambda p, x: cross_entropies(x),
    ),
    "binary cross entropy": (
        loss(nn.binary_cross_entropy, TARGETS),
        (2, 3),
        lambda p, x: binary_cross_entropies(x).mean(),
    ),
    "squared error": (
        loss(nn.mean_squared_error, TARGETS, reduction="sum"),
        (2, 3),
        lambda p, x: np.square(x - TARGETS).sum(),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    make, shape, formula = CASES[name]
    rng, layer = np.random.default_rng(0), make()
    point = {key: rng.normal(size=x.shape) for key, x in layer.parameters().items()}
    layer.load(layer.state() | point)
    point["x"] = rng.normal(size=shape)
    want = formula(point, point["x"])
    probe = rng.normal(size=want.shape)

    def probed(layer, x):
        result = layer(x)
        return gw.sum(result * probe), result

    (of_layer, of_x), got = gw.jit(gw.grad(probed, (0, 1), has_aux=True))(layer, point["x"])
    np.testing.assert_allclose(got.numpy(), want, rtol=1e-9, atol=1e-12, strict=True)
    for key, gradient in (of_layer.parameters() | {"x": of_x}).items():
        step = 1e-6 * rng.normal(size=gradient.shape)
        above, below = (formula(p := point | {key: point[key] + way}, p["x"]) for way in (step, -step))
        slope = np.sum((above - below) * probe) / 2
        assert np.sum(gradient.numpy() * step) == pytest.approx(slope, rel=1e-5, abs=1e-12), key


@pytest.mark.parametrize("wrap", [gw.jit, lambda f: f], ids=["jitted", "lazy"])
def test_running_statistics_are_updated_from_inside_a_gradient(wrap):
    rng, norm = np.random.default_rng(0), nn.BatchNorm(3, momentum=0.25)
    step = wrap(gw.grad(lambda norm, x: gw.sum(norm(x) ** 3)))
    mean, variance = np.zeros(3), np.ones(3)
    for batch in (4, 4, 6, 9):
        x = rng.normal(3, 2, (batch, 3)).astype(np.float32)
        step(norm, x)
        mean, variance = 0.75 * mean + 0.25 * x.mean(0), 0.75 * variance + 0.25 * x.var(0, ddof=1)
    np.testing.assert_allclose(norm.eval()(x), (x - mean) / np.sqrt(variance + 1e-5), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(norm.running_var, variance, rtol=1e-5)


def test_dropout_is_fresh_on_each_call_and_its_gradient_has_the_same_mask():
    gw.random.seed(0)
    dropout, ones = nn.Dropout(0.2), np.ones(10_000, np.float32)
    run = gw.jit(gw.grad(lambda x: ((y := dropout(x)).sum(), y), has_aux=True))
    (gradient, first), (_, second) = run(ones), run(ones)
    np.testing.assert_array_equal(gradient, first)
    assert set(first.tolist()) == {0, 1.25}
    assert np.mean(first.numpy() == 0) == pytest.approx(0.2, abs=0.02)
    assert not np.array_equal(first, second)


def test_attention_in_pieces_matches_the_whole_and_neither_compiles_nor_copies(capfd):
    layer, cache = nn.MultiHeadAttention(8, 4, key_heads=2), nn.KeyValueCache(2, 2, 12, 2)
    x = np.random.default_rng(0).standard_normal((2, 12, 8), np.float32)
    feed = gw.jit(lambda x, position: layer(x, causal=True, cache=cache, position=position), verbose=1)
    pieces = [feed(x[:, :3].copy(), 0), feed(x[:, 3:4].copy(), 3)]
    compiled = gw.compile_count()
    capfd.readouterr()
    pieces += [feed(x[:, k : k + 1].copy(), k) for k in range(4, 12)]
    assert gw.compile_count() == compiled
    log = capfd.readouterr().err
    assert "GFLOP" in log and "[2, 2, 2, 12, 2]" not in log
    np.testing.assert_allclose(np.concatenate(pieces, axis=1), layer(x, causal=True), atol=1e-5)
    with pytest.raises(BoundsError, match="the cache has 12 positions, so 12 to 12 do not fit"):
        feed(x[:, :1].copy(), 12)


def test_a_masked_part_of_a_source_is_as_good_as_absent():
    layer, x, source = nn.MultiHeadAttention(4, 2), gw.random.normal((1, 2, 4)), gw.random.normal((1, 5, 4))
    np.testing.assert_allclose(layer(x, source, mask=np.arange(5) < 3), layer(x, source[:, :3]), atol=1e-6)


def test_losses_hold_at_the_extremes():
    logits, targets = gw.asarray([0.0, 0.0, 30.0, -1e4]), [0, 1, 1, 1]
    each = nn.binary_cross_entropy(logits, targets, reduction="none")
    np.testing.assert_allclose(each, [np.log(2), np.log(2), np.exp(-30), 1e4], rtol=1e-5)
    slopes = gw.grad(nn.binary_cross_entropy)(logits, targets, reduction="sum")
    np.testing.assert_allclose(slopes, [0.5, -0.5, -np.exp(-30), -1], rtol=1e-5)
    assert nn.cross_entropy([[1e4, 0.0, -np.inf]], [1]).item() == 1e4
    assert nn.cross_entropy([[1.0, 2.0]], [-1]).item() == 0
    assert nn.mean_squared_error(np.float16([1000]), np.float16([0])).item() == 1e6


def test_initial_weights_fill_the_range_that_the_fan_in_gives():
    for layer in (nn.Linear(100, 50), nn.Conv2d(8, 50, 5, groups=2)):
        weight = layer.weight.numpy()
        assert -0.1 <= weight.min() < -0.099 and 0.099 < weight.max() <= 0.1


ONES = np.ones((2, 3), np.float32)
MISTAKES = [
    (lambda: nn.Linear(0, 3), InputError, "inputs must be a positive integer, but is 0"),
    (lambda: nn.Linear(4, 3)(ONES), ShapeError, r"Linear takes \(..., 4\), but the shape is \(2, 3\)"),
    (lambda: nn.LayerNorm(3)(ONES[:, :1]), ShapeError, r"LayerNorm takes \(..., 3\)"),
    (lambda: nn.Conv2d(3, 4, 3, groups=2), InputError, "inputs must be a multiple of groups"),
    (lambda: nn.Conv2d(3, 4, (3, 3, 3)), ShapeError, "one number or 2"),
    (lambda: nn.GroupNorm(2, 4)(ONES), ShapeError, r"GroupNorm takes \(batch, 4, ...\)"),
    (lambda: nn.BatchNorm(3)(ONES[:1]), ShapeError, "two values a channel"),
    (lambda: nn.Dropout(1), InputError, "p must be at least 0 and below 1"),
    (lambda: nn.Sequential([gw.relu]), DTypeError, "layer 0 must be a module or function, not a list"),
    (lambda: nn.Embedding(3, 2)([3]).numpy(), BoundsError, "test_layers.py"),
    (lambda: nn.MultiHeadAttention(3, 1)(ONES), ShapeError, "the rank is 2"),
    (lambda: nn.KeyValueCache(1, 2, 4, 3).write(ONES, ONES, 0), ShapeError, r"\(1, 2, length, 3\)"),
    (lambda: nn.cross_entropy(ONES, [0.0, 1.0]), DTypeError, "labels must be integers"),
    (lambda: nn.cross_entropy(ONES, [0]), ShapeError, r"they are \(2, 3\) and \(1,\)"),
    (lambda: nn.cross_entropy(ONES, [0, 3]).item(), BoundsError, "test_layers.py"),
    (lambda: nn.mean_squared_error(ONES[:, :1], [0, 1]), ShapeError, r"targets of the shape \(2, 1\)"),
    (lambda: nn.mean_squared_error(ONES, ONES, reduction="max"), InputError, "reduction must be"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
