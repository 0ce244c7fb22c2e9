import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest

import glasswork as gw
from glasswork.support.lock import compiling
from tests.support.forks import in_forked_child
from tests.support.tiny_models import WORDS, assert_encodes, encoder, encoder_feeds, onnx_model, python, saved

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

FEEDS = encoder_feeds(3, 5)


@pytest.fixture(scope="module", params=["cpu", "reference"])
def model(request, tmp_path_factory):
    return gw.load(saved(encoder(), tmp_path_factory.mktemp("model") / "encoder.onnx"), device=request.param)


def bits(outputs):
    return {name: array.tobytes() for name, array in outputs.items()}


def test_ports_are_as_the_model_declares_them(model):
    assert model.inputs == (("ids", np.int64, ("batch", "length")), ("mask", np.int64, ("batch", "length")))
    pooled = model.outputs[1]
    assert (pooled.name, pooled.dtype, pooled.shape) == ("pooled", np.float32, ("batch", 24))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "plain": np.copy,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "subclass": lambda a: a.view(np.recarray),
    "buffer": memoryview,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_works_and_is_left_as_it_was(model, form):
    feeds = {name: FORMS[form](array) for name, array in reversed(FEEDS.items())}
    assert_encodes(model.run(feeds), FEEDS)
    assert_encodes(model.run(MappingProxyType(feeds)), FEEDS)
    assert all(np.array_equal(feeds[name], encoder_feeds(3, 5)[name]) for name in feeds)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("scale", [2, 2.0, np.float32(2), np.array(2, np.float32)])
def test_a_scalar_input_takes_a_number(device, scale):
    model = gw.load(onnx_model("g (float[2] x, float s) => (float[2] y) { y = Mul(x, s) }"), device=device)
    assert model.run({"x": [1, 0.5], "s": scale})["y"].tolist() == [2, 1]


def test_results_belong_to_the_caller(model):
    first = model.run(FEEDS)
    model.run({**FEEDS, "mask": 1 - FEEDS["mask"]})["tokens"][:] = 7
    assert_encodes(first, FEEDS)
    assert_encodes(model.run(FEEDS), FEEDS)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (lambda f: [f["ids"]], ValueError, "expected a dict of arrays by input name .* found list"),
        (
            lambda f: {"ids": f["ids"]},
            ValueError,
            r"no value was given for input 'mask' int64 \(batch, length\)",
        ),
        (lambda f: f | {"masks": 1}, ValueError, "no input 'masks'. .*'ids' and 'mask'. Did you mean 'mask'"),
        (lambda f: f | {"ids": f["ids"][0]}, ValueError, r"'ids' has shape \(5,\), .*\nAdd a batch axis"),
        (lambda f: f | {"mask": f["mask"][:2]}, ValueError, r"\(2, 5\), .* input 'ids' has batch = 3"),
        (lambda f: f | {"ids": f["ids"].view("f8")}, TypeError, "'ids' has type float64"),
        (lambda f: f | {"ids": (f["ids"] + 0.5).tolist()}, TypeError, "'ids' has type float64"),
        (lambda f: f | {"ids": None}, TypeError, "'ids' has type NoneType"),
        (lambda f: f | {"ids": [[1], [2, 3]]}, ValueError, "'ids' cannot be made an array"),
        (lambda f: f | {"ids": f["ids"] * 0 + WORDS}, IndexError, f"layer 'embedded.*index {WORDS} "),
        (lambda f: encoder_feeds(1, 41), ValueError, "summed.*41"),
    ],
)
def test_a_bad_call_says_what_is_wrong_and_harms_nothing(model, change, kind, message):
    model.run(FEEDS)
    with pytest.raises(gw.Error, match=rf"encoder\.onnx: .*{message}") as caught:
        model.run(change(FEEDS))
    assert isinstance(caught.value, kind)
    assert_encodes(model.run(FEEDS), FEEDS)


