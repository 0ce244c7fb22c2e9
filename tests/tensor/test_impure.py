"""A jitted function that depends on more than it is given does what the plain function does."""

import cProfile
import datetime
import hashlib
import itertools
import json
import logging
import os
import queue
import random
import sys
import time
from functools import partial

import numpy as np
import pytest

import glasswork as gw

pytestmark = pytest.mark.usefixtures("sweep")


def results(function, count=12):
    return [float(function(gw.zeros(()))) for _ in range(count)]


def counter_in_a_dict():
    state = {"step": 0}
    return lambda: state.update(step=state["step"] + 1) or state["step"] % 10 == 0


def loop_over(items):
    def take():
        for item in items:
            return item == 9
        return None

    return take


def simple_queue():
    items = queue.SimpleQueue()
    list(map(items.put, range(20)))
    return lambda: items.get() == 9


@pytest.mark.parametrize(
    "make",
    [
        counter_in_a_dict,
        simple_queue,
        lambda: loop_over(itertools.count()),
        lambda: loop_over(k for k in range(20)),
        lambda: loop_over(iter(range(20))),
    ],
)
def test_what_matters_only_at_the_tenth_call(make):
    is_due = make()
    assert results(gw.jit(lambda x: x + 1 if is_due() else x)) == [0] * 9 + [1, 0, 0]


@pytest.mark.parametrize(
    "read",
    [
        lambda: time.time(),
        partial(time.monotonic),
        lambda: datetime.datetime.now().year,
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: np.random.default_rng().random(),
        lambda: os.stat(".").st_mtime,
    ],
)
def test_what_reads_the_world_is_never_trusted_though_its_traces_agree(read):
    jitted = gw.jit(lambda x: x + (read() < 0))
    assert (results(jitted, 6), jitted._traced) == ([0] * 6, 6)


def test_a_file_that_changes_late(tmp_path):
    file, jitted = tmp_path / "scale", gw.jit(lambda x: x + float(file.read_text()))
    for scale in (1, 2):
        file.write_text(str(scale))
        assert results(jitted, 5) == [scale] * 5


@pytest.mark.parametrize(
    "use",
    [
        lambda x, k, n: x + n,
        lambda x, k, n: x + np.float32([n, 0]).sum(keepdims=True)[:1].reshape(()),
        lambda x, k, n: x + (k * 0 + n),
        lambda x, k, n: n,
    ],
    ids=["operand", "array", "arithmetic", "result"],
)
def test_hidden_state_is_found_by_comparing_two_traces(use):
    def make():
        state = hashlib.sha256()
        return lambda x, k: state.update(b"x") or use(x, k, state.digest()[0])

    plain, jitted = make(), gw.jit(make())
    for k in range(8):
        assert float(jitted(gw.zeros(()), k / 2)) == float(plain(gw.zeros(()), k / 2))


def test_the_warning_names_the_cause():
    jitted = gw.jit(lambda x: x + (time.time() < 0))
    with pytest.warns(gw.GlassworkWarning, match="because it calls time"):
        results(jitted, 50)


def two_gradients(x):
    return sum(gw.grad(lambda y, k=k: y * y * k)(x) for k in (2.0, 3.0))


@pytest.mark.parametrize(
    "function",
    [
        two_gradients,
        lambda x: x + np.random.default_rng(0).random(),
        lambda x: x + gw.random.normal() * 0,
        lambda x: gw.custom(lambda y: y + 1)(x),
        lambda x: logging.getLogger(__name__).warning("traced") or x,
        lambda x: print("traced", file=sys.stderr) or x + len(os.path.join("a", "b")),
    ],
)
def test_a_function_that_repeats_itself_is_soon_trusted(function):
    jitted = gw.jit(function)
    assert results(jitted, 6) == results(function, 1) * 6
    assert jitted._traced <= 4


def test_no_call_runs_the_function_twice(capsys):
    state = {"step": 0}

    @gw.jit
    def step(x):
        print("traced")
        state["step"] += 1
        return x + state["step"]

    for count in range(1, 6):
        assert float(step(gw.zeros(()))) == state["step"] == count
        assert capsys.readouterr().out == "traced\n" * (count <= 3)


def test_code_that_refuses_a_stand_in_gets_constants_unless_an_effect_would_repeat():
    quiet = gw.jit(lambda x, n: x + len(json.dumps(n)))
    assert [int(quiet(gw.zeros(()), n)) for n in (1, 10, 100)] == [1, 2, 3]
    noisy = gw.jit(lambda x, n: print(end="") or x + len(json.dumps(n)))
    noisy(gw.zeros(()), 1)
    with pytest.raises(TypeError) as caught:
        noisy(gw.zeros(()), 10)
    assert "int() or float()" in caught.value.__notes__[0]


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        results(gw.jit(gw.sin), 2)
        counter_in_a_dict()
    assert any(entry.code is counter_in_a_dict.__code__ for entry in profile.getstats())
