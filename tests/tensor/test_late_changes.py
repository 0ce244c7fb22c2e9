"""State that first changes long after a trace was checked gives what the plain function gives."""

import abc
import builtins
import collections
import contextvars
import copy
import copyreg
import dataclasses
import datetime
import fractions
import inspect
import io
import json
import logging
import operator
import os
import pathlib
import sys
import time
import types
import warnings
from functools import partial

import numpy as np
import pytest

import glasswork as gw

pytestmark = [pytest.mark.usefixtures("sweep"), pytest.mark.filterwarnings("ignore")]

CASES = []


def case(make):
    """Each case gets a `monkeypatch`, and returns a way to read a number and a way to change it."""
    CASES.append(make)
    return make


class Box:
    size = 1


def resized(box):
    return partial(setattr, box, "size", 2)


def library(source):
    module = types.ModuleType("late_library")
    module.__file__ = "/lib/site-packages/late_library.py"
    exec(source, vars(module))
    return module


def raises(function, kind):
    try:
        function()
    except kind:
        return 1
    return 0


@case
def function_that_c_calls(_):
    pathlib.Path("file").write_text("a")
    return lambda: next(map(os.stat, ["file"])).st_size, partial(pathlib.Path("file").write_text, "ab")


@case
def class_that_reads_a_file(_):
    pathlib.Path("file").write_text("a")
    return lambda: len(list(io.FileIO("file"))), partial(pathlib.Path("file").write_text, "a\nb")


@case
def time_zone(patch):
    patch.setenv("TZ", "UTC")
    time.tzset()
    return (
        lambda: datetime.datetime.fromtimestamp(0).hour,
        lambda: patch.setenv("TZ", "JST-9") or time.tzset(),
    )


@case
def level_of_a_logger_by_name(patch):
    logger = logging.getLogger("late.level")
    return lambda: logging.getLogger("late.level").level, partial(patch.setattr, logger, "level", 10)


@case
def handlers_of_a_logger(_):
    logger = logging.Logger("late")
    return lambda: len(logger.handlers), partial(logger.addHandler, logging.NullHandler())


@case
def answer_of_a_logger(_):
    logger = logging.Logger("late")
    return lambda: logger.hasHandlers(), partial(logger.addHandler, logging.NullHandler())


@case
def filters_of_warnings(_):
    warn = partial(warnings.warn, "late", stacklevel=1)
    return lambda: raises(warn, UserWarning), partial(warnings.simplefilter, "error")


@case
def errors_of_numpy(_):
    return lambda: raises(lambda: np.log(0.0), FloatingPointError), partial(np.seterr, divide="raise")


@case
def patched_function(patch):
    return lambda: gw.sin(0.0), partial(patch.setattr, gw, "sin", gw.cos)


@case
def state_of_a_patch(patch):
    box = Box()
    patch.setattr(gw, "sin", lambda _: box.size)
    return lambda: gw.sin(0.0), resized(box)


@case
def patched_operator(patch):
    return lambda: gw.ones(()) * 3, partial(patch.setattr, gw.Tensor, "__mul__", gw.Tensor.__add__)


@case
def patched_operator_of_python(patch):
    kind = fractions.Fraction
    return lambda: float(kind(1, 2) + 1), partial(patch.setattr, kind, "__add__", kind.__mul__)


@case
def patch_inside_numpy(patch):
    change = partial(patch.setattr, np.lib._polynomial_impl, "atleast_1d", lambda _: np.ones(1))
    return lambda: np.polyadd([1], [2])[0], change  # The compiler itself must not meet the patch.


@case
def patch_inside_json(patch):
    change = partial(patch.setitem, vars(json._default_encoder), "item_separator", ",")
    return lambda: len(json.dumps([1, 2])), change


@case
def module_that_appears(patch):
    size = library("import sys\ndef size(name): return getattr(sys.modules.get(name), 'size', 0)").size
    return lambda: size("late_plugin"), partial(patch.setitem, sys.modules, "late_plugin", Box)


@case
def module_that_changes(patch):
    size = library("import sys\ndef size(name): return sys.modules[name].size").size
    patch.setitem(sys.modules, "late_plugin", plugin := library("size = 1"))
    return lambda: size("late_plugin"), resized(plugin)


@case
def attribute_of_sys_in_a_library(patch):
    count = library("import sys\ndef count(): return len(sys.argv)").count
    return count, partial(patch.setattr, sys, "argv", [*sys.argv, "more"])


@case
def cached_settings_of_a_library(_):
    settings = library("import functools\n@functools.cache\ndef settings(): return {'size': 1}").settings
    return lambda: settings()["size"], lambda: settings().update(size=2)


@case
def hash_of_an_object(_):
    boxes, other = [Box()], Box()
    wanted = hash(other)
    return lambda: hash(boxes[0]) == wanted, partial(operator.setitem, boxes, 0, other)


@case
def address_as_a_key(_):
    boxes, other = [Box()], Box()
    table = {str(other): 1}
    return lambda: table.get(f"{boxes[0]}", 0), partial(operator.setitem, boxes, 0, other)


