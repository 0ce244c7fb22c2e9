"""When things are computed, what is kept, and what crosses to and from the host."""

import copy
import re
import runpy
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from tests.support.tensors import same


def test_nothing_runs_until_it_is_needed_and_then_only_once(device):
    calls = []
    counted = gw.custom(lambda x: calls.append(1) or x + 1)(gw.zeros(3))
    doubled = counted * 2
    assert not calls
    assert (doubled.tolist(), counted.tolist(), len(calls)) == ([2, 2, 2], [1, 1, 1], 1)


def test_a_computed_tensor_lets_go_of_its_inputs(device):
    x = gw.asarray(np.ones(100))
    memory, y = weakref.ref(x.held.array), gw.sum(x)
    del x
    assert memory() is not None
    assert float(y) == 100
    assert memory() is None


def test_a_training_loop_settles_on_one_plan(plans):
    rng = np.random.default_rng(0)
    x, w, want = rng.normal(size=(6, 3)), gw.zeros(3, dtype=gw.float64), np.zeros(3)
    for step in range(300):
        if step == 100:
            plans.clear()
        loss, slope = gw.value_and_grad(lambda w: gw.sum((x @ w - 1) ** 2))(w)
        w = w - 0.01 / (step + 1) * slope
        assert float(loss) == pytest.approx(np.sum((x @ want - 1) ** 2))
        want = want - 0.01 / (step + 1) * 2 * (x @ want - 1) @ x
    assert not plans


def test_a_number_that_varies_becomes_an_input(plans):
    x = gw.asarray([0.0, 1.0, 2.0])
    assert [float(gw.sum(x * k + 2)) for k in range(30)] == [3 * k + 6 for k in range(30)]
    assert len(plans) == 2


