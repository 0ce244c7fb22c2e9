"""A jitted function that depends on more than it is given does what the plain function does."""

import builtins
import collections
import copy
import cProfile
import ctypes
import dataclasses
import datetime
import decimal
import enum
import gc
import hashlib
import importlib
import itertools
import json
import logging
import mmap
import multiprocessing
import os
import queue
import random
import re
import sys
import tempfile
import threading
import time
import types
import zlib
from functools import partial
from unittest import mock

import einops.array_api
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
        state = gw.module_scope(0)  # Glasswork's own objects are not watched.
        return lambda x, k: setattr(state, "_name", state._name + 1) or use(x, k, state._name)

    plain, jitted = make(), gw.jit(make())
    for k in range(8):
        assert float(jitted(gw.zeros(()), k / 2)) == float(plain(gw.zeros(()), k / 2))


def test_the_warning_names_the_cause():
    jitted = gw.jit(lambda x: x + (time.time() < 0))
    with pytest.warns(gw.GlassworkWarning, match="because it calls time"):
        results(jitted, 50)


@dataclasses.dataclass
class Model:
    tokenizer: object
    size: int = 1


def two_gradients(x):
    return sum(gw.grad(lambda y, k=k: y * y * k)(x) for k in (2.0, 3.0))


@pytest.mark.parametrize(
    "function",
    [
        two_gradients,
        lambda x: x + np.random.default_rng(0).random(),
        lambda x: x + gw.random.normal() * 0,
        lambda x: x + np.linspace(0, 1, 3).mean() + len(re.sub("a", "b", json.dumps(copy.deepcopy([1])))),
        lambda x: x + len(repr(dataclasses.replace(Model(None), size=2))),
        partial(lambda model, x: x + getattr(model, "size", 0), Model(hashlib.sha256())),
        lambda x: x + len(str(np.ones(2))) + np.datetime64("1970-01-02").astype(int),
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


def test_a_console_that_reads_a_clock_is_no_part_of_the_function(monkeypatch):
    monkeypatch.setattr(sys, "stdout", types.SimpleNamespace(write=lambda _: time.time(), flush=int))
    jitted = gw.jit(lambda x: print("traced") or x)
    assert (results(jitted, 6), jitted._traced) == ([0] * 6, 2)


kind_of = type


def is_exactly(x, kind):
    return type(x) is kind


@pytest.mark.parametrize(
    "is_number",
    [
        lambda n: type(n) is int,
        lambda n: type(n) in (float, int, str),
        lambda n: type(n / 2) is float,
        lambda n: {int: 1}.get(type(n), 0),
        lambda n: type(n).__name__ == "int",
        lambda n: is_exactly(n, int),
        lambda n: list(map(type, [n])) == [type(0)],  # noqa: UP003
        lambda n: type(n)(1.5),
    ],
)
def test_a_varying_number_has_the_type_of_the_number(is_number):
    f = gw.jit(lambda x, n: x + is_number(n) + is_number(x.shape[0]))
    assert [f(gw.zeros(n), n).tolist() for n in range(2, 9)] == [[2] * n for n in range(2, 9)]
    assert f._traced == 3
    assert "type" not in globals()


@pytest.mark.parametrize(
    "is_number",
    [
        lambda n: kind_of(n) is int,
        lambda n: builtins.type(n) is int,
        lambda n, alias=type: alias(n) is int,
        (lambda aliases: lambda n: aliases[0](n) is int)((type,)),
        (lambda alias: lambda n: alias(n) is int)(partial(type)),
    ],
)
def test_numbers_are_constants_where_the_real_type_can_be_reached(is_number):
    f = gw.jit(lambda x, n: x + is_number(n) + is_number(x.shape[0]))
    sizes = (2, 2, 2, 2, 3, 4, 5)
    assert [f(gw.zeros(n), n).tolist() for n in sizes] == [[2] * n for n in sizes]


def test_a_trace_that_fails_leaves_the_interpreter_as_it_was():
    f = gw.jit(lambda x, n: x + 1 // (type(n)(n) - 2))
    f(gw.zeros(()), 1)
    with pytest.raises(ZeroDivisionError):
        f(gw.zeros(()), 2)
    assert ("type" in globals(), gc.isenabled(), sys.getprofile()) == (0, 1, None)


def test_a_librarys_cache_of_shapes_does_not_make_traces_differ():
    f = gw.jit(lambda x: einops.array_api.rearrange(x, "a (b c) -> b a c", c=3))
    for n in (2, 13, 13, 13, 13, 13):
        assert f(gw.ones((n, 6))).shape == (2, n, 3)
    assert f._traced <= 4


def test_a_clock_that_a_class_reads_is_read_on_every_call():
    f = gw.jit(lambda x: x + (np.datetime64("now") > np.datetime64(0, "s")))
    assert (results(f, 6), f._traced) == ([1] * 6, 6)


def test_other_uses_of_type_are_as_ever_in_a_trace():
    def facts():
        class Meta(type):
            def __new__(cls, *args):
                return type.__new__(cls, *args)

        made, plain = Meta("Made", (), {}), type("Plain", (), {"size": 1})
        yield from (type(int) is type, type(made) is Meta, type(made()) is made, plain().size == 1)
        yield from (isinstance(int, type), isinstance(made, type | None), not isinstance(1, type))
        yield from (issubclass(Meta, type), not isinstance(int, Meta), type[int].__args__ == (int,))

    assert results(gw.jit(lambda x: x + sum(facts())), 3) == [10] * 3


def test_a_table_keyed_by_id_tells_arguments_apart():
    tensors = [gw.zeros(()), gw.zeros(())]
    table = {id(x): k for k, x in enumerate(tensors)}
    f = gw.jit(lambda x: x + table[id(x)])
    assert [int(f(tensors[k])) for k in (0, 0, 0, 0, 1)] == [0, 0, 0, 0, 1]


def test_a_type_in_a_message_leaves_numbers_variable(capsys):
    @gw.jit
    def f(x, n):
        print("traced")
        if not isinstance(n, int | float):
            raise TypeError(f"{type(n)} is no number")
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


def replaced_constructor(_):
    kind = type("Kind", (Settings,), {"__init__": lambda self: None})
    return lambda: kind().value, lambda: setattr(kind, "__init__", lambda self: setattr(self, "value", 2))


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


def method_in_c(_):
    state = hashlib.sha256()
    first = state.digest()
    return lambda: 1 + (state.digest() != first), lambda: state.update(b"x")


def attribute_in_c(_):
    stream = zlib.decompressobj()
    return lambda: 1 + stream.eof, lambda: stream.decompress(zlib.compress(b""))


def foreign_function(_):
    getenv = ctypes.CDLL(None).getenv
    return lambda: 1 + bool(getenv(b"IMPURE_SETTING")), lambda: os.environ.update(IMPURE_SETTING="1")


def context_in_c(_):
    return lambda: 1 + (decimal.getcontext().Emax == 99), lambda: setattr(decimal.getcontext(), "Emax", 99)


def context_of_an_operator(_):
    return lambda: 1 + (decimal.Decimal(1) / 8 != 0.125), lambda: setattr(decimal.getcontext(), "prec", 1)


def arguments_of_an_error(_):
    error = KeyError(1)
    return lambda: error.args[0], lambda: setattr(error, "args", (2,))


def level_of_a_logger(_):
    logger = logging.Logger("impure", logging.ERROR)
    return lambda: 1 + (logger.level == logging.INFO), lambda: logger.setLevel(logging.INFO)


def state_of_a_generator(_):
    generator = np.random.default_rng(0)
    first = copy.deepcopy(generator).random()
    return lambda: 1 + (copy.deepcopy(generator).random() != first), generator.random


def state_of_numpys_generator(_):
    np.random.seed(1)
    return lambda: int(np.random.get_state()[1][0]), lambda: np.random.seed(2)


@pytest.mark.parametrize(
    "make",
    [
        *(shared_value, mapped_memory, event_between_processes, held_lock, key_of_a_dict, checkpoint),
        *(member_of_a_frozenset, attribute_of_a_metaclass, another_class, closure_of_a_constructor),
        *(replaced_constructor, context_of_an_operator),
        *(attribute_in_a_pattern, method_in_c, attribute_in_c, foreign_function, context_in_c),
        *(arguments_of_an_error, level_of_a_logger, state_of_a_generator, state_of_numpys_generator),
    ],
)
def test_state_that_first_changes_after_the_check_is_seen(make, tmp_path):
    with decimal.localcontext(), mock.patch.dict(os.environ):
        read, change = make(tmp_path)
        f = gw.jit(lambda x: x + read())
        assert results(f, 6) == [1] * 6
        change()
        assert results(f, 1) == [2]


@pytest.mark.parametrize(
    ("read", "holder", "name", "values"),
    [
        (lambda: len(sys.argv), sys, "argv", (["a"], ["a", "b"])),
        (lambda: np.euler_gamma, np, "euler_gamma", (1.0, 2.0)),
        (lambda: IMPURE_SETTING, builtins, "IMPURE_SETTING", (1, 2)),  # noqa: F821
        (lambda: len(tempfile.gettempdir()), tempfile, "tempdir", ("a", "ab")),
        (lambda: len(json.JSONEncoder.item_separator), json.JSONEncoder, "item_separator", (",", ", ")),
        (lambda: sys.modules["json"].setting, json, "setting", (1, 2)),
        (lambda: importlib.import_module("json").setting, json, "setting", (1, 2)),
        (lambda: __import__("json").setting, json, "setting", (1, 2)),
    ],
)
def test_state_in_pythons_and_numpys_modules_is_seen(read, holder, name, values, monkeypatch):
    f = gw.jit(lambda x: x + read())
    for want, value in enumerate(values, 1):
        monkeypatch.setattr(holder, name, value, raising=False)
        assert results(f, 6) == [want] * 6


@pytest.mark.parametrize(
    ("read", "setting"),
    [
        (lambda: np.geterr()["under"] == "raise", partial(np.errstate, under="raise")),
        (lambda: np.get_printoptions()["precision"] == 3, partial(np.printoptions, precision=3)),
    ],
)
def test_numpys_settings_are_seen(read, setting):
    f = gw.jit(lambda x: x + read())
    assert results(f, 6) == [0] * 6
    with setting():
        assert results(f, 1) == [1]


HOLDERS = {
    "enum": lambda: enum.Enum("Mode", "A B").B,
    "integer enum": lambda: enum.IntEnum("Mode", "A B").B,
    "float": lambda: type("Rate", (float,), {})(1),
    "str": lambda: type("Name", (str,), {})("a"),
    "dict": lambda: type("Table", (dict,), {})(),
    "class of a named tuple": lambda: collections.namedtuple("Pair", "a b"),
    "key": Settings,
    "member": Settings,
}
WRAPPERS = {
    "class of a named tuple": (lambda kind: kind(1, 2), lambda x: x),
    "key": (lambda x: {x: None}, min),
    "member": (lambda x: frozenset([x]), min),
}


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("kind", HOLDERS)
def test_attributes_of_what_looks_like_a_plain_value_are_watched(kind, is_argument):
    wrap, unwrap = WRAPPERS.get(kind, (lambda x: x, lambda x: x))
    given = wrap(holder := HOLDERS[kind]())
    f = gw.jit((lambda x, y: x + unwrap(y).size) if is_argument else lambda x, _: x + unwrap(given).size)
    for holder.size in range(9):
        assert [int(f(gw.zeros(()), given if is_argument else None)) for _ in range(3)] == [holder.size] * 3
    assert f._traced <= 6


def test_a_librarys_globals_do_not_make_a_function_forget_what_varies(plans):
    f = gw.jit(lambda x: x + len(os.path.basename("a/b")))
    assert [f(np.zeros(n)).tolist() for n in range(2, 9)] == [[1] * n for n in range(2, 9)]
    assert len(plans) == 2


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        results(gw.jit(gw.sin), 2)
        counter_in_a_dict()
    assert any(entry.code is counter_in_a_dict.__code__ for entry in profile.getstats())
