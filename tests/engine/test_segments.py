"""A model of several segments, under the planner, the caches, the commands and the tools."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import glasswork as gw
from glasswork.errors import OutOfMemoryError, StrictError
from tests.support.onnx_models import assert_close, ints, normal
from tests.support.onnx_text import parsed

W = normal(16, 16)
# Both segments multiply by the same weight.
MODEL = parsed(
    """m (float[n, 16] x, int64[1] start) => (float[k, 16] y) {
    h = MatMul(x, w)
    end = Constant<value=int64[1]{-1}>()
    cut = Slice(h, start, end)
    y = MatMul(cut, w)
}""",
    w=W,
)
ENDLESS = """m (float x) => (float y) {
    y = Loop("", "", x) <body = b (int64 i, bool c, float v) => (bool d, float u) {
        d = Identity(c)
        u = Neg(v)
    }>
}"""
WARM = """
import sys
import numpy as np
import glasswork as gw
y = gw.load(sys.argv[1], cache=sys.argv[2]).run({"x": np.ones((9, 16), np.float32), "start": [2]})["y"]
print(y.shape, gw.compile_count(), "onnx" in sys.modules)
"""


def check(model, rows, start):
    x = normal(rows, 16)
    assert_close([model.run({"x": x, "start": ints(start)})["y"]], [(x @ W)[start:-1] @ W], 1e-4, 1e-4)


def plans(model):
    return sum(map(len, model.planner._plans.values()))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
    return tmp_path / "model.onnx"


def test_sizes_from_data_may_be_too_large_for_a_plan_with_symbols():
    model = gw.load(parsed("m (int64[2] s) => (float[] y) { y = ConstantOfShape(s) }"))
    for shape in ((2, 3), (3, 4), (0, 2), (0, 3)):
        model.run({"s": ints(*shape)})
    for shape in ((10**7, 10**8), (2**40, 2**41), (0, 2**61)):
        with pytest.raises(OutOfMemoryError, match=r"^<model in memory>: .*memory"):
            model.run({"s": ints(*shape)})
    assert model.run({"s": ints(5, 6)})["y"].shape == (5, 6)


def test_a_size_from_data_becomes_a_symbol_once_it_varies(tmp_path):
    model = gw.load(MODEL, cache=tmp_path)
    for rows, start in ((9, 2), (12, 3), (12, -4), (13, -5)):
        check(model, rows, start)
    before = plans(model)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [model] * 40, range(40, 80), [*range(1, 21), *range(-22, -2)]))
    assert plans(model) == before


def test_a_warm_start_needs_no_front_end(path, tmp_path):
    check(gw.load(path, cache=tmp_path), 9, 2)
    printed = subprocess.check_output([sys.executable, "-c", WARM, path, tmp_path], text=True)
    assert printed == "(6, 16) 0 False\n"


def test_strict_refuses_to_compile_a_later_segment(tmp_path):
    model = gw.load(MODEL, shapes={"x": "9x16"}, strict=True, cache=tmp_path)
    with pytest.raises(StrictError, match="no plan serves the sizes or the branch that these inputs lead to"):
        check(model, 9, 2)
    check(gw.load(MODEL, cache=tmp_path), 9, 2)
    check(model, 9, 2)


def test_an_endless_loop_can_be_interrupted():
    model = gw.load(parsed(ENDLESS), device="reference")
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            model.run({"x": 1.0})
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "glasswork", *map(str, words), "--json"], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_the_commands_see_every_segment(path, tmp_path):
    tactics, trace = tmp_path / "tactics.json", tmp_path / "run.gwtrace"
    flags = ["--check", "--profile", "--save-tactics", tactics, "--trace", trace]
    profile = command("run", path, "--shape", "x=9x16", "--random-tactics", 1, *flags)["profile"]
    assert {"MatMul_h", "MatMul_y"} <= {layer for row in profile for step in row["layers"] for layer in step}
    assert {"MatMul_h", "MatMul_y"} <= json.loads(tactics.read_text())["layers"].keys()
    command("compile", path, "--shape", "x=9x16", "--tactics", tactics, "--strict")
    assert command("replay", trace)["changed"] == 0
    assert command("diff", trace, trace, "--values")["changed"] == 0


@pytest.mark.slow
def test_every_segment_is_tuned(tmp_path):
    model = gw.load(MODEL, cache=tmp_path)
    tuning = gw.tune(model, {"x": normal(9, 16), "start": ints(2)}, trials=4)
    assert {"MatMul_h", "MatMul_y"} <= {kernel.layer for kernel in tuning.kernels}
    check(model, 9, 2)
