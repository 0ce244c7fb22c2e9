"""Each group of operators is one graph, since tracing a graph costs more than any operator in it."""

import math

import pytest

from tests.support.pytorch import assert_same, compiled, torch

pytestmark = pytest.mark.slow

F = torch.nn.functional
UNARY = (
    "neg abs sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh "
    "cosh tanh asinh acosh atanh erf floor ceil trunc round frac sign signbit isnan isinf isfinite "
    "sigmoid relu square"
)
ACTIVATIONS = "silu mish hardswish hardsigmoid hardtanh relu6 leaky_relu elu selu softplus logsigmoid gelu"


def edges():
    return torch.tensor([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3.7, 30, math.inf, -math.inf, math.nan])


def randoms(*shapes):
    return [torch.randn(shape) for shape in shapes]


def unary(x):
    finite = x[:10]
    return [getattr(torch, name)(x) for name in UNARY.split()] + [
        getattr(F, name)(finite) for name in ACTIVATIONS.split()
    ]


def binary(x):
    a, b, finite = x[:, None], x, x[:10]
    return [
        *(a + b, torch.sub(a, b, alpha=2), a * b, a / b, 2 - a, a**2, a**0.5, a**-0.5, 2**a, a**b),
        *(torch.maximum(a, b), torch.fmin(a, b), torch.atan2(a, b), torch.hypot(a, b), torch.copysign(a, b)),
        *(
            finite[:, None] % finite,
            finite.fmod(2),
            finite // 0.7,
            torch.div(finite, 2, rounding_mode="trunc"),
        ),
        *(a == b, a != 1, a < b, a >= 0.5, torch.logical_xor(a, b), torch.logical_not(a)),
        *(
            a.clamp(min=0),
            a.clamp(b, b + 1),
            torch.where(a > 0, a, b),
            a.masked_fill(a < 0, 7),
            a.nan_to_num(),
        ),
    ]


