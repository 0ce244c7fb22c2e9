import numpy as np
import pytest

import glasswork as gw
from glasswork import nn, optim
from glasswork.errors import DTypeError, InputError, ShapeError

START = np.array([1.0, -2.0, 0.5])
RATES = [0.1, 0.1, 0.05, 0.0, 0.2, 0.01]


def sgd_by_hand():
    w, velocity = START, 0
    for rate in RATES:
        velocity = 0.9 * velocity + np.cos(w) + 0.1 * w
        w = w - rate * velocity
    return w


def adamw_by_hand():
    w, m, v = START, 0, 0
    for t, rate in enumerate(RATES, 1):
        m, v = 0.9 * m + 0.1 * np.cos(w), 0.999 * v + 0.001 * np.cos(w) ** 2
        w = w - rate * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + 0.1 * w)
    return w


OPTIMIZERS = {
    "sgd": (lambda p: optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.1), sgd_by_hand),
    "adamw": (lambda p: optim.AdamW(p, 0.1, weight_decay=0.1), adamw_by_hand),
}


def descend(parameters, optimizer):
    optimizer.step(gw.grad(lambda p: gw.sin(p["w"]).sum())(parameters))


@pytest.mark.parametrize("wrap", [gw.jit, lambda f: f], ids=["jitted", "lazy"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_follow_the_formula_and_a_new_rate_compiles_nothing(name, wrap, tmp_path):
    make, by_hand = OPTIMIZERS[name]
    parameters, step, counts = {"w": gw.asarray(START)}, wrap(descend), []
    optimizer = make(parameters)
    with gw.options(cache=tmp_path):
        for optimizer.learning_rate in RATES:
            step(parameters, optimizer)
            counts.append(gw.compile_count())
    np.testing.assert_allclose(parameters["w"], by_hand(), rtol=1e-12)
    assert optimizer.steps == len(RATES) and len(set(counts[1:])) == 1


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_run_resumes_from_a_file(name, tmp_path):
    make, by_hand = OPTIMIZERS[name]
    parameters, step = {"w": gw.asarray(START)}, gw.jit(descend)
    optimizer = make(parameters)
    for rate in RATES:
        optimizer.save(tmp_path / "state")
        optimizer = make(parameters).load(tmp_path / "state")
        optimizer.learning_rate = rate
        step(parameters, optimizer)
    np.testing.assert_allclose(parameters["w"], by_hand(), rtol=1e-12)


def test_a_shared_tensor_moves_once_by_the_sum_of_its_gradients():
    w = gw.asarray([1.0])
    optim.SGD([w, w], 0.5, weight_decay=1).step(gw.grad(lambda p: gw.sum(p[0] + 3 * p[1]))([w, w]))
    assert w.item() == 1 - 0.5 * (1 + 3 + 1)


def test_only_the_given_part_of_a_model_moves():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    before = {name: np.array(x) for name, x in model.parameters().items()}
    optim.SGD(model[1], 0.1).step(gw.grad(lambda m: m(gw.ones(2)).sum())(model)[1])
    moved = [name for name, x in model.parameters().items() if not np.array_equal(x, before[name])]
    assert moved == ["1.weight", "1.bias"]


def test_float16_parameters_have_float32_moments():
    w = gw.ones(2, dtype=gw.float16)
    optim.AdamW(w, 0.25, weight_decay=0).step(np.float16([1e-4, 0]))  # Both its square and eps underflow.
    assert w.dtype == gw.float16 and w.tolist() == [0.75, 1]


def test_gradients_that_do_not_fit_change_nothing():
    parameters = {"a": gw.ones(2), "b": gw.ones(3)}
    optimizer = optim.AdamW(parameters)
    with pytest.raises(InputError, match="the gradients: missing 'b'"):
        optimizer.step({"a": gw.ones(2)})
    with pytest.raises(ShapeError, match=r"'b' is \(1,\), not \(3,\)"):
        optimizer.step({"a": gw.ones(2), "b": gw.ones(1)})
    assert parameters["a"].tolist() == [1, 1] and optimizer.steps == 0


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: optim.SGD([], 0.1), InputError, "given none"),
        (lambda: optim.SGD({"w": START}, 0.1), DTypeError, "'w' is a ndarray"),
        (lambda: optim.SGD({"n": gw.arange(2)}, 0.1), DTypeError, "'n' is a tensor of int64"),
        (lambda: optim.SGD(gw.ones(1), -1), InputError, "learning_rate must be"),
        (lambda: optim.SGD(gw.ones(1), 0.1, momentum=1), InputError, "momentum must be"),
        (lambda: optim.AdamW(gw.ones(1), betas=(0.9, 1)), InputError, r"betas\[1\] must be"),
        (lambda: optim.AdamW(gw.ones(1), betas=0.9), InputError, "a pair"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
