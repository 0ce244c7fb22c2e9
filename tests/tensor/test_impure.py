"""A jitted function that depends on more than it is given does what the plain function does."""

import cProfile
import datetime
import gc
import hashlib
import itertools
import json
import logging
import mmap
import multiprocessing
import os
import queue
import random
import sys
import threading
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
    printing = gw.jit(lambda x, n: print(end="") or x + len(json.dumps(n)))
    assert [int(printing(gw.zeros(()), n)) for n in (1, 10, 100)] == [1, 2, 3]
    items = iter(range(9))
    consuming = gw.jit(lambda x, n: x + next(items) + len(json.dumps(n)))
    consuming(gw.zeros(()), 1)
    with pytest.raises(TypeError) as caught:
        consuming(gw.zeros(()), 10)
    assert "int() or float()" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "is_number",
    [lambda n: type(n) is int, lambda n: type(n) in (float, int, str), lambda n: type(n / 2) is float],
)
def test_code_that_tests_a_numbers_exact_type_gets_the_number(is_number):
    f = gw.jit(lambda x, n: x + is_number(n) + is_number(x.shape[0]))
    assert [f(gw.zeros(n), n).tolist() for n in (2, 3, 4)] == [[2] * n for n in (2, 3, 4)]


def test_a_type_in_a_message_leaves_numbers_variable(capsys):
    @gw.jit
    def f(x, n):
        print("traced")
        assert isinstance(n, int | float), f"{type(n)} is no number"
        return x + n

    assert [int(f(gw.zeros(()), n)) for n in range(8)] == list(range(8))
    assert capsys.readouterr().out.count("traced") == 3


def test_the_finalisers_of_garbage_are_no_part_of_the_function():
    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.time()

    jitted = gw.jit(lambda x: x + len([[] for _ in range(10_000)]) * 0)
    for _ in range(6):
        gc.collect(0)
        Garbage()
        assert float(jitted(gw.zeros(()))) == 0
    assert (jitted._traced, gc.isenabled()) == (2, True)


class Settings:
    __match_args__ = ("value",)
    value = 1


def shared_value(_):
    shared = multiprocessing.RawValue("d", 1)
    return lambda: shared.value, lambda: setattr(shared, "value", 2)


def mapped_memory(_):
    memory = mmap.mmap(-1, 8)
    memory[0] = 1
    return lambda: memory[0], lambda: memory.write(b"\2")


def event_between_processes(_):
    event = multiprocessing.Event()
    return lambda: 1 + event.is_set(), event.set


def held_lock(_):
    lock = threading.Lock()
    return lambda: 1 + lock.locked(), lock.acquire


def key_of_a_dict(_):
    table = {Settings(): None}
    return lambda: sum(x.value for x in table), lambda: setattr(*table, "value", 2)


def member_of_a_frozenset(_):
    members = frozenset([Settings()])
    return lambda: sum(x.value for x in members), lambda: setattr(*members, "value", 2)


def attribute_of_a_metaclass(_):
    kind = type("Meta", (type,), {"value": 1})("Kind", (), {})
    return lambda: kind.value, lambda: setattr(type(kind), "value", 2)


def another_class(_):
    settings = Settings()
    return lambda: settings.value, lambda: setattr(settings, "__class__", type("Other", (), {"value": 2}))


def closure_of_a_constructor(_):
    values = [1]

    class Made:
        def __init__(self):
            self.value = values[-1]

    return lambda: Made().value, lambda: values.append(2)


def attribute_in_a_pattern(_):
    settings = Settings()

    def read():
        match settings:
            case Settings(found):
                return found

    return read, lambda: setattr(settings, "value", 2)


def checkpoint(folder):
    gw.save_safetensors(path := folder / "w.safetensors", {"w": gw.asarray(1.0)})
    return lambda: gw.load_safetensors(path)["w"], lambda: gw.save_safetensors(path, {"w": gw.asarray(2.0)})


@pytest.mark.parametrize(
    "make",
    [
        *(shared_value, mapped_memory, event_between_processes, held_lock, key_of_a_dict, checkpoint),
        *(member_of_a_frozenset, attribute_of_a_metaclass, another_class, closure_of_a_constructor),
        attribute_in_a_pattern,
    ],
)
def test_state_that_first_changes_after_the_check_is_seen(make, tmp_path):
    read, change = make(tmp_path)
    f = gw.jit(lambda x: x + read())
    assert [float(f(gw.zeros(()))) for _ in range(6)] == [1] * 6
    change()
    assert float(f(gw.zeros(()))) == 2


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        results(gw.jit(gw.sin), 2)
        counter_in_a_dict()
    assert any(entry.code is counter_in_a_dict.__code__ for entry in profile.getstats())
