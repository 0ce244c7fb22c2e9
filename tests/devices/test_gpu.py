"""The protocol that every kind of GPU follows, without kernels."""

import time

import numpy as np
import pytest

from glasswork.devices.gpu import Transfer, Zero
from glasswork.devices.gpus import find_gpu, gpu_for
from glasswork.errors import DeviceError, OutOfMemoryError, ShapeError
from glasswork.execute.gpu import arrays
from glasswork.execute.gpu.arrays import transfer_now, write_mapped
from tests.support.forks import in_forked_child

DATA = np.random.default_rng(0).integers(1, 256, 5000, np.uint8)


@pytest.fixture
def device(gpu):
    return find_gpu(gpu)


def contents(device, memory):
    transfer_now(device, memory, array := np.zeros(memory.nbytes, np.uint8))
    return array


def filled(device):
    transfer_now(device, DATA, memory := device.allocate(DATA.size))
    return memory


def test_a_part_of_a_part_is_the_same_bytes(device):
    memory, step = filled(device), device.alignment
    device.compute.put(Zero(memory.part(step, 4 * step).part(2 * step, 7)))
    device.compute.mark().wait()
    want = DATA.copy()
    want[3 * step :][:7] = 0
    np.testing.assert_array_equal(contents(device, memory), want)


def test_a_mapping_is_written_piece_by_piece(device, monkeypatch):
    monkeypatch.setattr(arrays, "_LARGEST_MAPPING", 2048)
    write_mapped(device, DATA, memory := device.allocate(DATA.size))
    np.testing.assert_array_equal(contents(device, memory), DATA)


def test_one_queue_waits_for_the_other_and_both_keep_the_hosts_time(device):
    memory, pinned = device.allocate(DATA.size), device.allocate_pinned(DATA.size)
    before = time.monotonic_ns()
    upload = device.copies.put_timed(Transfer(DATA, memory))
    device.compute.wait_for(device.copies.mark())
    download = device.compute.put_timed(Transfer(memory, pinned))
    device.compute.mark().wait()
    np.testing.assert_array_equal(pinned, DATA)
    times = [before, *upload.span(), *download.span(), time.monotonic_ns()]
    assert min(np.diff(times)) > -1e6  # Two clocks are never quite aligned.


def test_a_peer_is_read_directly(device, other_gpu):
    other = find_gpu(other_gpu)
    if not other.is_peer(device):
        pytest.skip("the two devices are no peers")
    transfer_now(other, filled(device), memory := other.allocate(DATA.size))
    np.testing.assert_array_equal(contents(other, memory), DATA)


def test_sizes_are_checked(device):
    with pytest.raises(ShapeError, match="5,000 bytes cannot be copied into a buffer of 4,999"):
        transfer_now(device, DATA, device.allocate(DATA.size - 1))


def test_too_much_memory_is_a_clear_error_and_the_device_lives_on(device):
    with pytest.raises(OutOfMemoryError, match=device.name):
        device.allocate(1 << 50)
    np.testing.assert_array_equal(contents(device, filled(device)), DATA)


def test_a_number_that_is_too_high_lists_the_devices(gpu):
    with pytest.raises(DeviceError, match=f"there is no device '.*:99'. This machine has {gpu}"):
        find_gpu(gpu.replace(":0", ":99"))


def test_a_target_leads_back_to_its_device(device):
    assert gpu_for(device.target) is device


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_is_refused_and_does_not_hang(device):
    def check():
        with pytest.raises(DeviceError, match="forked after its driver was loaded"):
            contents(device, memory)

    memory = filled(device)
    in_forked_child(check)


def test_ctrl_c_waits_for_a_transfer_before_its_memory_can_go(device, monkeypatch):
    put, mark, calls = device.copies.put, device.copies.mark, []

    def interrupted(command):
        put(command)
        raise KeyboardInterrupt

    memory, array = filled(device), np.zeros_like(DATA)
    monkeypatch.setattr(device.copies, "put", interrupted)
    monkeypatch.setattr(device.copies, "mark", lambda: calls.append("mark") or mark())
    with pytest.raises(KeyboardInterrupt):
        transfer_now(device, memory, array)
    assert calls == ["mark"]
    np.testing.assert_array_equal(array, DATA)
