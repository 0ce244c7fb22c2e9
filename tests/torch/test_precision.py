"""The lossy options and the error budget under `torch.compile`."""

import pytest

import glasswork as gw
from tests.support.pytorch import torch
from tests.support.residual import BUDGET, WEIGHTS, error_of, lossy, needs_int16, samples, time_by_arithmetic

pytestmark = [pytest.mark.slow, needs_int16]
XS = [torch.from_numpy(x["x"]) for x in samples()]


class Residual(torch.nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.breaks = breaks
        for name, w in WEIGHTS.items():
            self.add_module(name, torch.nn.Linear(*w.shape, bias=False))
            getattr(self, name).weight.data = torch.tensor(w.T.copy())

    def forward(self, x):
        x = x + self.first(x)
        if self.breaks:
            torch._dynamo.graph_break()
        x = x + self.loud(x)
        return x + self.last(x)


def compiled(module, **options):
    return torch.compile(module, backend="glasswork", options={"tuned": False, **options})


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({"precision": "int16"}, 1e-5, 1e-3),
        ({"precision": "int8"}, 1e-3, 0.02),
        ({"weights": "int4"}, 0.02, 0.2),
    ],
)
def test_inference_is_rounded(options, least, most):
    with torch.no_grad():
        assert least < error_of(compiled(Residual(), **options)(XS[0]), XS[0]) < most


def test_what_is_being_trained_is_never_rounded():
    ours, theirs = Residual(), Residual()
    for module in compiled(ours, precision="int8", weights="int4"), theirs:
        module(XS[0]).square().mean().backward()
    for got, want in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(got.grad, want.grad)


@pytest.mark.parametrize("breaks", [False, True])
def test_tuning_within_an_error(breaks, monkeypatch):
    time_by_arithmetic(monkeypatch)
    with torch.no_grad():
        fast = compiled(Residual(breaks))
        other = compiled(Residual(breaks))
        other(XS[0])
        tuning = gw.tune(fast, XS, trials=0, max_error=BUDGET)
        for untuned in (other, compiled(Residual(breaks))):  # All three have one graph.
            assert error_of(untuned(XS[0]), XS[0]) < 1e-6
        assert tuning.error == pytest.approx(max(error_of(fast(x), x) for x in XS), rel=1e-2)
    assert sorted(lossy(tuning.tactics.layers).values()) == ["int16", "int8", "int8"]
    assert len(lossy(tuning.tactics.layers, "sums")) == 2
    assert 3e-4 < tuning.error < BUDGET


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_no_sum_overflows_where_subnormals_are_flushed(precision):
    """The reciprocal of so large a number is subnormal."""
    layer, x = torch.nn.Linear(128, 128, bias=False), torch.full((32, 128), 3e38)
    torch.nn.init.constant_(layer.weight, 1e-3)
    fast = compiled(layer, precision=precision, threads=1)
    with torch.no_grad():
        fast(x)
        torch.set_flush_denormal(True)
        try:
            got = fast(x)
        finally:
            torch.set_flush_denormal(False)
        torch.testing.assert_close(got, layer(x), rtol=1e-2, atol=0)