def promotion(i, u, t, h, b, d):
    return [
        *(i + 0.5, i / 2, i // 2, i % -3, i * u, u + 250, u - u.flip(0), u > 1.5, i == 1.0, i.sin(), i**2),
        *(t + t, t * t, t + 1, ~t, ~i, i & 6, i << 2, i >> 1, t.sum(), u.sum(), u.cumsum(0), i.floor()),
        *(h * 70000.0 / 70000.0, h + b, h * d[0], h * d, h == 0.1, b * i, b.exp(), h.softmax(0), b.mean()),
        *(
            torch.where(t, i, h),
            torch.cat([i, h]),
            h.to(torch.int32),
            d.bool(),
            i.clamp(-0.5, 1.5),
            i.view(torch.float32),
        ),
        *(i.mean(dtype=torch.float64), torch.arange(0.5, 2, 0.25) + 1, torch.tensor([1, 2, 3, 4]) * i),
    ]


def movement(x):
    written = x.clone()
    written[:, 1::2] = 5
    written[1, :, -1] += x[0, :, 0]
    return [
        each * 2
        for each in (
            *(
                x.permute(2, 0, 1),
                x.mT.reshape(3, -1),
                x[-1, 1:100, -3::2],
                x[:, 3:1],
                x[:, None].expand(3, 2, 4, 5),
            ),
            *(
                *x.split(3, 1),
                *x.unbind(0),
                x.flip(0, -1),
                x.repeat(2, 1, 2, 1),
                x.roll(2, 2),
                x.unfold(2, 3, 2),
            ),
            *(x.diagonal(1, 1, 2), x.tril(1), torch.stack([x, x + 1], 2), torch.cat([x, x[:0]]), written),
            *(F.pad(x, (1, -2, 0, 3), value=2), F.pad(x, (2, 1), "reflect"), F.pad(x, (2, 1), "replicate")),
            *(
                (x + 1).as_strided((3, 2), (2, 7)),
                F.pixel_shuffle(x.transpose(0, 1), 2),
                torch.eye(3),
                torch.full_like(x, 3),
            ),
        )
    ]


def indexing(x, i):
    masked, put, places = x.clone(), x.clone(), i[None, :, None].expand(2, 3, 5)
    masked[x > 0] = -1.0
    put[:, i - 3] = x[:, :3] * 2
    return [
        *(
            x[:, i - 2],
            x[i % 3, :, i],
            x[:, i[:, None], i],
            F.embedding(i, x[0]),
            x.index_select(-1, i),
            masked,
            put,
        ),
        *(
            x.gather(1, places),
            x.scatter(1, places, x),
            x.scatter(1, places, 2.0),
            x.scatter_add(1, places // 2, x),
        ),
        *(x.scatter_reduce(1, places // 2, x, "amax", include_self=False), x.index_add(1, i // 2, x[:, :3])),
        *(*x.sort(1), *x.sort(stable=True, descending=True), *x.topk(2), *x.topk(1, 0, largest=False)),
    ]


def reductions(x):
    return [
        *(
            x.sum(),
            x.sum((0, 2), keepdim=True),
            x.mean(-1),
            x.prod(1),
            x.amax((1, 2)),
            x.min(),
            *x.max(1, keepdim=True),
        ),
        *(
            x.argmin(),
            x.argmax(-1),
            (x > 0).any(1),
            (x > -1).all(-1),
            (x > 0).all(),
            x.cumsum(1),
            x.cumprod(0),
        ),
        *(
            x.var(1),
            x.std(),
            *torch.var_mean(x, (0, 1), correction=0),
            x.norm(dim=1),
            F.normalize(x),
            x.logsumexp(0),
        ),
        *(x.softmax(1), x.log_softmax(-1), x[0, 0, 0].sum(0), x[:0].sum(0), x.count_nonzero()),
    ]


def products(x, w, b):
    return [
        *(
            F.linear(x, w, b),
            x @ w.T,
            x[0] @ w[0],
            x @ x.mT,
            x[:, None] @ x.mT,
            torch.einsum("abk,nk->nab", x, w),
        ),
        *(
            torch.addmm(x[0, :, :1], x[1], w.T, beta=2, alpha=3),
            torch.baddbmm(x[..., :1], x, x.mT),
            b.dot(b),
            b.addmv(w, x[0, 0]),
        ),
    ]


def norms(x, w, b):
    return [
        *(
            F.layer_norm(x, x.shape[2:]),
            F.layer_norm(x.movedim(1, -1), [6], w, b),
            F.rms_norm(x, [5]),
            F.instance_norm(x),
        ),
        *(
            F.group_norm(x, 2, w, b),
            F.batch_norm(x, b.detach(), w.detach().exp(), w, b),
            F.batch_norm(x, None, None, w, b, training=True),
        ),
    ]


def losses(x, y):
    labels = torch.tensor([2, -100, 0, 4])
    return [
        *(
            F.cross_entropy(x, labels),
            F.cross_entropy(x, labels, label_smoothing=0.1),
            F.mse_loss(x, y),
            F.huber_loss(x, y),
        ),
        *(
            F.binary_cross_entropy_with_logits(x, y.sigmoid()),
            F.embedding(labels.clamp(min=0) // 2, x, padding_idx=1),
        ),
        *(F.gelu(x, approximate="tanh"), F.elu(x), F.silu(x), x.amax(1), x[:, 1::2].cumsum(0), x.softmax(0)),
    ]


def convolutions(x, w, b):
    return [
        F.conv2d(x, w, b, padding=1),
        F.conv2d(x.contiguous(memory_format=torch.channels_last), w[:, :2], None, (2, 1), (0, 2), (1, 2), 2),
        F.conv1d(x[..., 0], w[:4, :1, 0], b[:4], stride=2, groups=4),
        F.conv_transpose2d(x, w[:4], b[:4], stride=2, padding=1, output_padding=1),
    ]


def pools(x):
    return [
        *(
            *F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.max_pool2d(x[0], 2, ceil_mode=True),
            F.max_pool3d(x, 2),
        ),
        *(F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.avg_pool2d(x, 2, ceil_mode=True)),
        *(F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_avg_pool2d(x, 1), F.interpolate(x, scale_factor=2)),
        F.interpolate(x, (5, 11), mode="bilinear"),
    ]


def attention(q, k, v):
    attend = F.scaled_dot_product_attention
    mask = torch.arange(7) < torch.tensor([3, 0, 7, 1, 5])[:, None]  # One query sees no key.
    return [
        attend(q, k, v, enable_gqa=True),
        attend(q[:, :2], k, v, is_causal=True, scale=0.3),
        attend(q, k, v, mask, enable_gqa=True),
        attend(q[0, :2], k[0], v[0, ..., :3], mask),
    ]


def mixed_types():
    values = torch.tensor([-2, 1, 0.1, 7])
    return [
        values.int(),
        values.abs().byte(),
        values > 0.5,
        values.half(),
        values.bfloat16(),
        values.double(),
    ]


EXACT = {
    unary: lambda: [edges()],
    binary: lambda: [edges()],
    promotion: mixed_types,
    indexing: lambda: [torch.randn(3, 4, 5), torch.tensor([3, 0, 1])],
    movement: lambda: randoms((3, 4, 5)),
    reductions: lambda: randoms((3, 4, 5)),
}
DIFFERENTIABLE = {
    products: [(3, 4, 5), (6, 5), (6,)],
    norms: [(2, 6, 4, 5), (6,), (6,)],
    losses: [(4, 5), (4, 5)],
    convolutions: [(2, 4, 7, 8), (6, 4, 3, 3), (6,)],
    pools: [(2, 3, 7, 8)],
    attention: [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)],
}


@pytest.mark.parametrize("function", EXACT)
def test_results_are_those_of_eager_mode(function):
    inputs = EXACT[function]()
    assert_same(compiled(function)(*inputs), function(*inputs))


@pytest.mark.parametrize("function", DIFFERENTIABLE)
def test_results_and_gradients_are_those_of_eager_mode(function):
    inputs = [x.requires_grad_() for x in randoms(*DIFFERENTIABLE[function])]
    got, want = compiled(function)(*inputs), function(*inputs)
    assert_same(got, want, rtol=1e-5, atol=2e-5)
    cotangents = [torch.randn_like(y) for y in want if y.requires_grad]
    gradients = [
        torch.autograd.grad([y for y in ys if y.requires_grad], inputs, cotangents) for ys in (got, want)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
