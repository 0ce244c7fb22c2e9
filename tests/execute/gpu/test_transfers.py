"""The ways of a caller's inputs and outputs, and what a copy and the kernels around it wait for."""

import mmap
import weakref
from collections import defaultdict
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

import glasswork as gw
from glasswork.devices.gpu import Launch, Transfer
from glasswork.devices.gpus import find_gpu
from glasswork.execute.gpu import arrays, pinned, queues
from tests.support.forks import in_forked_child
from tests.support.tiny_models import onnx_model, python

LARGE = pinned.SMALL_BYTES // 4 + 1000  # elements
# Handlers run in reverse, so this one comes after those of the finalisers.
AT_EXIT = """
import atexit, sys
atexit.register(lambda: on_gpu(gpu, np.zeros(2)) and print(kept.to_host()))
import numpy as np
from glasswork.devices.gpus import find_gpu
from glasswork.execute.gpu.arrays import on_gpu

gpu = find_gpu(sys.argv[1])
kept = on_gpu(gpu, np.ones(2))
"""


@pytest.fixture(scope="module")
def negate(gpu):
    graph = "negate (float[n] x) => (float[n] y) { y = Neg(x) }"
    model = gw.load(onnx_model(graph), device=gpu, shapes={"x": "1..999999"})
    return lambda x: model.run({"x": x})["y"]


def numbers(count, first=0):
    return np.arange(first, first + count, dtype=np.float32)


class Log:
    """All that a GPU's two queues are given, and for each command those that must have finished before it."""

    def __init__(self, device, monkeypatch):
        self.commands, self.before = [], []
        self._finished = defaultdict(set)  # by now, for each queue and for the host
        for queue in (device.compute, device.copies):
            for name in ("put", "replay", "mark", "wait_for"):
                noting = partial(getattr(self, f"_{name}"), self._finished[queue], getattr(queue, name))
                monkeypatch.setattr(queue, name, noting)

    def _put(self, finished, put, command):
        finished |= self._finished["host"]
        self.before.append(set(finished))
        finished.add(len(self.commands))
        self.commands.append(command)
        put(command)

    _replay = _put

    def _mark(self, finished, mark):
        return _Mark(mark(), set(finished), self._finished["host"])

    def _wait_for(self, finished, wait_for, mark):
        finished |= mark.finished
        wait_for(mark.event)

    def numbers(self, kind):
        return [k for k, command in enumerate(self.commands) if isinstance(command, kind)]

    def host_arrays(self):
        return [x for k in self.numbers(Transfer) for x in self.commands[k] if isinstance(x, np.ndarray)]


class _Mark:
    def __init__(self, event, finished, host):
        self.event, self.finished, self._host = event, finished, host

    def wait(self):
        self._host |= self.finished
        self.event.wait()


@pytest.fixture
def pins(gpu, monkeypatch):
    """Gets all the pinned memory that is allocated, with pools that start empty."""
    device, made = find_gpu(gpu), []
    allocate = device.allocate_pinned
    monkeypatch.setattr(device, "allocate_pinned", lambda n: made.append(allocate(n)) or made[-1])
    monkeypatch.setattr(pinned._pool, "_blocks", [])
    return made


@pytest.mark.parametrize("count", [5, LARGE])
def test_every_transfer_is_pinned_and_a_call_that_comes_again_pins_nothing(
    negate, gpu, pins, monkeypatch, count
):
    monkeypatch.setattr(queues.Lease, "staging", _fresh_staging(queues.Lease.staging))
    negate(numbers(count))
    made, log = len(pins), Log(find_gpu(gpu), monkeypatch)
    result = negate(numbers(count, 3))
    np.testing.assert_array_equal(result, -numbers(count, 3))
    assert len(pins) == made
    assert [any(np.shares_memory(x, pin) for pin in pins) for x in log.host_arrays()] == [True, True]
    assert np.shares_memory(result, log.host_arrays()[1]) == (count == LARGE)


def _fresh_staging(staging):
    """A lease may have pinned memory from earlier tests."""
    test = object()
    return lambda lease, gpu, key, nbytes: staging(lease, gpu, (test, key), nbytes)


def test_a_result_is_kept_by_any_view_and_beyond_the_bound_results_come_in_pieces(negate, pins, monkeypatch):
    monkeypatch.setattr(pinned, "_MOST_BYTES", 4 * pinned.SMALL_BYTES)  # two results
    monkeypatch.setattr(arrays, "_PIECE_BYTES", 1 << 16)
    views = [memoryview(negate(numbers(LARGE, k))[1:].view(np.int32)) for k in range(4)]
    for k, view in enumerate(views):
        np.testing.assert_array_equal(np.asarray(view).view(np.float32), -numbers(LARGE, k)[1:])
    assert [any(np.shares_memory(x, pin) for pin in pins) for x in views] == [True, True, False, False]
    del views, view
    larger = negate(numbers(3 * LARGE))  # for which the idle blocks make room
    np.testing.assert_array_equal(larger, -numbers(3 * LARGE))
    assert [np.shares_memory(larger, block.bytes) for block in pinned._pool._blocks] == [True]


