import dataclasses
import re

import numpy as np
import pytest

import glasswork as gw
from tests.support.tensors import same

FORMULAS = {
    "arithmetic": lambda x: x * x / (2 + gw.sin(x)) - abs(x) ** 1.5,
    "broadcast": lambda x: x[:, :1] * x[0] + gw.mean(x),
    "products": lambda x: gw.einsum("ij,kj->ik", x, x) @ x,
    "slices": lambda x: gw.concat([x[1:, ::-2], x[:1, 1:3]]),
    "picks": lambda x: x[[0, 0, 2], gw.asarray([1, 1, -1])],
    "mask": lambda x: x[x > 0],
    "assignment": lambda x: assigned(x),
    "reductions": lambda x: gw.max(x, axis=0) * gw.prod(x, axis=0) + gw.std(x, axis=0),
    "running": lambda x: gw.cumulative_sum(x, axis=0) * gw.cumulative_prod(x, axis=1),
    "order": lambda x: gw.sort(x)[:, :2] * gw.top_k(x, 2).values,
    "softmax": lambda x: gw.softmax(x) * gw.log_softmax(x, axis=0) + gw.layer_norm(x, x[0], x[1]),
    "attention": lambda x: gw.attention(
        gw.stack([x, -x, x * x, x]), gw.stack([x, 2 * x]), x[None], causal=True
    ),
    "convolution": lambda x: gw.max_pool(gw.conv(x[None, None], x[None, None, :2, :2], padding=1), 2),
    "padding": lambda x: gw.pad(x, 2, "reflect") * gw.pad(x, 2),
}


def assigned(x):
    y = x * 2
    y[1] = x[0] ** 2
    y[[0, 2], ::2] *= x[1:, :2]
    y[y > 1] = 0
    return y


def finite_differences(f, x, step=1e-6):
    bumps = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape(
        [float(f(gw.asarray(x + d)) - f(gw.asarray(x - d))) / (2 * step) for d in bumps], x.shape
    )


def loss_of(name):
    return lambda x: gw.sum(gw.sin(FORMULAS[name](x) + 1))


@pytest.mark.parametrize("name", FORMULAS)
def test_first_and_second_derivatives(name, sweep):
    x, f = np.random.default_rng(0).normal(size=(3, 4)), loss_of(name)
    for function in (f, lambda x: gw.sum(gw.tanh(gw.grad(f)(x)))):
        np.testing.assert_allclose(gw.grad(function)(x), finite_differences(function, x), 1e-5, 1e-6)


@pytest.mark.parametrize("name", ["assignment", "attention", "convolution", "picks"])
def test_compiled_inside_and_outside_jit(name):
    x, f = np.random.default_rng(1).normal(size=(3, 4)), loss_of(name)
    with gw.options(device="reference"):
        want = finite_differences(f, x)
    for gradient in (gw.jit(gw.grad(f)), gw.grad(gw.jit(f))):
        np.testing.assert_allclose(gradient(x), want, 1e-5, 1e-6)


def test_symbolic_sizes_and_places(sweep):
    jitted = gw.jit(gw.grad(lambda x, k: gw.mean(x[k:] ** 2)))
    for n, k in [(3, 1), (5, 2), (9, 4), (4, 0)]:
        x = np.arange(float(n))
        same(jitted(x, k), 2 * x * (x >= k) / (n - k))
        same(gw.grad(lambda x, k: x[k] ** 2)(x, k), 2 * x * (x == k))


def test_containers_argnums_and_aux(sweep):
    @dataclasses.dataclass(frozen=True)
    class Pair:
        a: object
        b: object

    class Layer:
        def __init__(self, w):
            self.w = w

        def __glasswork_children__(self):
            return {"w": self.w}

        def __glasswork_replace__(self, children):
            return Layer(children["w"])

    def f(pair, power, layer):
        return pair.a[0] * pair.b["k"] * layer.w**power, {"note": pair.a[0] + 1}

    both = gw.value_and_grad(f, (0, -1), has_aux=True)
    for function in (both, gw.jit(both)):
        (value, aux), (pair, layer) = function(
            Pair([gw.asarray(2.0), None], {"k": 3.0}), 2, Layer(gw.asarray(5.0))
        )
        assert list(map(float, (value, aux["note"], pair.a[0], pair.b["k"], layer.w))) == [150, 3, 75, 50, 60]


def test_equal_values_are_told_apart(sweep):
    x = gw.asarray(3.0)
    assert float(gw.grad(lambda y: y * x)(x)) == 3
    assert list(map(float, gw.grad(lambda a, b: a * b * b, (0, 1))(x, x))) == [9, 18]
    assert float(gw.grad(lambda a: a * gw.grad(lambda b: a + b)(a))(x)) == 1
    assert float(gw.grad(lambda a: a * gw.stop_gradient(a))(x)) == 3
    assert float(gw.grad(lambda a: x)(x)) == 0