def test_eight_threads_get_the_same_bits_as_a_lone_call():
    model = gw.load(encoder(), threads=2)
    calls = [encoder_feeds(batch, length) for batch in (1, 7, 64) for length in (1, 13, 40)]
    start = threading.Barrier(8)

    def work(number):
        start.wait()  # Nothing has been compiled yet, so they race for that too.
        order = np.random.default_rng(number).permutation(5 * len(calls)) % len(calls)
        return [(k, bits(model.run(calls[k]))) for k in order]

    with ThreadPoolExecutor(8) as pool:
        results = [result for results in pool.map(work, range(8)) for result in results]
    alone = [model.run(feeds) for feeds in calls]
    for outputs, feeds in zip(alone, calls, strict=True):
        assert_encodes(outputs, feeds)
    assert all(got == bits(alone[k]) for k, got in results)


def test_the_child_of_a_fork_gets_the_same_bits_and_can_compile(tmp_path):
    model = gw.load(encoder(), threads=2, cache=tmp_path)
    feeds, new = encoder_feeds(64, 40), encoder_feeds(2, 9)
    alone = bits(model.run(feeds))
    holding, done = threading.Event(), threading.Event()

    def keep_busy():
        with compiling:
            holding.set()
            time.sleep(0.2)
        while not done.is_set():
            model.run(feeds)

    def check():
        assert bits(model.run(feeds)) == alone
        with ThreadPoolExecutor(1) as pool:
            assert_encodes(pool.submit(model.run, new).result(), new)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    holding.wait()
    try:
        for _ in range(2):  # once while the other thread holds the lock, and once while it runs the model
            in_forked_child(check)
    finally:
        done.set()
        busy.join()


def test_a_fork_waits_for_a_first_compilation_in_another_thread(tmp_path):
    script = """
import os, signal, sys, threading
import glasswork as gw

model = gw.load(sys.argv[1], cache=sys.argv[2])
feeds = {"ids": [[1, 2, 3]], "mask": [[1, 1, 0]]}
inside, forking = threading.Event(), threading.Event()

def pause_in_the_compiler(event, args):
    if event == "import" and args[0] == "glasswork.compiler.pipeline":
        inside.set()
        forking.wait()

sys.addaudithook(pause_in_the_compiler)
threading.Thread(target=model.run, args=[feeds], daemon=True).start()
assert inside.wait(60), "the first call did not import the compiler"
os.register_at_fork(before=forking.set)  # The latest hook runs first.
if os.fork() == 0:
    signal.alarm(60)
    inherited = gw.compile_count()
    print(inherited > 0 and model.run(feeds)["tokens"].shape[1], gw.compile_count() - inherited, flush=True)
    os._exit(0)
os.wait()
"""
    done = python("-c", script, saved(encoder(), tmp_path / "m.onnx"), tmp_path)
    assert done.stdout.split() == ["3", "0"], done.stderr


def test_a_thread_that_outlives_the_main_one_can_load_and_run(tmp_path):
    path = saved(encoder(), tmp_path / "m.onnx")
    gw.load(path, shapes={"ids": (1, 3)})
    script = """
import sys, threading
import glasswork as gw

def serve():
    threading.main_thread().join()
    print(gw.load(sys.argv[1]).run({"ids": [[1, 2, 3]], "mask": [[1, 1, 0]]})["tokens"].shape)

threading.Thread(target=serve).start()
"""
    done = python("-c", script, path)
    assert (done.stdout, done.stderr) == ("(1, 3, 24)\n", "")


def test_a_shape_with_a_plan_does_not_wait_for_a_compilation():
    model = gw.load(encoder(), shapes={"ids": "1..4x1..8"})
    with ThreadPoolExecutor(1) as pool, compiling:
        assert_encodes(pool.submit(model.run, FEEDS).result(timeout=60), FEEDS)


def test_an_idle_model_uses_no_cpu():
    model = gw.load(encoder(), threads=2)
    model.run(encoder_feeds(64, 40))
    time.sleep(0.3)  # NumPy's own threads spin for a while after the tests before.
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.01
