import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes.util import find_library
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from glasswork.devices.cpu.driver import MAX_THREADS, CpuLaunch, Driver, Failure, Table, driver_source
from glasswork.devices.cpu.llvm import assembly, compile_object, load
from glasswork.devices.cpu.targets import find_target
from glasswork.support.memory import address, allocate
from tests.support.forks import in_forked_child
from tests.support.tiny_models import python
from tests.support.tools import missing

STRIDE = 64
THREADS = [1, 2, 3, 4 * os.cpu_count() + 1]


@cache
def kernels():
    return compile_object(Path(__file__).with_name("driver_kernels.ll").read_text(), find_target("native"))


@cache
def driver():
    return Driver(compile_object(driver_source(), find_target("native")))


def launch(kernel, tasks, *args):
    """Arrays and numbers as offsets from slot 0, which `run` sets to 0."""
    words = [address(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    return CpuLaunch(load(kernels(), kernel), tasks, [(0, word) for word in words])


def run(launches, threads, times=None, spans=None):
    scratch = allocate(min(threads, MAX_THREADS) * STRIDE)
    return driver().run(Table(launches), [0], address(scratch), STRIDE, threads, times, spans)


def mixing_table(size, steps):
    """Each step reads one half of slot 0's buffer and writes the other. Slot 1 is the size."""
    halves = [(0, 0), (0, 8 * size)]
    mix = load(kernels(), "mix")
    return Table(CpuLaunch(mix, size, [halves[1 - n % 2], halves[n % 2], (1, 0)]) for n in range(steps))


def check_mixing(table, size, threads, seed=0):
    want = np.random.default_rng(seed).integers(1 << 62, size=size)
    buffer = np.stack([want, want])
    scratch = np.zeros((threads + 1, STRIDE), np.uint8)
    assert driver().run(table, [address(buffer), size], address(scratch), STRIDE, threads) is None
    for _ in range(table.steps):
        want = 3 * want + want[::-1] + 1
    np.testing.assert_array_equal(buffer[table.steps % 2], want)
    assert not scratch[threads].any()


def check_threads_meet(threads):
    arrived, places = np.zeros(1, np.int64), np.zeros(threads, np.int64)
    assert run([launch("meet", threads, arrived, threads, places)], threads) is None
    assert sorted(places - places.min()) == [k * STRIDE for k in range(threads)]


def thread_ids():
    return {int(name) for name in os.listdir("/proc/self/task")}


def state_and_ticks(thread):
    fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
    return fields[0], int(fields[11]) + int(fields[12])


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def pool_held_by_another_call():
    arrived, places = np.zeros(1, np.int64), np.zeros(2, np.int64)
    with ThreadPoolExecutor(1) as executor:
        holder = executor.submit(run, [launch("meet", 2, arrived, 3, places)], 2)
        wait_until(lambda: arrived[0] == 2)
        try:
            yield
        finally:
            arrived[0] = 3
        assert holder.result() is None


@pytest.mark.parametrize("threads", THREADS)
def test_every_task_runs_exactly_once(threads):
    sizes = [
        0,
        1,
        2,
        3,
        0,
        7,
        1,
        1,
        64,
        1000,
        (1 << 20) - 1,
        1 << 20,
        (2 << 20) + 5,
    ]  # the last two in batches
    counts = [np.zeros(size + 8, np.int64) for size in sizes]
    assert run([launch("count", len(count) - 8, count) for count in counts], threads) is None
    for size, count in zip(sizes, counts, strict=True):
        np.testing.assert_array_equal(count, np.arange(size + 8) < size)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("size", [1, 2, 5, 200])
def test_a_step_sees_all_of_the_one_before(size, threads):
    check_mixing(mixing_table(size, 3001), size, threads)


@pytest.mark.parametrize("threads", THREADS)
def test_threads_work_at_once_each_with_its_own_scratch(threads):
    check_threads_meet(threads)


def test_wide_and_narrow_calls_alternate():
    table = mixing_table(16, 2)
    for number in range(2000):
        check_mixing(table, 16, [8, 2, 1, 3, 2][number % 5], seed=number)


def test_more_threads_than_the_pool_has_seats():
    def check():
        counts = np.zeros(4 * MAX_THREADS, np.int64)
        assert run([launch("count", len(counts), counts)], 2 * MAX_THREADS) is None
        assert (counts == 1).all()
        assert len(thread_ids()) <= MAX_THREADS

    in_forked_child(check)


def test_an_empty_table():
    assert run([], 2) is None


@pytest.mark.parametrize("threads", THREADS)
def test_the_lowest_failure_is_reported_and_later_steps_do_not_run(threads):
    rng = np.random.default_rng(threads)
    for _ in range(100):
        codes = (rng.integers(1, 1000, 50) * (rng.random(50) < 0.2)).astype(np.int32)
        codes[-1] = 7
        before, after = np.zeros((2, 9), np.int64)
        steps = [launch("count", 9, before), launch("fail", 50, codes), launch("count", 9, after)]
        lowest = np.flatnonzero(codes)[0]
        assert run(steps, threads) == Failure(step=1, code=codes[lowest], detail=-lowest)
        assert (before == 1).all()
        assert not after.any()


def test_many_callers_share_one_table():
    table = mixing_table(33, 50)
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda seed: check_mixing(table, 33, 1 + seed % 4, seed), range(800)))


