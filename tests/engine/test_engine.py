"""Every front end finds its programs on disk, and what a plan holds is freed with it."""

import gc
import os
import pickle
import weakref

import numpy as np
import pytest

import glasswork as gw
from glasswork.compiler import pipeline
from glasswork.devices.cpu import llvm
from glasswork.engine import plan as plans
from glasswork.execute import launcher
from glasswork.ir import interning, node
from glasswork.ir.index import symbol
from tests.support.tiny_models import onnx_model, python, saved

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """Gets each graph that reaches the compiler."""
    graphs, compile_graph = [], pipeline.compile_graph
    monkeypatch.setattr(
        pipeline, "compile_graph", lambda x, *a, **k: graphs.append(x) or compile_graph(x, *a, **k)
    )
    return graphs


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def two_layers(w):
    return onnx_model("g (float[b, 64] x) => (float[b, 64] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=w)


def plan_for_each_size():
    """Each length needs a plan of its own, since it is the step of a Range."""
    return onnx_model("""g (float[n] x) => (float[m] y) {
        s = Shape(x) n = Squeeze(s) zero = Constant<value_int = 0>() end = Mul(n, n)
        places = Range(zero, end, n) f = Cast<to = 1>(places) y = Sub(f, x) }""")


def run_by_size(model, sizes):
    for n in sizes:
        x = normal(n)
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.arange(0, n * n, n, np.float32) - x)


TENSORS = """
import sys
import numpy as np
import glasswork as gw

w, cache = gw.asarray(np.eye(8, dtype=np.float32) * int(sys.argv[1])), gw.zeros((4, 8))

@gw.jit
def step(x, cache):
    cache[1] = (x @ w).sum(axis=0)

for rows in (1, 2, 3):
    step(np.ones((rows, 8), np.float32), cache)
print(float(cache.sum()), "glasswork.compiler.pipeline" in sys.modules)
"""


def test_tensors_and_jit_need_no_compiler_in_a_second_process_and_use_its_weights():
    printed = [python("-c", TENSORS, scale, check=True).stdout for scale in "25"]
    assert printed == ["48.0 True\n", "120.0 False\n"]


def test_a_dimension_is_the_same_after_it_is_unpickled_in_another_process(tmp_path):
    n = symbol("batch size", 1, 99)
    (tmp_path / "dim").write_bytes(pickle.dumps({(n + 3) // 4 * n + n % 5: "found"}))
    script = """
import pickle, sys
from glasswork.ir.index import symbol
n = symbol("batch size", 1, 99)
print(pickle.load(open(sys.argv[1], "rb"))[(n + 3) // 4 * n + n % 5])
"""
    assert python("-c", script, tmp_path / "dim", env={"PYTHONHASHSEED": "7"}).stdout == "found\n"


def test_models_with_the_same_graph_share_a_program_and_not_their_weights(compiled):
    for _ in range(2):
        w, x = normal(64, 64) / 8, normal(2, 64)
        proto = two_layers(w)
        proto.producer_name = f"run {len(compiled)}"
        np.testing.assert_allclose(gw.load(proto).run({"x": x})["y"], x @ w @ w, atol=1e-4)
    assert len(compiled) == 1


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_dropped_model_frees_its_weights_files_code_and_arena_at_once(tmp_path, no_collector, is_warm):
    path, feeds = saved(two_layers(normal(64, 64)), tmp_path / "m.onnx"), {"x": normal(300, 64)}
    if is_warm:
        gw.load(path, disable="group").run(feeds)
    files, libraries = len(os.listdir("/proc/self/fd")), set(llvm._libraries)
    model = gw.load(path, disable="group")
    model.run(feeds)
    held = [*model.planner.weights.store(None)._host._buffers.values(), *launcher._idle_arenas]
    held = list(map(weakref.ref, held))
    assert len(held) >= 2
    assert set(llvm._libraries) > libraries
    del model
    assert [x() for x in held if x() is not None] == []
    assert (len(os.listdir("/proc/self/fd")), set(llvm._libraries)) == (files, libraries)


def test_plans_share_one_arena(no_collector):
    models = [gw.load(two_layers(normal(64, 64)), disable="group") for _ in range(2)]
    for rows in (100, 300, 200):
        for model in models:
            model.run({"x": normal(rows, 64)})
    (arena,) = launcher._idle_arenas
    assert arena.size >= 300 * 64 * 4


def test_the_least_used_plan_is_dropped_and_comes_back_from_the_cache(monkeypatch, compiled):
    monkeypatch.setattr(plans, "_PLANS_LOADED", 3)
    model = gw.load(plan_for_each_size())

    def loaded():
        return sorted(plan.sizes["n"] for plan in plans._loaded if plan.engine is model.planner.engine)

    run_by_size(model, [1, 4, 9, 1, 16])
    assert loaded() == [1, 9, 16]
    run_by_size(model, [4])
    assert (loaded(), len(compiled)) == ([1, 4, 16], 4)


def test_the_compiler_keeps_nothing_of_the_plans_that_were_dropped(monkeypatch):
    monkeypatch.setattr(plans, "_PLANS_LOADED", 2)
    model = gw.load(plan_for_each_size())

    def nodes_after(sizes):
        run_by_size(model, sizes)
        gc.collect()
        return sum(isinstance(x, node.Node) for x in list(interning._instances.values()))

    assert nodes_after([4, 9, 16]) >= nodes_after([25, 36, 49])


def test_the_cache_keeps_to_its_limit_but_spares_the_model_at_hand_and_the_database(cache, compiled):
    (cache / "compiled/code").mkdir(parents=True)
    (cache / "tuning.sqlite").touch()
    (cache / "compiled/code/old").write_bytes(bytes(2 << 20))
    (cache / "compiled/.written").write_bytes(bytes(512))
    run_by_size(gw.load(plan_for_each_size(), cache_limit=1), [1, 4])
    assert not (cache / "compiled/code/old").exists()
    assert (cache / "tuning.sqlite").exists()
    run_by_size(gw.load(plan_for_each_size(), strict=True), [1, 4])
    assert len(compiled) == 2


def test_a_dropped_model_frees_its_weights_and_code_on_a_gpu(gpu, no_collector):
    model = gw.load(two_layers(normal(64, 64)), device=gpu)
    for _ in range(2):
        model.run({"x": normal(16, 64)})
    (weights,) = model.planner.weights.store(model.planner.engine.place.gpu).on_gpus.values()
    (executable,) = model.planner.plans[0]._executables.values()
    functions = [x for each in executable._on_gpus._code.kernels[gpu].values() for x in each]
    held = list(map(weakref.ref, [*weights._buffers.values(), *functions]))
    assert len(held) > len(functions) > 0
    del model, weights, executable, functions
    assert [x() for x in held if x() is not None] == []
