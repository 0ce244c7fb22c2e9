"""A jitted function sees each change that the plain function would see."""

import array
import collections
import contextvars
import functools
import gc
import operator
import os
import queue
import random
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import glasswork as gw

pytestmark = pytest.mark.usefixtures("device")


class Box:
    pass


def item(container, key=0, shown=lambda x: x):
    """Like each case below: a way to read a number, and a way to change it."""
    view = shown(container)
    return lambda: view[key], partial(operator.setitem, container, key)


def through(wrap, read):
    box = Box()
    wrapped = wrap(box)
    return lambda: read(wrapped), partial(setattr, box, "size")


def attribute(holder):
    return lambda: holder.size, partial(setattr, holder, "size")


def context_variable():
    variable = contextvars.ContextVar("size")
    return variable.get, variable.set


def bound_method():
    table = {}
    return partial(table.get, 0), partial(operator.setitem, table, 0)


def overridden_in_subclass():
    kind = type("Child", (type("Parent", (), {"size": 2.0}),), {})
    return lambda: kind.size, lambda size: size > 2 and setattr(kind, "size", size)


def looked_up_global():
    scope = {"__name__": "script"}
    return eval("lambda: globals()['size'.upper()]", scope), partial(operator.setitem, scope, "SIZE")


def imported_inside():
    def read():
        import captured_settings

        return captured_settings.size

    module = sys.modules["captured_settings"] = types.ModuleType("captured_settings")
    return read, partial(setattr, module, "size")


def custom_gradient():
    read, change = attribute(Box())
    scaled = gw.custom(np.copy, gradient=lambda cotangent, *_: cotangent * read())
    return lambda: gw.grad(scaled)(1.0), change


def shared_memory():
    host = np.ones((8, 32), np.float32)
    tensor = gw.from_dlpack(host)
    return lambda: gw.max(gw.ones((4, 8)) @ tensor) / 8, host.fill


def library(source):
    """A module that seems to be installed."""
    module = sys.modules["captured_library"] = types.ModuleType("captured_library")
    module.__file__ = "/lib/site-packages/captured_library.py"
    exec(source, vars(module))
    return module


def global_of_a_library():
    module = library("def get(): return _inner()\ndef _inner(): return _settings['size']\n_settings = {}")
    return module.get, partial(operator.setitem, module._settings, "size")


def environment():
    return lambda: float(os.getenv("CAPTURED_SIZE")), lambda size: os.environ.update(CAPTURED_SIZE=str(size))


def read_by_a_constructor():
    class Made:
        def __init__(self):
            self.size = SIZE  # noqa: F821

    return lambda: Made().size, partial(operator.setitem, globals(), "SIZE")


def order_of_a_dict():
    table = collections.OrderedDict.fromkeys((2.0, 3.0, 4.0))
    return lambda: list(table)[-1], table.move_to_end


def inside_a_queue():
    items = queue.Queue()
    items.put(0)
    return lambda: items.qsize(), lambda _: items.put(0)


def added_later(holder):
    return lambda: getattr(holder, "size", 2.0), lambda size: size > 2 and setattr(holder, "size", size)


def global_added_later():
    scope = {"__name__": "script"}
    exec("def read():\n    try: return size\n    except NameError: return 2.0", scope)
    return scope["read"], lambda size: size > 2 and scope.update(size=size)


def cached_result():
    settings = functools.cache(dict)
    return lambda: settings()["size"], lambda size: settings().update(size=size)


def replaced_attributes():
    box = Box()
    return lambda: box.size, lambda size: setattr(box, "__dict__", {"size": size})


def slot_behind_a_property():
    base = type("Base", (), {"__slots__": ("size",)})
    box = type("Box", (base,), {"size": property(lambda self: base.size.__get__(self) + 0)})()
    return lambda: box.size, partial(base.size.__set__, box)


def mask_of_an_array():
    masked = np.ma.array([2.0, 3.0, 4.0])
    return lambda: float(masked.min()), lambda size: setattr(masked, "mask", masked.data < size)


