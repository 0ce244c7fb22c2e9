"""Against loops over the definitions."""

import itertools

import numpy as np
import pytest

import glasswork as gw
from tests.support.tensors import same, sample


def patches(x, size, stride, padding, fill=0.0, dilation=1):
    padded = np.pad(x, [(0, 0), (0, 0), *[padding] * (x.ndim - 2)], constant_values=fill)
    span = (size - 1) * dilation + 1
    every = np.lib.stride_tricks.sliding_window_view(padded, (span, span), (2, 3))
    return every[:, :, ::stride, ::stride, ::dilation, ::dilation]


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 2), (1, 2, 4)])
def test_convolution(stride, dilation, groups, device):
    rng = np.random.default_rng(0)
    x, w, b = sample(rng, (2, 4, 7, 6)), sample(rng, (8, 4 // groups, 3, 3)), sample(rng, 8)
    windows = patches(x, 3, stride, (1, 2), dilation=dilation)
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    want = np.concat([np.einsum("ncxyuv,mcuv->nmxy", p, k) for p, k in pairs], 1) + b[:, None, None]
    same(gw.conv(x, w, b, stride=stride, padding=[(1, 2)] * 2, dilation=dilation, groups=groups), want)
    assert gw.conv(x, w, stride=stride, padding="same", dilation=dilation, groups=groups).shape[2] == -(
        -7 // stride
    )


def test_transposed_convolution(sweep):
    rng = np.random.default_rng(1)
    x, w = sample(rng, (2, 3, 5)), sample(rng, (3, 4, 3))
    want = np.zeros((2, 4, 11), np.float32)
    for place, tap in itertools.product(range(5), range(3)):
        want[:, :, 2 * place + tap] += x[:, :, place] @ w[:, :, tap]
    same(gw.conv_transpose(x, w, stride=2, padding=1, output_padding=1), want[:, :, 1:])


def test_pools(sweep):
    x = sample(np.random.default_rng(2), (2, 3, 7, 8))
    same(gw.max_pool(x, 2), patches(x, 2, 2, (0, 0)).max((4, 5)))
    same(gw.max_pool(x, 3, stride=2, padding=1), patches(x, 3, 2, (1, 1), -np.inf).max((4, 5)))
    same(gw.avg_pool(x, 3, padding=1), patches(x, 3, 3, (1, 1)).mean((4, 5)))
    same(
        gw.avg_pool(x, 3, padding=1, count_include_pad=False),
        np.nanmean(patches(x, 3, 3, (1, 1), np.nan), (4, 5)),
    )


@pytest.mark.parametrize(
    ("shared", "causal", "mask"), [(4, False, None), (2, True, "bool"), (1, True, "float32")]
)
def test_attention(shared, causal, mask, device):
    rng = np.random.default_rng(3)
    q, k, v = sample(rng, (2, 4, 3, 8)), sample(rng, (2, shared, 5, 8)), sample(rng, (2, shared, 5, 6))
    scores = q @ np.repeat(k, 4 // shared, 1).mT / np.float32(8**0.5)
    if mask:
        mask = sample(rng, (4, 1, 5), mask)
        mask[..., 0] = 1
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    powers = np.tril(np.exp(scores), 2 if causal else 5)
    want = powers / powers.sum(-1, keepdims=True) @ np.repeat(v, 4 // shared, 1)
    same(gw.attention(q, k, v, mask=mask, causal=causal), want)


def test_norms_and_activations(sweep):
    rng = np.random.default_rng(4)
    x, w, b = sample(rng, (3, 5)), sample(rng, 5), sample(rng, 5)
    same(
        gw.layer_norm(x, w, b),
        (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w + b,
    )
    same(gw.rms_norm(x, axis=0, eps=0.1), x / np.sqrt((x * x).mean(0) + 0.1))
    total = np.exp(x).sum(0)
    same((gw.softmax(x, axis=0), gw.log_softmax(x, axis=0)), (np.exp(x) / total, x - np.log(total)))
    same((gw.logsumexp(x, axis=0), gw.softplus(x)), (np.log(total), np.logaddexp(x, 0)))
    same((gw.relu(x), gw.sigmoid(x), gw.silu(x)), (x.clip(0), 1 / (1 + np.exp(-x)), x / (1 + np.exp(-x))))
    same(gw.gelu([1.0, -1.0]), np.float32([0.8413447, -0.1586553]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: gw.conv(x, gw.ones((2, 2, 3, 3))), "do not fit an input"),
        (lambda x: gw.conv(x, gw.ones((2, 3, 3, 3)), stride=(1, 1, 1)), "one number or 2"),
        (lambda x: gw.max_pool(x, 9), "does not fit"),
        (lambda x: gw.attention(x, x[:, :2], x[:, :2]), "must fit as"),
        (lambda x: gw.attention(x, x, x, mask=gw.arange(4)), "a mask holds bools"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(gw.Error, match=message):
        mistake(gw.ones((1, 3, 4, 4)))
