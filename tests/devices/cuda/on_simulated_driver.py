"""The host code, call by call, against the simulated driver. test_host.py runs these in their own process."""

import contextlib
import gc
import os
import threading
import time
import warnings
from functools import cache

import numpy as np
import pytest
from cuda.bindings import driver as bindings

from glasswork.devices import cuda
from glasswork.devices.cuda import events
from glasswork.devices.cuda.bindings import driver
from glasswork.devices.gpu import Launch, Rebinding, Transfer, Zero
from glasswork.errors import DeviceError, Error, GlassworkWarning, OutOfMemoryError
from tests.support.cuda.driver import Driver
from tests.support.cuda.library import SIMULATION

SOURCE = """
extern "C" __global__ void __launch_bounds__(4, 1) scale(long long *x, long long factor, long long term) {
  x[4 * blockIdx.x + threadIdx.x] = factor * x[4 * blockIdx.x + threadIdx.x] + term;
}
extern "C" __global__ void __launch_bounds__(4, 1) misaligned(float *x) {
  *(float4 *)&x[1] = make_float4(0, 0, 0, 0);
}
"""
NUMBERS = np.arange(8, dtype=np.int64)

binary = cache(lambda target: cuda.compile_source(SOURCE, target))


@pytest.fixture(autouse=True)
def simulation():
    """Every test must break no rule, leave no context current, and give back all that it took."""
    SIMULATION.reset()
    yield SIMULATION
    gc.collect()
    assert_clean(SIMULATION)


def assert_clean(simulation):
    assert (simulation.violations, simulation.driver.stack, simulation.driver.objects) == ([], [], {})


def opened(number=0):
    cuda.describe()
    return cuda.open_gpu(number)


def scaling(gpu, memory, factor, term):
    (function,) = gpu.load(binary(gpu.target), ["scale"])
    return Launch(function, (2, 1, 1), (4, 1, 1), [memory, factor, term])


def holding(gpu, numbers=NUMBERS):
    memory = gpu.allocate(numbers.nbytes)
    with gpu.mapped(memory) as array:
        array[:] = numbers.view(np.uint8)
    return memory


def read(queue, memory):
    array = np.empty(memory.nbytes, np.uint8)
    queue.put(Transfer(memory, array))
    queue.mark().wait()
    return array.view(np.int64).tolist()


def use_everything(kept):
    """`kept` gets what commands use, since that has to outlive them even if a call fails."""
    first, second = opened(0), opened(1)
    here, there, pinned = first.allocate(512), second.allocate(64), first.allocate_pinned(64)
    x, y = here.part(0, 64), here.part(256, 64)
    launches = [scaling(first, x, 2, 0), scaling(first, y, 1, 3)]
    recording = first.record(launches)
    recording.rebind([Rebinding(1, 0, x)])
    kept += [first, second, here, there, pinned, recording]
    pinned[:] = NUMBERS.view(np.uint8)
    first.copies.put(Zero(here))
    first.copies.put(Transfer(pinned, x))
    first.compute.wait_for(first.copies.mark())
    first.compute.replay(recording)
    timing = first.compute.put_timed(launches[0])
    first.compute.put(Transfer(x, y))
    assert second.is_peer(first)
    second.copies.wait_for(first.compute.mark())
    second.copies.put(Transfer(y, there))
    second.wait_for_all()
    assert read(second.compute, second.borrow(there.address, 64)) == (2 * (2 * NUMBERS + 3)).tolist()
    timing.span()


def finish(kept):
    for gpu in kept[:2]:
        for queue in (gpu.compute, gpu.copies):
            queue.mark().wait()
    kept.clear()


def test_every_call_that_is_simulated_is_made_and_keeps_the_rules(simulation):
    use_everything(kept := [])
    with pytest.raises(OutOfMemoryError):
        kept[0].allocate(1 << 40)
    finish(kept)
    gc.collect()
    assert {name for name in vars(Driver) if name.startswith("cu")} - set(simulation.calls) == {
        "cuGetErrorString"
    }


def test_a_failure_of_any_call_is_reported_by_its_name_and_leaks_nothing(simulation):
    use_everything(kept := [])
    count = len(simulation.calls)
    finish(kept)
    gc.collect()
    gc.freeze()  # so that collecting after each failure is quick
    for place in range(count):
        simulation.reset()
        simulation.failures[place] = "UNKNOWN"
        with warnings.catch_warnings(record=True) as reports:
            warnings.simplefilter("always")
            try:
                use_everything(kept)
            except Error as error:
                warnings.warn(str(error), stacklevel=1)
            finish(kept)
            gc.collect()
        name = simulation.calls[place].removesuffix("WithFlags")
        assert f"{name} failed with CUDA_ERROR_UNKNOWN (a simulated error)" in str(reports[0].message)
        # What cannot be freed, because its context cannot be made current, is the one thing that may stay.
        if not (name == "cuCtxPushCurrent" and reports[0].category is GlassworkWarning):
            assert len(reports) == 1
            assert_clean(simulation)
    simulation.reset()