@case
def reflection_in_a_library(_):
    total, box = library("def total(x): return sum(vars(x).values())").total, Box()
    box.size = 1
    return lambda: total(box), resized(box)


@case
def members_by_inspection(_):
    box = type("Plain", (), {})()
    box.size = 1
    return lambda: inspect.getmembers(box)[-1][1], resized(box)


@case
def getattr_of_a_module(_):
    module, sizes = types.ModuleType("settings"), {"size": 1}
    module.__getattr__ = sizes.get
    return lambda: module.size, partial(sizes.update, size=2)


@case
def special_attribute_of_a_class(_):
    kind = type("Kind", (), {"__version__": 1})
    return lambda: kind.__version__, partial(setattr, kind, "__version__", 2)


@case
def name_of_a_class(_):
    kind = type("Kind", (), {})
    return lambda: len(kind.__name__), partial(setattr, kind, "__name__", "Longer")


@case
def bases_of_a_class(_):
    kind = type("Kind", (Box,), {})
    return lambda: kind.size, partial(setattr, kind, "__bases__", (type("Other", (), {"size": 2}),))


@case
def registered_subclass(_):
    kind = abc.ABCMeta("Kind", (), {"__module__": __name__})
    return lambda: isinstance(1, kind), partial(kind.register, int)


@case
def closure_of_a_class_method(_):
    box = Box()
    kind = type("Kind", (), {"__class_getitem__": classmethod(lambda *_: box.size)})
    return lambda: kind[0], resized(box)


@case
def default_of_a_constructor(_):
    box = Box()
    kind = type("Kind", (), {"__init__": lambda self, given=box: setattr(self, "kept", given.size)})
    return lambda: kind().kept, resized(box)


@case
def default_of_a_context_variable(_):
    variable = contextvars.ContextVar("late", default=(box := Box()))
    return lambda: variable.get().size, resized(box)


@case
def factory_of_a_dict(_):
    table = collections.defaultdict(int)
    return lambda: copy.copy(table)[0], partial(setattr, table, "default_factory", lambda: 2)


@case
def function_inside_a_ufunc(_):
    box = Box()
    ufunc = np.frompyfunc(lambda _: box.size, 1, 1)
    return lambda: ufunc(0), resized(box)


@case
def shape_of_a_large_array(_):
    array = np.ones(1 << 12)
    return lambda: array.ndim, partial(array.resize, (2, 1 << 11), refcheck=False)


@case
def type_of_a_key(_):
    table = {1: None}
    return lambda: isinstance(min(table), int), lambda: table.clear() or table.update({1.0: None})


@case
def flags_of_an_array(_):
    array = np.ones(2)
    return lambda: array.flags.writeable, partial(array.setflags, write=False)


@case
def layout_of_an_array(_):
    arrays = [np.ones((2, 3))]
    return lambda: arrays[0].strides[0], partial(operator.setitem, arrays, 0, np.ones((2, 3), order="F"))


@case
def record_of_an_array(_):
    array = np.ones(2, [("size", "f4")])
    record = array[0]
    return lambda: float(record["size"]), partial(array.fill, 2)


@case
def record_that_holds_an_object(_):
    record = np.array([(box := Box(),)], [("box", object)])[0]
    return lambda: record["box"].size, resized(box)


@case
def encoding_of_the_console(patch):
    patch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii"))
    return lambda: len(sys.stdout.encoding), partial(console.reconfigure, encoding="latin-1")


@case
def console_that_becomes_a_terminal(patch):
    patch.setattr(sys, "stdout", console := io.StringIO())
    return lambda: sys.stdout.isatty(), partial(setattr, console, "isatty", lambda: True)


@case
def contents_of_the_console(patch):
    patch.setattr(sys, "stdout", console := io.StringIO())
    return lambda: sys.stdout.tell(), partial(console.write, "a")


@case
def table_of_reducers(patch):
    box = type("Kind", (Box,), {})()
    change = partial(patch.setitem, copyreg.dispatch_table, type(box), lambda _: (list, ()))
    return lambda: isinstance(copy.copy(box), list), change


@case
def address_cut_out_of_a_text(_):
    boxes, other = [Box()], Box()
    wanted = str(other).split()[-1]
    return lambda: str(boxes[0]).split()[-1] == wanted, partial(operator.setitem, boxes, 0, other)


@pytest.mark.parametrize("make", CASES)
def test_a_late_change_is_seen(make, tmp_path, request):
    request.addfinalizer(time.tzset)
    with pytest.MonkeyPatch.context() as patch, np.errstate():
        patch.chdir(tmp_path)
        read, change = make(patch)
        jitted = gw.jit(plain := lambda x: x + read())
        before = [float(jitted(gw.zeros(()))) for _ in range(8)]
        assert before == [float(plain(gw.zeros(())))] * 8
        change()
        assert float(jitted(gw.zeros(()))) == float(plain(gw.zeros(()))) != before[0]


