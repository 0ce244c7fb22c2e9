import dataclasses
import math
import tracemalloc
import types
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import TraceError
from tests.support.tensors import same, sample

SCALE = 1.0
Pair = namedtuple("Pair", "first second")


def scaled(x):
    return x * SCALE


def test_nested_arguments_and_results(device):
    def f(data, *, how):
        total = data["xs"][0] + data["pair"].second
        return {"total": total if how == "add" else -total, "rest": Pair([data["xs"][1]], None), "how": how}

    jitted = gw.jit(f)
    for k, how in enumerate(["add", "add", "negate", "add"]):
        result = jitted({"xs": [gw.full(2, k), np.array([k])], "pair": Pair(None, gw.arange(2))}, how=how)
        assert result["total"].tolist() == ([k, k + 1] if how == "add" else [-k, -k - 1])
        assert (result["rest"].first[0].tolist(), result["how"]) == ([k], how)
    assert jitted._traced == 3  # "add" is traced, checked, and then trusted


def test_sizes_that_vary_become_symbols(device):
    def f(xp, x, y):
        rows = xp.reshape(x, (x.shape[0] * 2, -1))[1:]
        return xp.sum(rows, axis=0) / x.shape[0], x + y[:, None], xp.zeros_like(x)[::2]

    jitted = gw.jit(lambda x, y: f(gw, x, y))
    rng = np.random.default_rng(0)
    for n in [3, 5, *range(2, 40)]:
        x, y = sample(rng, (n, 4)), sample(rng, n)
        same(jitted(x, y), f(np, x, y))
    assert jitted._traced == 3
    same(jitted(x, y[:1]), f(np, x, y[:1]))
    with pytest.raises(gw.Error, match=r"\(39, 4\) and \(5, 1\)"):
        jitted(x, y[:5])


def test_a_cache_is_updated_in_place_at_any_position(plans):
    rng = np.random.default_rng(1)
    cache, want = gw.zeros((2, 64, 4)), np.zeros((2, 64, 4), np.float32)

    @gw.jit
    def step(new, position):
        end = position + new.shape[1]
        cache[:, position:end] = new
        return gw.sum(cache[:, :end], axis=1), gw.arange(position, end), end

    position, homes = 0, set()
    for n in [5, *[1] * 59]:
        want[:, position : position + n] = new = sample(rng, (2, n, 4))
        total, places, position = step(new, position)
        same((total, places), (want.sum(1), np.arange(position - n, position)))
        homes.add(cache.held.array.ctypes.data)
    assert (len(homes), len(plans)) == (1, 3)  # one of them makes the zeros
    with pytest.raises(gw.Error, match="cannot assign"):
        step(sample(rng, (2, 2, 4)), 64)
    before, lazy = cache.numpy(), cache[0] + 0
    step(np.ones((2, 1, 4), np.float32), 0)
    same((gw.asarray(before), lazy), (want, want[0]))
    assert cache[0, 0].tolist() == [1] * 4