@pytest.mark.parametrize("steps", [6000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_loop_that_asks_for_nothing_stays_small(steps, plans):
    x, total = gw.zeros(16, dtype=gw.int64), gw.asarray(0)
    for step in range(steps):
        if step == steps - 3000:
            tracemalloc.start()
        x = (x + step) % 1000
        total = total + gw.max(x)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert int(total) == sum(n * (n + 1) // 2 % 1000 for n in range(steps))
    assert grown < 2 << 20
    assert len(plans) < 12


def test_a_chain_does_not_hoard_large_inputs():
    total, array, held = gw.zeros(1 << 20), np.ones(1 << 20, np.float32), []
    for _ in range(120):
        x = gw.asarray(array)
        total = total + x
        held.append(weakref.ref(x.held))
        assert sum(value() is not None for value in held) <= 42
    assert float(total[0]) == 120


def test_the_manuals_examples_run(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/tensors.md").read_text()
    (tmp_path / "examples.py").write_text("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    names = runpy.run_path(str(tmp_path / "examples.py"))
    assert names["attend"]._traced == 3
    assert float(gw.grad(names["cube_root"])(8.0)) == pytest.approx(1 / 12)


def test_a_large_broadcast_is_not_stored_for_being_named():
    x = gw.arange(8000.0)
    gaps = abs(x[:, None] - x)
    assert float(gw.max(gaps)) == 7999
    assert gaps.held.array is None


def test_threads_may_compute_tensors_that_share_a_graph():
    shared = gw.cumulative_sum(gw.arange(50))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: int(shared[k]), range(50))) == np.cumsum(range(50)).tolist()


def test_a_later_change_to_an_array_changes_no_tensor():
    array = np.ones(3)
    frozen_view = array.view()
    frozen_view.flags.writeable = False
    results = [gw.asarray(array), gw.asarray(frozen_view), gw.zeros(3) + array]
    array[:] = 5
    assert [x.tolist() for x in results] == [[1, 1, 1]] * 3


def assigned(x):
    y = gw.zeros(x.shape)
    y[...] = x
    return y


def loaded(x):
    layer = gw.nn.Linear(3, 2, bias=False)
    layer.load({"weight": x})
    return layer.weight


USES = {
    "same size": (lambda x: x * x + 1, lambda a: a * a + 1),
    "smaller": (lambda x: x[gw.arange(2) - 1].sum() + x[1], lambda a: a.sum() + a[1]),
    "larger": (lambda x: gw.broadcast_to(x, (4, 2, 3)), lambda a: [a] * 4),
    "transpose": (lambda x: x.T, np.transpose),
    "gradient": (lambda x: gw.grad(lambda w: (w @ x).sum())(gw.ones(2)), lambda a: a.sum(1)),
    "gradient of a row": (lambda x: gw.grad(lambda w: (w * x[1]).sum())(gw.ones(3)), lambda a: a[1]),
    "gradient for it": (gw.grad(lambda x: (x * x).sum()), lambda a: 2 * a),
    "copy": (lambda x: gw.asarray(x, copy=True), np.copy),
    "reshape": (lambda x: x.reshape(2, 3), np.copy),
    "assignment": (assigned, np.copy),
    "jitted identity": (gw.jit(lambda x: x), np.copy),
    "jitted assignment": (gw.jit(assigned), np.copy),
    "weights": (loaded, np.copy),
}


@pytest.mark.parametrize("use", USES)
def test_a_result_is_from_the_elements_that_a_shared_array_had_at_its_line(use, sweep):
    array = np.zeros((2, 3), np.float32)
    x, (function, in_numpy) = gw.from_dlpack(array), USES[use]
    got, want = [], []
    for step in range(3):
        array[:] = np.arange(6).reshape(2, 3) + step
        got.append(function(x))
        want.append(np.array(in_numpy(array)))
    array[:] = -1
    assert [each.tolist() for each in got] == [each.tolist() for each in want]


def test_a_shared_array_may_change_inside_a_function_that_is_differentiated(sweep):
    array = np.ones((2, 3), np.float32)
    x = gw.asarray(array, copy=False)

    def loss(w):
        first = (w * x[0]).sum() + (x @ w).sum()
        array[:] = 10
        return first + (w * x[0]).sum()

    assert gw.grad(loss)(gw.ones(3)).tolist() == [13] * 3


def test_a_slice_of_a_shared_array_does_not_copy_the_rest(sweep):
    x = gw.asarray(np.ones((1 << 10, 1 << 10), np.float32), copy=False)
    row = x[5].held
    assert (row.operation, row.array.nbytes) == (None, 4 << 10)


def test_memory_is_shared_where_that_is_asked_for_or_safe():
    array, frozen = np.ones(3), np.frombuffer(bytes(24))
    for x, source in [
        (gw.asarray(array, copy=False), array),
        (gw.from_dlpack(array), array),
        (gw.asarray(frozen), frozen),
    ]:
        assert np.shares_memory(np.asarray(x), source)
        assert not np.shares_memory(np.from_dlpack(x), source)
        if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # NumPy 2.0 cannot export a read-only array.
            assert np.shares_memory(np.from_dlpack(x, copy=False), source)
        assert not np.asarray(x).flags.writeable
        assert not np.shares_memory(np.array(x), source)
    with pytest.raises(gw.Error, match="copy=False needs a contiguous"):
        gw.asarray(array[::2], copy=False)


def test_a_read_only_mapping_is_taken_for_an_array_that_can_change(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones(3, np.float32))
    mapped = np.load(path, mmap_mode="r")
    copy, product, shared = gw.asarray(mapped), gw.ones(3) * mapped, gw.asarray(mapped, copy=False)
    earlier, captures, takes = shared * 1, gw.jit(lambda x: x * mapped), gw.jit(lambda x: x)
    results = [*(captures(gw.ones(3)) for _ in range(3)), takes(mapped)]
    np.load(path, mmap_mode="r+")[:] = 2
    assert [x.tolist() for x in (copy, product, earlier, *results)] == [[1] * 3] * 7
    assert shared.tolist() == captures(gw.ones(3)).tolist() == [2] * 3


def test_awkward_arrays_are_taken(device):
    array = np.arange(12.0).reshape(3, 4)
    for source in (array.T, array[::-1, ::2], array.astype(">f8"), np.broadcast_to(array[0], (2, 4))):
        same(gw.asarray(source), source.astype(float))
        same(gw.jit(lambda x: x)(source), source.astype(float))


def test_python_and_numpy_protocols():
    x = gw.asarray([[1.0, 2.0]])
    assert repr(x) == "Tensor([[1., 2.]], dtype=float32)"
    assert (f"{x[0, 1]:.1f}", len(x), 2 in x, [10, 20][gw.asarray(1)]) == ("2.0", 1, True, 20)
    assert (float(np.sum(x)), float(np.mean(x)), np.exp(x).shape) == (3, 1.5, (1, 2))
    twin = copy.deepcopy(x)
    twin += 1
    assert (x.tolist(), twin.tolist()) == ([[1, 2]], [[2, 3]])


def test_a_device_is_passed_on(capsys):
    x = (gw.arange(3) + 1).to_device("reference") * 2
    with gw.options(verbose=1):
        assert (x.device, x.tolist()) == ("reference", [2, 4, 6])
    assert "reference i64[3]" in capsys.readouterr().err


def test_every_kind_of_step_is_logged_unless_silenced(capsys, monkeypatch, tmp_path):
    def work():
        stored = gw.load_safetensors(tmp_path / "w")["w"]
        scratch = gw.empty(4)
        scratch[:2], scratch[2:] = 0, 1
        with gw.module_scope("outer"), gw.module_scope("inner"):
            noise = gw.custom(np.negative)(gw.random.normal(4))
        return (noise + np.ones(4) + stored + scratch).numpy()

    gw.save_safetensors(tmp_path / "w", {"w": np.ones(4)})
    monkeypatch.setenv("GLASSWORK_VERBOSE", "1")
    work()
    log = capsys.readouterr().err
    for step in (
        "copy f64",
        r"file f64\[4\]  w in w",
        "empty f32",
        r"outer.inner/test_compute.py:\d+/random",
        "custom negative",
    ):
        assert re.search(step, log), log
    with gw.options(verbose=0):
        work()
    assert capsys.readouterr().err == ""