@pytest.mark.parametrize(
    ("read", "argument"),
    [
        (lambda _: np.array("now", "M8[s]").size, None),
        (lambda when: np.datetime64(when).size, "today"),
        (lambda _: len(list(map(datetime.datetime.now, [None]))), None),
        (lambda _: bool(inspect.currentframe().f_back), None),
        (lambda _: len(sys.exc_info()), None),
    ],
)
def test_what_cannot_be_watched_is_read_on_every_call(read, argument):
    jitted = gw.jit(lambda x, argument: x + read(argument))
    for _ in range(6):
        jitted(gw.zeros(()), argument)
    assert jitted._traced == 6


def test_an_assignment_by_a_computed_name_is_repeated():
    box = Box()
    jitted = gw.jit(lambda x: setattr(box, "KEPT".lower(), 7) or x)
    for box.kept in [7] * 5 + [1, 2, 3]:
        jitted(gw.zeros(()))
        assert box.kept == 7


@pytest.mark.parametrize("wrap", [lambda n: [n], lambda n: [gw.asarray(n)]])
def test_a_context_variable_is_set_by_every_call(wrap):
    variable = contextvars.ContextVar("late")
    variable.set(wrap(0))
    jitted = gw.jit(lambda: bool(variable.set([variable.get()[0] + 1])))
    for count in range(1, 8):
        jitted()
        assert int(variable.get()[0]) == count


def test_a_logger_is_configured_by_every_call():
    logger = logging.Logger("late")
    jitted = gw.jit(lambda: logger.addHandler(logging.NullHandler()))
    for count in range(1, 8):
        jitted()
        assert len(logger.handlers) == count


def test_an_address_in_a_result_is_that_of_the_argument():
    jitted, first, second = gw.jit(lambda box: f"{box}"), Box(), Box()
    assert [jitted(x) for x in [first] * 5 + [second]] == [str(first)] * 5 + [str(second)]


def test_a_library_that_holds_the_real_type_is_right_from_its_first_call():
    is_int = library("def is_int(n): return _check(n)\ndef _check(n, of=type): return of(n) is int").is_int
    jitted = gw.jit(lambda x, n: x + is_int(n))
    assert [int(jitted(gw.zeros(()), n)) for n in range(5)] == [1] * 5


def test_a_record_is_read_anew_as_an_argument():
    jitted, array = gw.jit(lambda x, record: x + float(record["size"])), np.ones(1, [("size", "f4")])
    record = array[0]
    for size in [1] * 4 + [2]:
        array["size"] = size
        assert float(jitted(gw.zeros(()), record)) == size


def test_a_repr_that_is_never_called_lets_new_objects_share_a_trace():
    jitted = gw.jit(lambda x, box: x + box.size if x.ndim == 0 else repr(box))
    assert [int(jitted(gw.zeros(()), Box())) for _ in range(6)] == [1] * 6
    assert jitted._traced == 2


def test_an_object_whose_getattr_raises_can_be_reached():
    class Unfinished:
        __slots__ = ()

        def __getattr__(self, name):
            raise RuntimeError(name)

    unfinished = Unfinished()
    assert int(gw.jit(lambda x: x + (unfinished is not None))(gw.zeros(()))) == 1


def test_an_annotation_of_a_class_leaves_numbers_variable():
    config = dataclasses.make_dataclass("Config", [("kind", type[Box]), ("rate", float)])(Box, 0.5)
    fields = dataclasses.fields(config)
    jitted = gw.jit(lambda x, n: x + n * sum(field.type is float for field in fields))
    assert [int(jitted(gw.zeros(()), n)) for n in range(8)] == list(range(8))
    assert jitted._traced == 3


@pytest.mark.parametrize(
    "read",
    [
        lambda n: len(type(n).__name__) + dataclasses.is_dataclass(n) - 2,
        lambda n: len([np.dtype("f4").type]) + dataclasses.is_dataclass(n),
        lambda n: builtins.len([type(n)]),
    ],
)
def test_a_module_that_imports_builtins_leaves_numbers_variable(read):
    jitted = gw.jit(lambda x, n: x + n * read(n))
    assert [int(jitted(gw.zeros(()), n)) for n in range(8)] == list(range(8))
    assert jitted._traced <= 5


def test_an_alias_of_type_is_type_and_is_named_in_the_warning(monkeypatch):
    warned = []
    monkeypatch.setattr("glasswork.tensor.jit.function.warn", warned.append)
    monkeypatch.setattr("glasswork.tensor.jit.function._MANY_TRACES", 4)
    jitted = gw.jit(lambda x, n, alias=type: x + n * (alias is type))
    assert [int(jitted(gw.zeros(()), n)) for n in range(6)] == list(range(6))
    assert len(warned) == 1 and "under another name" in warned[0]


def timed_only_when_debugging(x):
    return print(time.time(), os.getpid()) if x.ndim else x


@pytest.mark.parametrize(
    "function",
    [
        timed_only_when_debugging,
        lambda x: logging.getLogger("late").debug("traced") or x,
        lambda x: warnings.warn("traced", stacklevel=1) or x,
        lambda x: x + np.linspace(0, 1, 3).sum() + len(json.dumps([1])),
    ],
)
def test_what_is_only_within_reach_costs_no_trace(function):
    jitted = gw.jit(function)
    for _ in range(6):
        with np.errstate():
            jitted(gw.zeros(()))
    assert jitted._traced == 2
