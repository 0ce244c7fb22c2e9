"""Values, gradients and whole training runs in float32, against PyTorch with the same weights."""

import numpy as np
import pytest

import glasswork as gw
from glasswork import nn, optim

pytestmark = pytest.mark.slow

# Our class, PyTorch's, the arguments of both, and the shape of an input.
LAYERS = [
    ("Linear", "Linear", (20, 33), {}, (4, 7, 20)),
    ("Conv1d", "Conv1d", (6, 8, 3), {"padding": "same", "dilation": 2}, (3, 6, 19)),
    ("Conv2d", "Conv2d", (6, 8, (3, 2)), {"stride": 2, "padding": (1, 0), "groups": 2}, (3, 6, 9, 8)),
    ("LayerNorm", "LayerNorm", (20,), {}, (4, 7, 20)),
    ("RMSNorm", "RMSNorm", (20,), {"eps": 1e-3}, (4, 7, 20)),
    ("GroupNorm", "GroupNorm", (3, 6), {}, (3, 6, 9, 8)),
    ("BatchNorm", "BatchNorm1d", (6,), {}, (11, 6)),
    ("BatchNorm", "BatchNorm2d", (6,), {"momentum": 0.3}, (3, 6, 9, 8)),
]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def state(peer):
    return {name: x.numpy() for name, x in peer.state_dict().items() if "num_batches_tracked" not in name}


def assert_close(got, want):
    for name in got.keys() | want.keys():
        scale = max(1, np.abs(want[name]).max())
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=2e-5 * scale, err_msg=name)


@pytest.mark.parametrize(("ours", "theirs", "sizes", "options", "shape"), LAYERS)
def test_layers(torch, ours, theirs, sizes, options, shape):
    peer, x = getattr(torch.nn, theirs)(*sizes, **options), torch.randn(shape, requires_grad=True)
    for parameter in peer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    layer = getattr(nn, ours)(*sizes, **options).load(state(peer))
    want = peer(x)
    want.sin().sum().backward()
    run = gw.jit(gw.grad(lambda layer, x: (gw.sin(y := layer(x)).sum(), y), (0, 1), has_aux=True))
    (of_layer, of_x), got = run(layer, x.detach().numpy())
    assert_close({"y": got, "x": of_x}, {"y": want.detach().numpy(), "x": x.grad.numpy()})
    assert_close(of_layer.parameters(), {name: p.grad.numpy() for name, p in peer.named_parameters()})
    assert_close(layer.state(), state(peer))


def test_attention(torch):
    peer, x = torch.nn.MultiheadAttention(12, 3, batch_first=True), torch.randn(2, 5, 12, requires_grad=True)
    torch.nn.init.normal_(peer.in_proj_bias)
    theirs, weights = state(peer), {}
    for kind in ("weight", "bias"):
        parts = [*np.split(theirs[f"in_proj_{kind}"], 3), theirs[f"out_proj.{kind}"]]
        weights |= {f"{n}.{kind}": w for n, w in zip(("query", "key", "value", "output"), parts, strict=True)}
    layer = nn.MultiHeadAttention(12, 3).load(weights)
    want = peer(x, x, x, attn_mask=torch.ones(5, 5, dtype=torch.bool).triu(1))[0].sin().sum()
    want.backward()
    got, slope = gw.value_and_grad(lambda x: gw.sin(layer(x, causal=True)).sum())(x.detach().numpy())
    assert_close({"y": got, "x": slope}, {"y": want.item(), "x": x.grad.numpy()})


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    ("ours", "theirs", "targets"),
    [
        (nn.cross_entropy, "cross_entropy", np.array([1, -100, 0, 4])),
        (nn.binary_cross_entropy, "binary_cross_entropy_with_logits", np.eye(4, 5, dtype=np.float32)),
        (nn.mean_squared_error, "mse_loss", np.eye(4, 5, dtype=np.float32)),
    ],
)
def test_losses(torch, ours, theirs, targets, reduction):
    x = (5 * torch.randn(4, 5)).round().requires_grad_()  # with zeros and ties
    want = getattr(torch.nn.functional, theirs)(x, torch.tensor(targets), reduction=reduction)
    want.backward()
    got, slope = gw.value_and_grad(ours)(x.detach().numpy(), targets, reduction=reduction)
    assert_close({"loss": got, "x": slope}, {"loss": want.item(), "x": x.grad.numpy()})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.5}),
    ],
)
def test_training_with_tied_weights_and_a_schedule(torch, name, options):
    def network(library, norm, tanh):
        model = library.Sequential(library.Embedding(9, 6), norm(6), tanh, library.Linear(6, 9))
        model[3].weight = model[0].weight
        return model

    peer = network(torch.nn, torch.nn.BatchNorm1d, torch.nn.Tanh())
    model = network(nn, nn.BatchNorm, gw.tanh).load(state(peer))
    theirs = getattr(torch.optim, name)(peer.parameters(), 0.1, **options)
    ours = getattr(optim, name)(model, 0.1, **options)
    step = gw.jit(lambda x, y: ours.step(gw.grad(lambda m: nn.cross_entropy(m(x), y))(model)))
    for number in range(20):
        x, y = torch.randint(9, (2, 32))
        ours.learning_rate = theirs.param_groups[0]["lr"] = 0.1 / (1 + number)
        step(x.numpy(), y.numpy())
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(peer(x), y).backward()
        theirs.step()
    assert_close(model.state(), state(peer))