def test_a_failure_to_free_is_a_warning(simulation):
    memory = opened().allocate(8)
    simulation.failures[len(simulation.calls) + 1] = "UNKNOWN"
    with pytest.warns(GlassworkWarning, match="cuda:0: cuMemFree failed"):
        del memory


def test_the_constants_are_those_of_the_bindings():
    assert events._NON_BLOCKING == bindings.CUstream_flags.CU_STREAM_NON_BLOCKING
    assert events._DISABLE_TIMING == bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING
    assert cuda.memory._PORTABLE == bindings.CU_MEMHOSTALLOC_PORTABLE


def test_devices_are_described_without_making_a_context(simulation):
    assert cuda.describe() == [("Simulated GPU", 1 << 33, "CUDA 13.0")] * 2
    assert "cuDevicePrimaryCtxRetain" not in simulation.calls


def test_the_target_has_the_limits_that_the_device_reports(simulation):
    simulation.driver.attributes |= {"MULTIPROCESSOR_COUNT": 7, "MAX_THREADS_PER_BLOCK": 512}
    target = opened().target
    assert (target.name, target.cpu, target.cores) == ("sm_90", "Simulated GPU", 7)
    assert (target.gpu.max_threads, target.gpu.shared_bytes, target.gpu.subgroup) == (512, 48 * 1024, 32)


def test_a_gpu_that_is_newer_than_the_compiler_gets_the_code_of_its_family(simulation):
    simulation.driver.attributes["COMPUTE_CAPABILITY_MINOR"] = 7
    gpu = opened()
    assert gpu.target.name == "sm_90"
    gpu.load(binary(gpu.target), ["scale"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": 0}, "finds no GPU.*CUDA_VISIBLE_DEVICES"),
        ({"version": 12040}, r"runs CUDA 12\.4, but the code of NVRTC 1\d\.\d+ needs 1\d\.0 or newer"),
    ],
)
def test_a_driver_that_cannot_serve_says_why(simulation, settings, message):
    vars(simulation.driver).update(settings)
    with pytest.raises(DeviceError, match=message):
        cuda.describe()


def test_a_gpu_that_is_too_old_says_so(simulation):
    simulation.driver.attributes |= {"COMPUTE_CAPABILITY_MAJOR": 6, "COMPUTE_CAPABILITY_MINOR": 1}
    with pytest.raises(DeviceError, match=r"Simulated GPU has the compute capability 6\.1"):
        opened()


def test_running_out_of_memory_gives_the_sizes_and_spoils_nothing(simulation):
    simulation.driver.memory_bytes = 1000
    gpu = opened()
    held = gpu.allocate(600)
    with pytest.raises(OutOfMemoryError, match=r"cuda:0 .* 500 bytes are needed, and 400 of 1,000 are free"):
        gpu.allocate(500)
    for allocate in (gpu.allocate, gpu.allocate_pinned):
        with pytest.raises(OutOfMemoryError, match=f"{1 << 70:,} bytes"):
            allocate(1 << 70)
    cycle = [held]
    cycle.append(cycle)
    del held, cycle
    assert gpu.allocate(1000).nbytes == 1000


def test_empty_memory_needs_no_call(simulation):
    gpu = opened()
    simulation.calls.clear()
    assert (gpu.allocate(0).part(0, 0).nbytes, gpu.allocate_pinned(0).nbytes, simulation.calls) == (0, 0, [])


def test_memory_lives_as_long_as_any_part_or_view(simulation):
    gpu = opened()
    part, view = gpu.allocate(512).part(256, 256).part(0, 64), gpu.allocate_pinned(128)[64:]
    gc.collect()
    assert not {"cuMemFree", "cuMemFreeHost"} & set(simulation.calls)
    del part, view
    assert {"cuMemFree", "cuMemFreeHost"} <= set(simulation.calls)


def test_a_recording_is_one_call_that_keeps_its_order_and_code(simulation):
    gpu = opened()
    memory, other = holding(gpu), holding(gpu)
    steps = [(memory, 2, 0), (other, 1, 1), (memory, 1, -(1 << 40))]
    recording = gpu.record([scaling(gpu, *step) for step in steps])
    del steps
    gc.collect()
    simulation.calls.clear()
    gpu.compute.replay(recording)
    assert simulation.calls == ["cuCtxPushCurrent", "cuGraphLaunch", "cuCtxPopCurrent"]
    gpu.compute.replay(recording)
    assert read(gpu.compute, memory) == (4 * NUMBERS - (3 << 40)).tolist()


def test_rebinding_is_one_call_for_each_launch_and_spares_the_replays_before_it(simulation):
    gpu = opened()
    first, second, gone = holding(gpu), holding(gpu), holding(gpu)
    recording = gpu.record([scaling(gpu, gone, 2, 0), scaling(gpu, first, 1, 1)])
    del gone
    assert "cuMemFree" in simulation.calls
    recording.rebind([Rebinding(0, 0, first)])
    gpu.compute.replay(recording)
    simulation.calls.clear()
    recording.rebind([Rebinding(0, 0, second)])
    assert simulation.calls == ["cuCtxPushCurrent", "cuGraphExecKernelNodeSetParams", "cuCtxPopCurrent"]
    gpu.compute.replay(recording)
    assert read(gpu.compute, first) == (2 * NUMBERS + 2).tolist()
    assert read(gpu.compute, second) == (2 * NUMBERS).tolist()