def test_a_caller_does_not_wait_for_a_busy_pool():
    with pool_held_by_another_call():
        check_mixing(mixing_table(33, 50), 33, threads=2)


def test_the_child_of_a_fork_gets_a_pool_of_its_own():
    check_threads_meet(3)
    in_forked_child(lambda: check_threads_meet(3))
    with pool_held_by_another_call():
        in_forked_child(lambda: check_threads_meet(3))
    check_threads_meet(3)


def test_an_idle_pool_uses_no_cpu_and_wakes_again():
    def check():
        others = thread_ids()
        check_threads_meet(4)
        workers = sorted(thread_ids() - others)
        assert len(workers) == 3
        wait_until(lambda: all(state_and_ticks(worker)[0] == "S" for worker in workers))
        asleep = list(map(state_and_ticks, workers))
        time.sleep(0.3)
        assert list(map(state_and_ticks, workers)) == asleep
        check_threads_meet(4)

    in_forked_child(check)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_call_longer_than_one_slice_runs_to_its_end(threads):
    counts = np.zeros(3, np.int64)
    assert run([launch("nap", threads, 30_000), launch("count", 3, counts)] * 8, threads) is None
    assert (counts == 8).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_call_between_steps(threads):
    def check():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        counts = np.zeros(3, np.int64)
        steps = [launch("nap", 3, 10_000), launch("count", 3, counts)] * 1000
        with pytest.raises(KeyboardInterrupt):
            run([launch("signal_process", 3, os.getpid(), signal.SIGINT), *steps], threads)
        stopped = counts.copy()
        assert stopped.min() == stopped.max() < 1000
        check_threads_meet(3)
        np.testing.assert_array_equal(counts, stopped)

    in_forked_child(check)


@pytest.mark.parametrize("threads", [1, 2])
def test_each_step_that_ran_gets_its_time(threads):
    times, codes = np.full(4, -1, np.int64), np.ones(2, np.int32)
    steps = [launch("nap", 2, 3000), launch("nap", 1, 1000), launch("fail", 2, codes), launch("nap", 1, 1)]
    assert run(steps, threads, times).step == 2
    assert (times[:3] >= [3_000_000, 1_000_000, 0]).all()  # a sleep is never shorter than asked
    assert times[3] == -1


@pytest.mark.parametrize("times", [np.zeros(1, np.int64), np.zeros(2, np.int32), np.zeros(4, np.int64)[::2]])
def test_times_that_cannot_hold_the_result_are_refused(times):
    with pytest.raises(ValueError, match="at least 2 elements"):
        run([launch("nap", 1, 0)] * 2, 1, times)


def test_each_thread_gets_a_span_in_each_step_that_it_worked_in():
    arrived, places, spans = np.zeros(1, np.int64), np.zeros(2, np.int64), np.zeros((2, 3, 2), np.int64)
    before = time.monotonic_ns()
    assert run([launch("meet", 2, arrived, 2, places), launch("nap", 1, 1000)], 2, spans=spans) is None
    meetings, (nap,) = (step[step[:, 0] > 0] for step in spans)
    assert len(meetings) == 2 and before <= meetings.min() and meetings[:, 0].max() <= meetings[:, 1].min()
    assert meetings.max() <= nap[0] <= nap[1] - 1_000_000 < time.monotonic_ns()


def test_spans_that_cannot_hold_the_result_are_refused():
    with pytest.raises(ValueError, match="1 x 2 x 2"):
        run([launch("nap", 2, 0)], 2, spans=np.zeros((1, 1, 2), np.int64))


PINNED_BY_OPENMP = """
import ctypes, json, os, sys
os.sched_setaffinity(0, json.loads(sys.argv[1]))  # as taskset does
import glasswork as gw, numpy
from glasswork.support.system.host import usable_cores

cores, others = usable_cores(), set(os.listdir("/proc/self/task"))
ctypes.CDLL("libgomp.so.1")
pinned = os.sched_getaffinity(0)
with gw.options(threads=2):
    gw.tanh(gw.asarray(numpy.ones(1 << 20, "float32"))).tolist()
workers = {tuple(sorted(os.sched_getaffinity(int(x)))) for x in set(os.listdir("/proc/self/task")) - others}
print(json.dumps([len(pinned), os.sched_getaffinity(0) == pinned, usable_cores() == cores, list(workers)]))
"""


@pytest.mark.parametrize("count", [1, 2])
def test_workers_have_all_allowed_cpus_when_openmp_pins_the_caller(count, monkeypatch):
    if not find_library("gomp"):
        missing("needs libgomp, from the system package libgomp1")
    cpus = sorted(os.sched_getaffinity(0))[-count:]
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    done = python("-c", PINNED_BY_OPENMP, json.dumps(cpus))
    assert json.loads(done.stdout or "0") == [1, True, True, [cpus]], done.stderr


def test_too_few_slots_are_refused():
    with pytest.raises(ValueError, match="reads 2 slots, but 1 were given"):
        driver().run(mixing_table(1, 1), [0], 0, 0, 1)


def test_on_arm_the_atomics_are_ordered_and_call_no_helpers():
    text = assembly(driver_source(), find_target("armv8-a"))
    assert {"ldar", "stlr", "ldaxr", "stlxr"} <= set(text.split())
    assert "__aarch64_" not in text