def test_what_is_too_large_to_pin_is_left_to_the_driver(negate, pins, monkeypatch):
    monkeypatch.setattr(pinned, "_MOST_BYTES", 0)
    monkeypatch.setattr(queues, "_LARGEST_STAGED", 100)
    for count in (50, 9 * LARGE):
        np.testing.assert_array_equal(negate(numbers(count)), -numbers(count))
    assert pins == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_has_a_result_to_itself(negate):
    def check():
        np.testing.assert_array_equal(result, -numbers(LARGE))
        result[:] = 0

    result = negate(numbers(LARGE))
    in_forked_child(check)
    np.testing.assert_array_equal(result, -numbers(LARGE))


def test_pages_that_cannot_be_replaced_are_an_error():
    with pytest.raises(OSError, match=r"result from a GPU.*Invalid argument"):
        pinned._make_private(np.frombuffer(mmap.mmap(-1, 100), np.uint8)[1:])  # not the start of a page


def test_a_jitted_function_is_one_replay_wherever_its_arguments_lie_and_keeps_none(gpu, monkeypatch):
    device, step = find_gpu(gpu), gw.jit(lambda x, y: (x - gw.sum(y), gw.sum(x) * y), device=gpu)
    hosts = [numbers(8, k) for k in range(3)]
    tensors = [gw.realize(gw.asarray(x).to_device(gpu)) for x in hosts]
    pairs = [(0, 1), (0, 1), (0, 1), (1, 0), (2, 2), (0, 2)]
    results = [step(tensors[a], tensors[b]) for a, b in pairs[:2]]
    with monkeypatch.context() as patch:
        log = Log(device, patch)
        results += [step(tensors[a], tensors[b]) for a, b in pairs[2:]]
    assert len(log.commands) == 4 and len(set(log.commands)) == 1 and not log.numbers(Launch)
    for (a, b), got in zip(pairs, results, strict=True):
        x, y = hosts[a], hosts[b]
        np.testing.assert_array_equal([np.asarray(each) for each in got], [x - y.sum(), x.sum() * y])
    memory = weakref.ref(tensors[2].held.array.memory)
    del tensors, results, got
    arrays._spares(device).release()
    assert memory() is None


@pytest.mark.parametrize(("memory_bytes", "allocations"), [(80 << 30, 1), (2 << 30, 3)])
def test_large_results_are_reused_on_a_large_gpu(memory_bytes, allocations):
    gpu = Mock(memory_bytes=memory_bytes, allocate=Mock(side_effect=lambda nbytes: Mock(nbytes=nbytes)))
    gpu.name = "mock:0"
    for _ in range(3):
        arrays.GpuArray(gpu, (1 << 30,), np.dtype(np.uint8))
    assert gpu.allocate.call_count == allocations


def test_spare_memory_is_freed_before_an_allocation_fails(gpu, monkeypatch):
    device = find_gpu(gpu)
    spare, allocate = (
        weakref.ref(arrays.GpuArray(device, (12345,), np.dtype(np.uint8)).memory),
        device.allocate,
    )
    assert spare() is not None
    monkeypatch.setattr(device, "allocate", lambda nbytes: allocate(1 << 60 if spare() else nbytes))
    assert arrays.allocate_on(device, 64).nbytes == 64


def test_nothing_orders_a_copy_and_the_kernels_that_do_not_touch_it(gpu, monkeypatch):
    """The host's own waits count too, so the two queues are free to run them at once."""

    @gw.jit
    def relay(x):
        first = gw.sum(x, axis=0)
        aside = (first.to_device("cpu") * 2).to_device(gpu)
        return gw.max(x * first, axis=1)[:, None] + aside

    host = numbers(12).reshape(3, 4)
    x = gw.realize(gw.asarray(host).to_device(gpu))
    log = Log(find_gpu(gpu), monkeypatch)
    result = relay(x)
    (download, upload), (producer, bystander, reader) = log.numbers(Transfer), log.numbers(Launch)
    assert log.before[download] == log.before[bystander] == {producer}
    assert log.before[upload] == {producer, download}
    assert upload in log.before[reader]
    assert result.tolist() == ((host * host.sum(0)).max(1)[:, None] + 2 * host.sum(0)).tolist()


def test_an_array_keeps_its_memory_while_the_interpreter_exits(gpu):
    done = python("-c", AT_EXIT, gpu)
    assert done.stdout == "[1. 1.]\n", done.stderr