def test_events_and_the_memory_of_mappings_are_used_again(simulation):
    gpu = opened()
    holding(gpu)
    simulation.calls.clear()
    assert read(gpu.compute, holding(gpu, NUMBERS[:3] + 1)) == [1, 2, 3]
    assert ("cuMemHostAlloc" in simulation.calls, simulation.calls.count("cuEventCreate")) == (False, 1)


def test_the_queues_do_not_wait_for_each_other_unless_told():
    gpu = opened()
    launch = scaling(gpu, memory := holding(gpu), 0, 5)
    gpu.compute.put(launch)
    assert read(gpu.copies, memory) == NUMBERS.tolist()
    gpu.copies.wait_for(gpu.compute.mark())
    assert read(gpu.copies, memory) == [5] * 8


def test_a_span_is_on_the_clock_of_the_host_and_its_anchor_is_renewed(monkeypatch):
    gpu = opened()
    launch = scaling(gpu, holding(gpu), 1, 1)
    first, second = (gpu.compute.put_timed(launch) for _ in range(2))
    monkeypatch.setattr(events, "_ANCHOR_LIFE_NS", 0)
    third = gpu.compute.put_timed(launch)
    assert first.anchor is second.anchor is not third.anchor
    before = time.monotonic_ns()
    began, ended = first.span()
    doubt = first.anchor.doubt_ns
    assert before - doubt <= began < ended <= time.monotonic_ns() + doubt
    assert second.span()[0] >= ended - doubt
    third.span()


@pytest.mark.parametrize(
    ("settings", "answer"), [({}, True), ({"are_peers": False}, False), ({"most_peers": 0}, False)]
)
def test_peers(simulation, settings, answer):
    vars(simulation.driver).update(settings)
    first, again, second = opened(0), opened(0), opened(1)
    assert [first.is_peer(second), again.is_peer(second)] == [answer] * 2
    assert not first.is_peer(first)
    assert not first.is_peer(object())


def test_the_context_of_another_library_stays_current(simulation):
    gpu, device = opened(0), driver("cuDeviceGet", 1)
    driver("cuCtxPushCurrent", driver("cuDevicePrimaryCtxRetain", device))
    assert read(gpu.compute, holding(gpu)) == NUMBERS.tolist()
    assert [context.device for context in simulation.driver.stack] == [1]
    driver("cuCtxPopCurrent")
    driver("cuDevicePrimaryCtxRelease", device)


def test_any_thread_may_use_and_free():
    gpu, results = opened(), []
    memories = [holding(gpu) for _ in range(4)]
    threads = [
        threading.Thread(target=lambda: results.append(read(gpu.copies, memories.pop()))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [NUMBERS.tolist()] * 4


def test_the_child_of_a_fork_frees_nothing(simulation):
    memory = opened().allocate(8)
    if not (child := os.fork()):
        del memory
        os._exit("cuMemFree" in simulation.calls)
    assert os.waitpid(child, 0)[1] == 0


def test_a_kernel_that_faults_is_reported_by_the_wait(simulation):
    gpu = opened()
    launch = Launch(*gpu.load(binary(gpu.target), ["misaligned"]), (1, 1, 1), (1, 1, 1), [holding(gpu)])
    gpu.compute.put(launch)
    event = gpu.compute.mark()
    with pytest.raises(DeviceError, match="cuda:0: cuEventSynchronize failed with CUDA_ERROR_LAUNCH_FAILED"):
        event.wait()
    assert simulation.violations.pop() == "cuEventSynchronize: misaligned did something undefined"
    for thing in simulation.driver.objects.values():
        thing.fault = None


@pytest.mark.filterwarnings("ignore::glasswork.errors.GlassworkWarning")
@pytest.mark.parametrize(
    ("mistake", "violation"),
    [
        (lambda gpu, x: driver("cuMemAlloc", 8), "no context is current"),
        (lambda gpu, x: gpu.copies.put(Zero(x.part(0, 65))), "passes its allocation's end"),
        (lambda gpu, x: gpu.copies.put(Zero(gpu.allocate(8))), "has not finished uses the Allocation"),
        (lambda gpu, x: opened(1).copies.put(Zero(x)), "of another context"),
        (lambda gpu, x: gpu.compute.put(scaling(gpu, x, 1, 1)), "has not finished uses the Module"),
        (lambda gpu, x: gpu.compute.put(scaling(gpu, x, 1, 1)._replace(threads=(5, 1, 1))), "count is wrong"),
        (
            lambda gpu, x: gpu.compute.mark().event.nanoseconds_after(gpu.copies.mark().event),
            "without timing",
        ),
        (lambda gpu, x: gpu.load(b"no cubin", []), "not a cubin"),
    ],
)
def test_the_simulated_driver_notices_mistakes(simulation, mistake, violation):
    gpu = opened()
    memory = holding(gpu)
    with contextlib.suppress(DeviceError):
        mistake(gpu, memory)
    assert violation in simulation.violations.pop()
