"""What a user can get wrong is one of Glasswork's errors or warnings, and never a wrong value."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import TraceError

HUGE = np.array([2**64 - 1], np.uint64)
MISTAKES = {
    "too many axes": lambda x: gw.zeros((1,) * 70),
    "a generator to join": lambda x: gw.concat(part for part in x),
    "a ragged index": lambda x: x[[[1], [1, 0]]],
    "a huge index": lambda x: x[HUGE].numpy(),
    "a huge index to take": lambda x: gw.take(x, HUGE).numpy(),
    "no bound": lambda x: gw.arange(None),
    "a string as an end": lambda x: gw.linspace(0, "1", 3),
    "half a diagonal": lambda x: gw.eye(2, k=1.5),
    "half a difference": lambda x: gw.diff(x, n=1.5),
    "a string as a shift": lambda x: gw.roll(x, "1"),
    "a float of parts": lambda x: gw.split(x, 2.0),
    "a float of axes": lambda x: gw.tensordot(x, x, axes=1.0),
    "a string as eps": lambda x: gw.layer_norm(x, eps="small"),
    "a string as a scale": lambda x: gw.attention(x, x, x, scale="1"),
    "crossed bounds": lambda x: gw.random.uniform(2, low=2, high=1),
    "missing elements": lambda x: gw.asarray(np.ma.array([1, 2], mask=[False, True])),
    "a number as a gradient": lambda x: gw.custom(np.sin, gradient=3),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_is_an_error(mistake):
    with pytest.raises(gw.Error):
        MISTAKES[mistake](gw.ones((2, 3)))


@pytest.mark.parametrize(
    "leave",
    [
        np.exp,
        np.from_dlpack,
        lambda x: np.concatenate([x * 2]),
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.asarray(gw.realize(x + gw.stop_gradient(x))),
        lambda x: np.asarray(gw.grad(lambda y: gw.sum(y * x))(gw.ones(2))),
        lambda x: gw.grad(lambda y: gw.sum(y * np.exp(x)))(gw.ones(2)),
    ],
)
def test_a_gradient_is_not_lost_in_another_library(leave):
    with pytest.raises(TraceError, match="none passes through NumPy"):
        gw.grad(lambda x: gw.sum(x + leave(x)))(gw.ones(2))


@pytest.mark.parametrize(
    "constant",
    [
        lambda x: x.numpy(),
        lambda x: gw.stop_gradient(x) * 1,
        lambda x: (x > 0).astype(gw.float32),
        gw.ones_like,
        lambda _: gw.grad(gw.sum)(gw.zeros(2)),
    ],
)
def test_numpy_takes_what_needs_no_gradient(constant):
    assert gw.grad(lambda x: gw.sum(x * np.exp2(constant(x))))(gw.ones(2)).tolist() == [2, 2]