CASES = {
    "added to a function": lambda: added_later(lambda: None),
    "added to a module": lambda: added_later(types.ModuleType("settings")),
    "format string": lambda: through(lambda box: box, lambda x: float("{0.size}".format(x))),  # noqa: UP030, UP032
    "deep in a long list": lambda: through(lambda box: [0] * 5000 + [[box]], lambda x: x[-1][0].size),
    "array of objects": lambda: through(lambda box: np.array([box]), lambda x: x[0].size),
    "member of a set": lambda: through(lambda box: {box}, lambda x: max(each.size for each in x)),
    "memory view": lambda: item(memoryview(np.ones(1))),
    "attribute of a library": lambda: attribute(library("")),
    "mapping proxy": lambda: item({}, shown=types.MappingProxyType),
    "chain map": lambda: item({}, shown=collections.ChainMap),
    "user dict": lambda: item(collections.UserDict()),
    "long list": lambda: item([1.0] * 5000),
    "large dict": lambda: item(dict.fromkeys(range(5000))),
    "large array": lambda: item(np.ones(1 << 15)),
    "strided array": lambda: item(np.ones(1 << 15)[::2]),
    "array.array": lambda: item(array.array("d", [1])),
    "weak reference": lambda: through(weakref.ref, lambda reference: reference().size),
    "attrgetter": lambda: through(lambda box: box, operator.attrgetter("size")),
    "thread-local": lambda: attribute(threading.local()),
    "function attribute": lambda: attribute(lambda: None),
}
CASES |= {
    case.__name__: case
    for case in (
        *(context_variable, bound_method, overridden_in_subclass, looked_up_global),
        *(imported_inside, custom_gradient, shared_memory, global_of_a_library, environment),
        *(read_by_a_constructor, order_of_a_dict, inside_a_queue, global_added_later, cached_result),
        *(replaced_attributes, mask_of_an_array, slot_behind_a_property),
    )
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_is_seen_and_no_change_is_no_trace(case):
    read, change = CASES[case]()
    jitted = gw.jit(lambda x: x * read())
    for size in (2.0, 3.0, 4.0):
        change(size)
        assert [jitted(gw.ones(())).item() for _ in range(5)] == [size] * 5
    before = jitted._traced
    assert jitted(gw.ones(())).item() == 4
    assert jitted._traced == before


@pytest.mark.parametrize(
    "source",
    [
        lambda: random.seed(0) or random.random,
        lambda: np.random.seed(0) or (lambda: np.random.rand()),
        lambda: random.Random(0).random,
        lambda: partial(lambda generator: generator.random(), np.random.default_rng(0)),
        lambda: partial(lambda items: next(items), (k / 2 for k in range(9))),
    ],
)
def test_draws_in_python_are_not_frozen(source):
    draw = source()
    want = [draw() for _ in range(4)]
    draw = source()
    jitted = gw.jit(lambda x: x * draw())
    assert [jitted(np.ones(())).item() for _ in range(4)] == want


def test_library_code_that_never_runs_leads_nowhere():
    module = library("def report(): return session.items\nclass session: items = iter(())")
    jitted = gw.jit(lambda x: x if x.ndim == 0 else module.report())
    assert [jitted(gw.ones(())).item() for _ in range(5)] == [1] * 5
    assert jitted._traced == 2


@pytest.mark.filterwarnings("error")
def test_the_lowest_integer_is_a_number_like_any_other():
    assert gw.jit(lambda x, n: x + n)(gw.zeros(()), np.int8(-128)).item() == -128


def test_a_list_grows_with_each_call():
    box = Box()
    box.seen, seen, logs = [], [], {"calls": []}
    by_variable = gw.jit(lambda x: seen.append(None) or x * len(seen))
    by_attribute = gw.jit(lambda x: box.seen.append(None) or x * len(box.seen))
    logging = gw.jit(lambda x: logs["calls"].append(None) or x)
    for count in (1, 2, 3):
        assert [f(gw.ones(())).item() for f in (by_variable, by_attribute, logging)] == [count, count, 1]
    assert len(logs["calls"]) == 3


def test_a_huge_array_is_warned_of_unless_it_is_read_only():
    table = np.ones(1 << 21)
    with pytest.warns(gw.GlassworkWarning, match="each call must check"):
        gw.jit(lambda x: x * table[0])(1.0)
    table.flags.writeable = False
    assert gw.jit(lambda x: x * table[0])(gw.ones(())).item() == 1


@pytest.mark.parametrize("kind", [np.float64, np.int32, np.float16])
def test_a_numpy_scalar_keeps_its_type_when_it_varies(kind):
    jitted = gw.jit(gw.asarray)
    assert [jitted(kind(k)).dtype for k in (1, 2, 3)] == [kind] * 3


def test_assigning_to_a_returned_constant_leaves_the_next_call_alone():
    jitted = gw.jit(lambda: gw.asarray([1.0, 2.0, 3.0]))
    first = jitted()
    first[1] = 9
    assert (first.tolist(), jitted().tolist()) == ([1, 9, 3], [1, 2, 3])


def test_threads_never_draw_the_same_numbers():
    jitted = gw.jit(lambda: gw.random.integers(0, 1 << 62))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: jitted().item(), range(1500)))) == 1500


def test_packed_weights_go_with_their_function():
    weight = gw.realize(gw.ones((64, 64)) + 1)
    jitted = gw.jit(lambda x: x @ weight)
    jitted(gw.ones((4, 64)))
    store = weakref.ref(jitted._jit_cache.weights.store)
    gc.disable()
    try:
        del jitted
        assert store() is None
    finally:
        gc.enable()
