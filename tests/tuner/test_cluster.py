"""A real scheduler and real workers, all on the loopback interface."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

import glasswork as gw
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.database import open_database
from glasswork.engine.options import resolve
from glasswork.errors import OptionError
from glasswork.tuner.cluster import client as cluster
from glasswork.tuner.search import higher, kernels
from tests.support.dense import W, dense, dense_feeds
from tests.support.tiny_models import onnx_model
from tests.support.tools import missing

pytestmark = pytest.mark.usefixtures("cache")
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack, self.workers = folder, stack, {}
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--scheduler-file", folder / "scheduler.json"
        )
        _wait(lambda: (folder / "scheduler.json").read_text().endswith("}"))
        self.address = json.loads((folder / "scheduler.json").read_text())["address"]

    def add_workers(self, count, **environment):
        from distributed import Client

        flags = ["--no-nanny", "--nthreads", "1", "--local-directory", self._folder]
        started = {
            x.pid: x
            for x in (self._start("worker", self.address, *flags, **environment) for _ in range(count))
        }
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=120)
            self.workers = {address: started[pid] for address, pid in client.run(os.getpid).items()}

    def _start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *_LOOPBACK]
        variables = os.environ | {"TMPDIR": str(self._folder)} | environment
        process = self._stack.enter_context(
            subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL)
        )
        self._stack.callback(process.kill)
        return process


def _wait(condition):
    for _ in range(1200):
        try:
            if condition():
                return
        except FileNotFoundError:
            pass
        time.sleep(0.1)
    pytest.fail("it did not happen in two minutes")


@pytest.fixture
def dask(tmp_path, monkeypatch):
    try:
        import distributed  # noqa: F401
    except ImportError:
        missing("needs distributed")
    monkeypatch.setattr(higher, "_MOST_VALUES", 0)
    monkeypatch.setattr("glasswork.tuner.measure.races._MOST_ROUNDS", 30)
    with ExitStack() as stack:
        yield Cluster(tmp_path, stack)


def after_sending(monkeypatch, act):
    """Calls `act` with the number and worker of each search that is sent, and lists the sends and replies."""
    send, reply, events = cluster.Cluster._send, cluster.Cluster._reply, []

    def sending(self, turn, worker, *rest):
        flight = send(self, turn, worker, *rest)
        events.append("sent")
        act(events.count("sent"), worker)
        return flight

    monkeypatch.setattr(cluster.Cluster, "_send", sending)
    monkeypatch.setattr(cluster.Cluster, "_reply", lambda *x: events.append("back") or reply(*x))
    return events


def test_a_killed_workers_kernel_goes_to_the_other(dask, poor_default, monkeypatch, tmp_path):
    dask.add_workers(2)

    def kill_the_first(number, worker):
        if number == 1:
            _wait(lambda: any(tmp_path.glob("glasswork-tuner-*.lock")))  # It has begun.
            dask.workers[worker].kill()

    events = after_sending(monkeypatch, kill_the_first)
    monkeypatch.setattr("glasswork.tuner.session.room_to_gain", lambda x, _: dict.fromkeys(x.kernels, 1))
    monkeypatch.setattr(kernels, "Judge", None)  # Nothing may be searched here.
    graph = "g (float[64, 128] x) => (float[64, 96] y) { h = MatMul(x, a) \n y = MatMul(h, b) }"
    model = gw.load(onnx_model(graph, a=W, b=W[:, :96]), threads=1)
    with pytest.warns(gw.GlassworkWarning, match="is lost. Its kernel is searched again"):
        tuning = gw.tune(model, trials=30, cluster=dask.address)
    assert events == ["sent", "back"] * 3  # The workers share a machine, so they never measure at once.
    assert (tuning.trials, tuning.rejected, len(tuning.trees)) == (30, 0, 2)
    assert tuning.tuned_ms < tuning.default_ms


def test_ctrl_c_ends_the_searches_under_way_and_keeps_their_best(dask, poor_default, monkeypatch, tmp_path):
    """Left alone, the search would outlast the wait for its reply."""
    dask.add_workers(1)
    collect, pressed = cluster.Cluster._collect, []

    def interrupted(self, *rest):
        if not pressed:
            _wait(lambda: any(tmp_path.glob("glasswork-tuner-*.lock")))
            pressed.append(True)
            raise KeyboardInterrupt
        return collect(self, *rest)

    monkeypatch.setattr(cluster.Cluster, "_collect", interrupted)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 60)
    with pytest.raises(KeyboardInterrupt):
        gw.tune(gw.load(dense(), threads=1), dense_feeds(), trials=10**6, cluster=dask.address)
    with next(tmp_path.glob("glasswork-tuner-*.lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A search holds it.
    assert open_database(resolve({}), find_target("native"), 1).read("trees")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_without_the_cluster_the_search_goes_on_here(dask, monkeypatch, victim):
    dask.add_workers(1)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 3)
    after_sending(
        monkeypatch, lambda _, at: (dask.workers[at] if victim == "worker" else dask.scheduler).kill()
    )
    with pytest.warns(gw.GlassworkWarning) as warnings:
        tuning = gw.tune(gw.load(dense()), dense_feeds(), trials=5, cluster=dask.address)
    assert "the search goes on here" in str(warnings[-1].message)
    assert tuning.trials == 5


@pytest.mark.slow
def test_a_worker_for_another_target_is_not_used(dask, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from glasswork.support.system import host\nhost.cache_bytes = lambda level: 12345 * level\n"
    )
    dask.add_workers(1, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    with pytest.raises(OptionError, match=r"no worker like this machine.* the target"):
        gw.tune(gw.load(dense()), dense_feeds(), trials=5, cluster=dask.address)


def test_an_address_with_no_scheduler_is_an_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent, pytest.raises(OptionError, match="no dask scheduler answers"):
        silent.bind(("127.0.0.1", 0))
        gw.tune(gw.load(dense()), dense_feeds(), cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(OptionError, match="extra 'cluster'"):
        gw.tune(gw.load(dense()), dense_feeds(), cluster="unused")
