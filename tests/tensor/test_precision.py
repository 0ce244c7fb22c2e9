"""The lossy options under `jit`: inference is rounded, and training is not."""

import numpy as np
import pytest

import glasswork as gw
from tests.support.residual import WEIGHTS, error_of, needs_int16, samples

pytestmark = needs_int16
X = samples(1)[0]["x"]
LOSSY = [
    ({"precision": "int16"}, 1e-5, 1e-3),
    ({"precision": "int8"}, 1e-3, 0.02),
    ({"weights": "int8"}, 1e-3, 0.02),
    ({"weights": "int4"}, 0.02, 0.2),
]


def forward(x, weights):
    for w in weights:
        x = x + x @ w
    return x


@pytest.mark.parametrize(("options", "least", "most"), LOSSY)
def test_captured_weights_are_rounded_and_arguments_are_not(options, least, most):
    weights = [gw.asarray(w) for w in WEIGHTS.values()]
    assert least < error_of(gw.jit(lambda x: forward(x, weights), **options)(X), X) < most
    assert error_of(gw.jit(forward, **options)(X, weights), X) < 1e-6


@pytest.mark.parametrize("is_updated_inside", [True, False])
def test_at_most_the_first_step_of_training_is_rounded(is_updated_inside):
    def gradients(**options):
        w = gw.asarray(WEIGHTS["loud"].copy())

        @gw.jit(**options)
        def step(x):
            loss, gradient = gw.value_and_grad(lambda w: gw.mean((x @ w) ** 2))(w)
            if is_updated_inside:
                w[...] = w * 0.5
            return loss, gradient

        for _ in range(3):
            yield step(X)[1].numpy()
            if not is_updated_inside:
                w[...] = w * 0.5

    first = 0 if is_updated_inside else 1
    rounded, exact = list(gradients(precision="int8", weights="int4")), list(gradients())
    np.testing.assert_allclose(rounded[first:], exact[first:], rtol=1e-5, atol=1e-7)
