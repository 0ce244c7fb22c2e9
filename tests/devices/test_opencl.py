import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from glasswork.devices import opencl
from glasswork.devices.gpu import Launch
from glasswork.devices.gpus import find_gpu
from glasswork.errors import DeviceError, OutOfMemoryError
from glasswork.execute.gpu.arrays import transfer_now
from tests.support.gpus import require_gpus
from tests.support.tiny_models import onnx_model, python, saved

LOAD = """
import glasswork as gw
try:
    gw.ones(3, device="opencl").tolist()
except gw.Error as error:
    print(type(error).__name__, error)
"""


@pytest.fixture
def device():
    return find_gpu(*require_gpus(kind="opencl"))


def test_a_missing_extra_says_what_to_install():
    done = python("-c", f"import sys; sys.modules['pyopencl'] = None\n{LOAD}")
    assert done.stdout.startswith("DeviceError the opencl device needs pyopencl")
    assert "extra 'opencl'" in done.stdout


def test_a_missing_driver_says_what_to_install(device, monkeypatch):
    import pyopencl

    from glasswork.devices.opencl import platforms

    def refuse():
        raise pyopencl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(pyopencl, "get_platforms", refuse)
    with pytest.raises(DeviceError, match=r"no OpenCL driver is installed.*pyopencl\[pocl\]"):
        platforms.find_devices.__wrapped__()


def test_a_driver_without_devices_is_named(device, monkeypatch):
    from glasswork.devices.opencl import platforms

    monkeypatch.setattr(platforms, "_usable", lambda _: [])
    with pytest.raises(DeviceError, match=r"no OpenCL driver has a device.* The drivers are \w"):
        platforms.find_devices.__wrapped__()


def test_a_driver_that_cannot_compile_is_blamed_with_the_remedy(device, tmp_path, monkeypatch):
    if "Portable Computing Language" not in device.target.features:
        pytest.skip("only PoCL can be made to fail")
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-Dkernel=nonsense -D__kernel=nonsense")
    model = saved(onnx_model("g (float[3] x) => (float[3] y) { y = Tanh(x) }"), tmp_path / "m.onnx")
    listed = json.loads(python("-m", "glasswork", "devices", "--json").stdout)["devices"]
    (entry,) = (x for x in listed if x["name"] == device.name)
    run = python("-m", "glasswork", "run", model, "--device", device.name, "--cache", tmp_path / "cache")
    assert not entry["available"]
    assert run.returncode == 2
    for message in (entry["description"], run.stderr):
        assert re.search(r"the OpenCL driver .* is at fault.*'nonsense'.*pocl-opencl-icd", message)


def test_memory_is_counted_until_its_last_part_has_gone(device):
    from glasswork.devices.opencl.memory import Allocator

    limits = SimpleNamespace(max_mem_alloc_size=600, global_mem_size=1000)
    allocator = Allocator("opencl:0", limits, device._context)
    with pytest.raises(
        OutOfMemoryError, match=r"601 bytes .* on opencl:0, and it gives at most 600 in one piece"
    ):
        allocator.allocate(601)
    part = allocator.allocate(600).part(0, 8)
    with pytest.raises(OutOfMemoryError, match=r"500 bytes .* 400 of its 1,000 are free"):
        allocator.allocate(500)
    del part
    assert allocator.allocate(500).nbytes == 500


def test_source_that_is_refused_brings_the_log(device):
    with pytest.raises(RuntimeError, match="undeclared identifier 'nonsense'"):
        opencl.compile_source("kernel void f(global int *x) { *x = nonsense; }", device.target)


def test_a_drivers_binary_loads_on_each_device_of_its_kind(monkeypatch):
    """The way of every driver but PoCL."""
    from glasswork.devices.opencl import programs

    monkeypatch.setattr(programs, "_CACHES_FOR_ITSELF", ())
    first, second = map(find_gpu, require_gpus(2, "opencl"))
    if first.target != second.target:
        pytest.skip("the two devices differ")
    binary = opencl.compile_source("kernel void put(global long *x, long n) { *x = n; }", first.target)
    assert not binary.startswith(programs._SOURCE)
    for device in (first, second):
        (function,), memory = device.load(binary, ["put"]), device.allocate(8)
        device.compute.put(Launch(function, (1, 1, 1), (1, 1, 1), [memory, -(1 << 40)]))
        device.compute.mark().wait()
        transfer_now(device, memory, got := np.zeros(8, np.uint8))
        assert got.view(np.int64) == -(1 << 40)


def test_code_for_another_machines_gpu_is_not_compiled_here(device):
    with pytest.raises(DeviceError, match=r"code for Abacus under .* only there"):
        opencl.compile_source("", replace(device.target, cpu="Abacus"))


def test_the_clock_follows_a_device_that_drifts(device):
    from glasswork.devices.opencl.queues import ClClock

    def event(queued):
        return SimpleNamespace(profile=SimpleNamespace(queued=queued, start=queued + 20, end=queued + 50))

    clock = ClClock()
    assert clock.span(event(100), 1100, 1100) == (1120, 1150)
    assert clock.span(event(200), 1150, 1250) == (1220, 1250)  # The lead is still possible, so it stays.
    assert clock.span(event(300), 1310, 1400) == (1330, 1360)
    assert clock.span(event(400), 1300, 1390) == (1410, 1440)