NUMBERS = {
    "arithmetic": (
        lambda x, n: x * (1 - 0.9**n) + n // 2 - n % 3 + abs(-n) + (n << 2 if isinstance(n, int) else 0),
        4,
    ),
    "branch": (lambda x, n: x + n if n > 2 else x - n, 6),
    "truth": (lambda x, n: x if n else -x, 6),
    "forced": (lambda x, n: x * math.cos(n) + len(range(int(n))), 99),
    "key": (lambda x, n: x * {0: 5, 1: 6}.get(n, 7), 99),
    "numpy": (lambda x, n: x + np.float32(2) * n + np.ones(3, np.float32) * n, 99),
    "rounded": (lambda x, n: x[: round(abs(n))] * divmod(n, 2)[1], 99),
    "signed zero": (lambda x, n: 1 / (x * 0 * n), 4),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_a_number_is_never_frozen(name, sweep):
    function, most_traces = NUMBERS[name]
    jitted = gw.jit(function)
    x = gw.asarray([1.0, 2.0, 3.0])
    for numbers in ([0, 1, 2, 7, 3, 0, 9, 8, 1], [0.0, -0.0, 1.5, 2.5, 4.0, 0.0, 7.5]):
        for n in numbers:
            same(jitted(x, n), function(x, n).numpy())
    assert jitted._traced <= 2 * most_traces  # each may be checked by another


def test_integers_index_and_slice_as_in_python(sweep):
    array = np.arange(6)
    jitted = gw.jit(lambda x, a, b: (x[a:b], x[b:a:-2], x[a % 6], gw.roll(x, a)))
    for a in np.arange(-8, 9):
        for b in (-7, -2, 0, 3, 9):
            same(jitted(array, a, b), (array[a:b], array[b:a:-2], array[a % 6], np.roll(array, a)))
    assert jitted._traced < 50


def test_numbers_are_watched_wherever_they_come_from(device, monkeypatch):
    class Settings:
        shared = 0

        def __init__(self):
            self.table, self.losses, self.pair = {"k": [0]}, [], (0,)

        @property
        def total(self):
            return self.shared + self.table["k"][0]

    @dataclasses.dataclass(slots=True)
    class Slotted:
        value: float = 0.0

    settings, slotted, closed = Settings(), Slotted(), 0
    jitted = gw.jit(lambda x, given: scaled(x) + settings.total + given.value + closed)
    for k in range(8):
        monkeypatch.setitem(globals(), "SCALE", k / 2)
        Settings.shared, settings.table["k"][0], slotted.value, closed = k, 10 * k, 100.0 * k, 1000 * k
        settings.losses.append(k)
        assert float(jitted(gw.ones(()), slotted)) == 1111.5 * k
    assert jitted._traced == 3
    assert (type(SCALE), type(closed), type(slotted.value)) == (float, int, float)


def test_structure_is_watched(sweep):
    held = types.SimpleNamespace(flag=True, steps=[gw.sin], pair=(1, 2), array=np.zeros(2, np.float32))

    def f(x):
        for step in held.steps:
            x = step(x)
        return (x if held.flag else -x) * held.pair[1] + held.array

    jitted, x = gw.jit(f), gw.ones(2)
    for change in [
        lambda: None,
        lambda: setattr(held, "flag", False),
        lambda: held.steps.append(gw.exp),
        lambda: setattr(held, "pair", (1, 3)),
        lambda: held.array.fill(4),
    ]:
        change()
        same(jitted(x), f(x).numpy())


def test_captured_tensors_are_weights_until_they_change(device):
    rng = np.random.default_rng(2)
    array, x = sample(rng, (16, 16)), sample(rng, (4, 16))
    model = types.SimpleNamespace(w=gw.asarray(array))
    jitted = gw.jit(lambda x: x @ model.w)
    same(jitted(x), x @ array)
    assert model.w.held in jitted._jit_cache.weights
    for k in range(4):
        if k % 2:
            model.w = gw.asarray(array := array + 1)
        else:
            model.w[0] = array[0] = k
        same(jitted(x), x @ array)
    assert jitted._traced == 3


def test_state_in_tensors_and_in_attributes(device):
    class Average:
        def __init__(self):
            self.count, self.total, self.last, self.peak = 0, gw.zeros(2), gw.zeros(2), None

        @gw.jit
        def add(self, x):
            self.count += 1
            self.total += x
            self.peak = x if self.peak is None else gw.maximum(self.peak, x)
            previous, self.last = self.last, x * 1
            return self.total / self.count, previous

    for average in (Average(), Average()):
        for k in range(1, 7):
            mean, previous = average.add(gw.full(2, float(k)))
            assert (mean.tolist(), previous.tolist()) == ([(k + 1) / 2] * 2, [k - 1] * 2)
            assert (average.count, average.peak.tolist()) == (k, [k, k])
    assert Average.add._traced <= 5


def test_state_in_containers_that_are_replaced(sweep):
    state = {"pair": (gw.asarray(0), gw.asarray(1)), "count": 0}

    @gw.jit
    def advance():
        nonlocal state
        a, b = state["pair"]
        state = {"pair": (b, a + b), "count": state["count"] + 1}

    for _ in range(10):
        earlier = state
        advance()
    assert (int(state["pair"][0]), state["count"], int(earlier["pair"][0]), earlier["count"]) == (
        55,
        10,
        34,
        9,
    )
    assert advance._traced == 3


def test_a_counter_counts_calls_whether_or_not_it_is_used(sweep):
    runs = used = 0

    @gw.jit
    def f(x):
        nonlocal runs, used
        runs, used = runs + 1, used + 1
        return x * used

    assert [int(f(gw.asarray(2))) for _ in range(6)] == [2, 4, 6, 8, 10, 12]
    assert (runs, used, f._traced) == (6, 6, 3)


def test_one_tensor_in_two_places(sweep):
    @gw.jit
    def f(a, b):
        a += 1
        return b * 1

    for shared in (False, True, False):
        a = gw.zeros(())
        assert float(f(a, a if shared else gw.zeros(()))) == shared
        assert float(a) == 1


def test_results_belong_to_the_caller(device):
    jitted, array = gw.jit(lambda x: (x, x + 1, x + 1)), np.zeros(3)
    same_one, first, second = jitted(array)
    array[:] = 7
    first[0] = 5
    jitted(array)
    assert [x.tolist() for x in gw.realize(same_one, first, second)] == [[0, 0, 0], [5, 1, 1], [1, 1, 1]]


def test_jit_within_jit_and_options(capsys):
    inner = gw.jit(lambda x: x * 2)
    outer = gw.jit(lambda x: inner(x) + inner(np.ones(2, np.float32)), verbose=1)
    assert outer(gw.asarray([1.0, 2.0])).tolist() == [4, 6]
    assert capsys.readouterr().err.count("GFLOP/s") == 1
    with pytest.raises(gw.Error, match="no option 'thread'"):
        gw.jit(thread=1)
    with pytest.raises(gw.Error, match="no rule, fusion or algorithm 'nothing'"):
        gw.jit(gw.sin, disable=["nothing"])(gw.ones(2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, _: x if x[0] > 0 else -x, "not known yet"),
        (lambda x, _: np.asarray(x), "not known yet"),
        (lambda x, _: x[x > 0], "not known yet"),
        (lambda x, items: items.append(x), "changed such a copy"),
        (lambda x, items: items[0].__iadd__(1), "assigns to a NumPy array"),
        (lambda x, _: types.SimpleNamespace(x=x), "returned a SimpleNamespace"),
    ],
)
def test_what_cannot_be_traced_is_a_clear_error(function, message):
    with pytest.raises(TraceError, match=message):
        gw.jit(function)(gw.ones(2), [np.ones(2)])


