"""Tensors on GPUs, and plans across devices."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

import glasswork as gw
from glasswork.devices.gpus import find_gpu
from glasswork.errors import BoundsError, DeviceError, SharingError
from glasswork.execute.gpu.arrays import GpuArray
from glasswork.trace.reader import read_trace
from glasswork.trace.timeline import timeline

X, W = np.random.default_rng(0).standard_normal((2, 6, 20), np.float32)


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), want, rtol=1e-5, atol=1e-5)


def home(tensor):
    array = tensor.held.array
    return array.gpu.name if isinstance(array, GpuArray) else "cpu"


def test_results_stay_on_the_gpu_and_an_input_moves_there_when_it_is_read_again(gpu):
    x = gw.asarray(X)
    with gw.options(device=gpu):
        y = gw.realize(x * 2)
        assert (home(x), home(y)) == ("cpu", gpu)
        z = gw.realize(x * 2)
        assert (home(x), home(z)) == (gpu, gpu)
    close(y, X * 2)
    close(y + x, X * 3)  # on the CPU again
    assert (home(x), home(y)) == ("cpu", "cpu")


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)])
def test_a_round_trip_changes_nothing(gpu, dtype, shape):
    array = np.random.default_rng(1).integers(0, 2, shape).astype(dtype)
    there = gw.realize(gw.asarray(array).to_device(gpu))
    assert (there.device, home(there)) == (gpu, gpu)
    np.testing.assert_array_equal(there.to_device("cpu").numpy(), array, strict=True)


def test_no_copy_is_made_where_one_is_forbidden(gpu):
    there = gw.asarray(X).to_device(gpu)
    for take in (np.asarray, gw.Tensor.__dlpack__, lambda x, copy: gw.asarray(x, device="cpu", copy=copy)):
        with pytest.raises(SharingError, match=f"copy=False .*{gpu}"):
            take(there, copy=False)


def test_a_kind_alone_means_its_first_device(gpu):
    assert gw.ones(2, device=gpu.partition(":")[0]).device == gpu
    assert gpu in gw.__array_namespace_info__().devices()
    with pytest.raises(DeviceError, match=f"but found {gpu} and cpu"):
        gw.ones(2, device=gpu) + gw.ones(2, device="cpu")


@pytest.mark.parametrize("is_direct", [True, False])
def test_each_route_is_right_and_on_the_timeline(gpu, other_gpu, is_direct, tmp_path):
    if is_direct and not find_gpu(other_gpu).is_peer(find_gpu(gpu)):
        pytest.skip("the two devices are no peers")
    gw.save_safetensors(file := tmp_path / "w.safetensors", {"w": W})
    with gw.record(path := tmp_path / "run.gwtrace"), gw.options(disable=[] if is_direct else ["peer"]):
        first = gw.tanh(gw.asarray(X)).to_device(gpu) * gw.load_safetensors(file)["w"].to_device(gpu)
        second = first.to_device(other_gpu) + 1
        close(second.to_device("cpu") * 3, (np.tanh(X) * W + 1) * 3)
    trace = read_trace(path)
    (compilation,), laid_out = trace.compilations, timeline(trace)
    steps = compilation.plan.steps
    between = [f"peer from {gpu} to {other_gpu}"]
    between = between if is_direct else [f"download from {gpu} to cpu", f"upload from cpu to {other_gpu}"]
    routes = {
        f"file from cpu to {gpu}",
        f"upload from cpu to {gpu}",
        *between,
        f"download from {other_gpu} to cpu",
    }
    copies = [x for track in laid_out.tracks if track.kind == "copy" for x in track.events]
    assert sorted(steps[x.step].kernel for x in copies) == sorted(routes)

    ends = [
        [(laid_out.tracks[k], laid_out.tracks[k].events[n]) for k, n in (x.source, x.target)]
        for x in laid_out.arrows
    ]
    hops = {((a.group, a.kind), (b.group, b.kind)) for (a, _), (b, _) in ends}
    way = [("cpu", "compute"), (gpu, "copy"), (gpu, "compute"), *([] if is_direct else [(gpu, "copy")])]
    way += [(other_gpu, "copy"), (other_gpu, "compute"), (other_gpu, "copy"), ("cpu", "compute")]
    assert hops == set(pairwise(way))
    assert all(a.end < b.start + 1e-3 for (_, a), (_, b) in ends)  # Two clocks are never quite aligned.


@pytest.mark.slow
def test_a_jitted_function_spans_devices_at_any_size_and_from_threads(gpu, other_gpu):
    weight = gw.asarray(W.T.copy())

    @gw.jit
    def relay(x):
        hidden = gw.tanh(x.to_device(gpu) @ weight.to_device(gpu))
        return hidden, gw.sum(hidden.to_device(other_gpu), axis=1).to_device("cpu") + x[:, 0]

    def check(rows):
        x = np.random.default_rng(rows).standard_normal((rows, 20), np.float32)
        hidden, total = relay(x)
        assert (hidden.device, home(hidden), total.device, home(total)) == (gpu, gpu, "cpu", "cpu")
        close(hidden, np.tanh(x @ W.T))
        close(total, np.tanh(x @ W.T).sum(1) + x[:, 0])

    check(2), check(3)
    before = gw.compile_count()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [4, 300, 4, 4, 9000, 5] * 4))
    assert gw.compile_count() == before


@pytest.mark.slow
def test_a_gradient_goes_back_the_way_that_its_value_came(gpu, other_gpu):
    def loss(a, b):
        return gw.sum(gw.sin((a * a).to_device(other_gpu)) * b.to_device(other_gpu))

    a, b = gw.asarray(X, device=gpu), gw.asarray(W, device="cpu")
    for run in (lambda f: f, gw.jit):
        value, (da, db) = run(gw.value_and_grad(loss, (0, 1)))(a, b)
        close(value, (np.sin(X * X) * W).sum())
        close(da, np.cos(X * X) * 2 * X * W)
        close(db, np.sin(X * X))
        assert (
            [x.device for x in (value, da, db)]
            == [home(x) for x in (value, da, db)]
            == [other_gpu, gpu, "cpu"]
        )


@pytest.mark.slow
def test_a_cache_is_updated_where_it_lies(gpu):
    cache = gw.realize(gw.zeros((8, 20), device=gpu))

    @gw.jit
    def write(row, position):
        cache[position] = row

    memory = cache.held.array.memory
    for position in range(6):
        write(gw.asarray(X[position], device=gpu), position)
    assert cache.held.array.memory is memory
    kept = gw.asarray(cache, copy=True)
    write(gw.asarray(W[0], device=gpu), 2)
    close(kept[:6], X)
    close(cache[2], W[0])


@pytest.mark.slow
def test_a_failure_on_a_gpu_comes_before_what_follows_from_it(gpu):
    seen = []
    note = gw.custom(lambda x: seen.append(x) or x)
    rows = gw.take(gw.asarray(X, device=gpu), gw.asarray([1, 77], device=gpu), axis=0)
    for result in (note(rows), note(rows.to_device("cpu"))):
        with pytest.raises(BoundsError, match="index 77 is out of range for a table of 6"):
            result.numpy()
    assert seen == []


def test_a_file_goes_straight_into_mapped_memory(gpu, tmp_path, monkeypatch):
    gw.save_safetensors(file := tmp_path / "w.safetensors", {"w": W})
    device, mapped = find_gpu(gpu), []
    monkeypatch.setattr(device, "mapped", lambda x, map=device.mapped: mapped.append(x.nbytes) or map(x))
    w = gw.load_safetensors(file, device=gpu)["w"]
    for _ in range(2):
        close(w * 2, W * 2)
    assert (mapped, home(w)) == ([W.nbytes], gpu)
