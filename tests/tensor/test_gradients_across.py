"""Gradients whose terms come from several devices."""

import numpy as np
import pytest

import glasswork as gw

X = np.random.default_rng(0).standard_normal((6, 20), np.float32)


def close(got, want):
    np.testing.assert_allclose(got.numpy(), want, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("run", [lambda f: f, gw.jit], ids=["lazy", "jit"])
def test_a_tensor_without_a_device_is_read_both_as_it_is_and_through_a_copy(gpu, run):
    def loss(w):
        return gw.log(gw.sum(gw.exp(w.to_device(gpu))) + gw.sum(w * w))

    close(run(gw.grad(loss))(gw.asarray(X)), (np.exp(X) + 2 * X) / (np.exp(X) + X * X).sum())


def test_a_gradient_without_a_device_can_be_copied_wherever_it_was_computed(gpu):
    x = gw.asarray(X).to_device(gpu)
    close(gw.grad(lambda w: gw.sum(w * x))(gw.asarray(X)).to_device(gpu), X)


@pytest.mark.slow
def test_an_argument_that_is_not_read_may_be_on_another_device(gpu):
    a, b = gw.asarray(X, device=gpu), gw.asarray(X, device="cpu")
    da, db = gw.grad(lambda a, b: gw.sum(a * a), (0, 1))(a, b)
    assert (da.device, db.device) == (gpu, "cpu")
    close(da, 2 * X)
    close(db, 0 * X)