def test_a_tensor_that_leaks_is_right_or_an_error(sweep):
    kept, error = [], KeyError()

    @gw.jit
    def f(x):
        kept.append(x + 1)
        error.args = (x + 2,)

    for k in range(3):
        f(gw.asarray(k))
    assert list(map(int, kept)) == [1, 2, 3]
    with pytest.raises(TraceError, match="not returned"):
        error.args[0] + 1


def test_endless_retracing_is_reported(sweep):
    jitted = gw.jit(lambda x, n: x * float(n))
    with pytest.warns(gw.GlassworkWarning, match="traced 50 times"):
        assert [float(jitted(gw.ones(()), n)) for n in range(60)] == list(range(60))


def test_threads_share_a_function():
    jitted = gw.jit(lambda x, k: gw.sum(x) * k)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: int(jitted(np.ones(n), n)), range(200))) == [n * n for n in range(200)]


@pytest.mark.parametrize("steps", [5000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_long_loop_keeps_its_memory_flat(steps):
    total = gw.zeros(64, dtype=gw.float64)
    step = gw.jit(lambda x, k: total.__iadd__(x * k) * 0 + x)
    x = gw.ones(64)
    for k in range(steps):
        if k == 100:
            tracemalloc.start()
        x = step(x, k)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert float(total[0]) == steps * (steps - 1) / 2
    assert grown < 100_000
