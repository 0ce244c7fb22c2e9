"""Rows that are masked throughout, or that have no spread, against PyTorch's values and gradients."""

import numpy as np
import pytest

import glasswork as gw
from tests.support.tensors import same, sample


def check(ours, theirs, *arrays):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    want = theirs(torch, *tensors)
    want.add(1).sin().sum().backward()
    wanted = [want.detach().numpy(), *(x.grad.numpy() for x in tensors)]
    assert all(np.isfinite(x).all() for x in wanted)
    slopes = gw.grad(lambda *xs: gw.sum(gw.sin(ours(*xs) + 1)), range(len(arrays)))(*arrays)
    same(gw.realize(ours(*arrays), *slopes), wanted)


@pytest.mark.parametrize(("kind", "key_heads"), [("bools", 2), ("floats", 1), ("causal", 4)])
def test_a_query_that_sees_no_key_gives_zeros(kind, key_heads, device):
    rng = np.random.default_rng(0)
    q, (k, v) = sample(rng, (2, 4, 6, 8)), sample(rng, (2, 2, key_heads, 4, 8))
    seen = np.tri(6, 4, -2, dtype=bool)
    mask = {"bools": seen, "floats": np.where(seen, 0, -np.inf).astype(np.float32), "causal": None}[kind]
    check(
        lambda *xs: gw.attention(*xs, mask=mask, causal=mask is None),
        lambda torch, *xs: torch.nn.functional.scaled_dot_product_attention(
            *xs, torch.tensor(seen), enable_gqa=True
        ),
        *(q, k, v),
    )


SPREADS = {
    "std": (lambda x: gw.std(x, axis=1), lambda _, x: x.std(1, correction=0)),
    "sample std": (lambda x: gw.std(x[1], correction=1), lambda _, x: x[1].std()),
    "var": (lambda x: gw.var(x, axis=1), lambda _, x: x.var(1, correction=0)),
    "hypot": (lambda x: gw.hypot(x[:, 0], x[:, 1]), lambda _, x: x[:, :2].norm(dim=1)),
    "layer_norm": (
        lambda x: gw.layer_norm(x, eps=0.01),
        lambda torch, x: torch.nn.functional.layer_norm(x, [4], eps=0.01),
    ),
    "rms_norm": (
        lambda x: gw.rms_norm(x, eps=0.01),
        lambda torch, x: torch.nn.functional.rms_norm(x, [4], eps=0.01),
    ),
}


@pytest.mark.parametrize("name", SPREADS)
def test_a_constant_row_has_a_finite_gradient(name, sweep):
    x = sample(np.random.default_rng(1), (4, 4))
    x[1], x[2] = 0, 0.1
    check(*SPREADS[name], x)