def test_the_function_may_read_values_and_be_deep(sweep):
    def f(x):
        y = x * x
        if y > 1:
            for _ in range(400):
                y = y + x
        return y

    assert float(gw.grad(f)(gw.asarray(2.0))) == 404


def test_custom_functions_and_their_gradients(device):
    factor = gw.asarray(1.0, dtype=gw.float64)
    cosine = gw.custom(np.cos, gradient=lambda g, y, x: -g * gw.sin(x))
    scaled_sine = gw.custom(
        lambda x, k: np.sin(x) * k, gradient=lambda g, y, x, k: (g * cosine(x) * k * factor, None)
    )
    x = np.array(0.5)
    first = gw.grad(lambda x: scaled_sine(x, 3))
    for wrap in (lambda f: f, gw.jit):
        same((wrap(first)(x), wrap(gw.grad(first))(x)), (3 * np.cos(x), -3 * np.sin(x)))
    with pytest.raises(gw.Error, match="has no gradient"):
        gw.grad(gw.custom(np.sin))(x)


def test_a_custom_shape_may_follow_the_arguments(device):
    doubled = gw.custom(lambda x: np.tile(x > 0, 2), shape=lambda x: (2 * x.shape[0],), dtype=gw.bool)
    jitted = gw.jit(lambda x: ~doubled(x - 1))
    for n in (2, 3, 4):
        same(jitted(np.arange(n)), np.tile(np.arange(n) <= 1, 2))


class Elsewhere:
    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], r"shape \(3,\), but gave \(1,\)"),
        (lambda x: x.astype(float), "must give float32, but gave float64"),
        (lambda x: None, "must give an array, but gave NoneType"),
        (lambda x: Elsewhere(), "another device"),
    ],
)
def test_custom_results_are_checked(function, message, device):
    with pytest.raises(gw.Error, match=message):
        gw.custom(function)(gw.ones(3)).numpy()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: gw.grad(gw.sin)(gw.ones(2)), r"has the shape \(2,\)"),
        (lambda: gw.grad(gw.sum)({"n": gw.arange(2)}), "argument 0.n is int64"),
        (lambda: gw.grad(gw.argmax)(gw.ones(2)), "must return a float"),
        (lambda: gw.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: gw.grad(gw.sum, has_aux=True)(1.0), "must return a pair"),
        (lambda: gw.grad(gw.sum, 1)(1.0), "given 1 positional"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(gw.Error, match=message):
        mistake()


def test_a_gradient_is_named_after_the_layer_that_it_passes_back_through(capsys):
    def loss(x):
        with gw.module_scope("inner"):
            y = gw.tanh(x @ x)
        return gw.sum(y)

    with gw.options(device="cpu", verbose=1):
        gw.grad(loss)(np.ones((3, 3))).numpy()
    assert re.search(r"inner/test_grad.py:\d+(#\d+)?/grad", capsys.readouterr().err)


class Stateful(gw.nn.Module):
    buffers = ("mean",)

    def __init__(self):
        self.w, self.mean, self.calls, self.fresh = gw.asarray(3.0), gw.zeros(()), 0, True

    def forward(self, x):
        self.mean = 0.5 * self.mean + x
        self.calls += 1
        self.w[...] = self.w * 0.5
        if self.calls == 2:
            del self.fresh
            self.note = "warm"
        return self.w * x


@pytest.mark.parametrize("wrap", [lambda f: f, gw.jit], ids=["plain", "jitted"])
def test_a_module_changes_under_grad_as_in_a_plain_call(wrap, sweep):
    net = gw.nn.Sequential(Stateful())
    weight, gradient = net[0].w, wrap(gw.grad(lambda net, x: net(x)))
    for _ in range(4):
        assert float(gradient(net, gw.asarray(2.0))[0].w) == 1
    assert (float(net[0].mean), net[0].calls, float(weight), net[0].note) == (3.75, 4, 3 / 16, "warm")
    assert net[0].w is weight
    assert not hasattr(net[0], "fresh")


def test_containers_change_under_grad_as_in_a_plain_call(sweep):
    @dataclasses.dataclass(slots=True)
    class Pair:
        a: object
        b: object

    def f(state):
        state["list"].append(state.pop("gone"))
        state["pair"].b = state["pair"].a * 2
        state["pair"].a += 1
        return state["list"][0] * state["pair"].b

    first, gone, a = (gw.asarray(x) for x in (5.0, 6.0, 7.0))
    state = {"list": [first], "gone": gone, "pair": Pair(a, None)}
    slopes = gw.grad(f)(state)
    assert list(map(float, (*slopes["list"], slopes["gone"], slopes["pair"].a))) == [14, 0, 10]
    assert list(map(id, (*state["list"], state["pair"].a))) == list(map(id, (first, gone, a)))
    assert (list(state), float(a), float(state["pair"].b)) == (["list", "pair"], 8, 14)
