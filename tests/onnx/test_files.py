"""A loaded model keeps its results or raises an error, whatever happens to its files."""

import ctypes
import gc
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import glasswork as gw
from glasswork.errors import ModelError
from glasswork.support import reading
from glasswork.support.reading import HeldFile
from glasswork.support.system import watch
from tests.support.onnx_models import ModelBuilder, normal

IDS = np.array([3, 40000, 17])
TABLE, MATRIX = normal(1 << 16, 32), normal(32, 48)
WANT = TABLE[IDS] @ MATRIX

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify and /proc")


def save(folder, scale=1, is_external=False):
    """Returns the model's path, and that of the file that holds its weights."""
    builder = ModelBuilder()
    rows = builder.node("Gather", TABLE * scale, builder.input(IDS, ["n"]))
    model = builder.model(builder.node("MatMul", rows, MATRIX * scale))
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=is_external, location="m.data")
    return folder / "m.onnx", folder / ("m.data" if is_external else "m.onnx")


def check(model):
    (got,) = model.run({"x0": IDS}).values()
    np.testing.assert_allclose(got, WANT, rtol=1e-4, atol=1e-4)


def overwrite_unseen(path, other):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def overwrite_unseen_and_delete(path, other):
    overwrite_unseen(path, other)
    path.unlink()


def write_through_a_mapping(path, other):
    before = path.stat()
    np.memmap(path, np.uint8, "r+")[:] = np.fromfile(other, np.uint8)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


WRITES = {
    "overwrite": lambda path, other: path.write_bytes(other.read_bytes()),
    "truncate": lambda path, other: os.truncate(path, 100),
    "same mtime": overwrite_unseen,
    "mapping": write_through_a_mapping,
    "same mtime, deleted": overwrite_unseen_and_delete,
}
HARMLESS = {
    "replace": lambda path, other: other.replace(path),
    "rename": lambda path, other: path.rename(path.with_name("moved")),
    "delete": lambda path, other: path.unlink(),
    "link": lambda path, other: os.link(path, path.with_name("twin")),
    "chmod": lambda path, other: path.chmod(0o400),
}


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("change", [*WRITES, *HARMLESS])
def test_a_change_to_the_weights_file(tmp_path, change, is_external):
    path, weights = save(tmp_path / "old", 1, is_external)
    used = gw.load(path)
    check(used)
    waiting = gw.load(path)  # It finds its plan in the cache, and has read no weight yet.
    (WRITES | HARMLESS)[change](weights, save(tmp_path / "new", 2, is_external)[1])
    check(used)
    if change in HARMLESS:
        check(waiting)
    else:
        with pytest.raises(ModelError, match=r"m.onnx: .* was overwritten after it was loaded"):
            check(waiting)


def test_a_write_in_the_middle_of_a_read_is_noticed(tmp_path, monkeypatch):
    (path := tmp_path / "w").write_bytes(b"a" * 8192)
    file, preadv = HeldFile(path, "the file"), os.preadv

    def interrupted(descriptor, buffers, offset):
        count = preadv(descriptor, [buffers[0][:4096]], offset)
        path.write_bytes(b"b" * 8192)
        return count

    monkeypatch.setattr(os, "preadv", interrupted)
    with pytest.raises(ModelError, match="overwritten"):
        file.read(0, 8192)


@pytest.fixture(params=["disk", "memory"])
def path(request, tmp_path):
    """A file of 200,000 sevens. In memory, a write through a mapping may move no timestamp."""
    if request.param == "memory" and not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs /dev/shm")
    with tempfile.TemporaryDirectory(dir=tmp_path if request.param == "disk" else "/dev/shm") as folder:
        (path := Path(folder, "w")).write_bytes(b"\7" * 200_000)
        yield path


@pytest.fixture(params=["all", "no inotify", "no lease"])
def system(request, monkeypatch):
    """Only a file's owner gets a lease, and a user may have used up the inotify instances."""
    if request.param == "no inotify":
        monkeypatch.setattr(reading, "watch_writes", lambda descriptor: None)
    if request.param == "no lease":
        monkeypatch.setattr(watch, "_has_writer", lambda descriptor: None)
    return request.param


@pytest.mark.parametrize("is_mapped_first", [True, False])
def test_a_write_through_a_mapping_is_noticed(path, system, is_mapped_first):
    if is_mapped_first:
        mapping = np.memmap(path, np.uint8, "r+")
        mapping[:] = 7  # From now on its pages take writes without a fault.
    file = HeldFile(path, "the file")
    assert set(file.read(100, 199_900)) == {7}
    if not is_mapped_first:
        mapping = np.memmap(path, np.uint8, "r+")
    mapping[70_000] += 1
    with pytest.raises(ModelError, match="overwritten"):
        file.read(69_999, 2)


@pytest.mark.parametrize("is_mapped", [True, False])
def test_a_deletion_does_not_hide_a_write_with_the_old_mtime(path, system, is_mapped):
    file, before = HeldFile(path, "the file"), path.stat()
    if is_mapped:
        np.memmap(path, np.uint8, "r+")[199_999] += 1
    else:
        path.write_bytes(b"\7" * 199_999 + b"\0")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    path.unlink()
    with pytest.raises(ModelError, match="overwritten"):
        file.read(0, 200_000)


@pytest.mark.parametrize("has_writer", [True, False])
def test_any_part_of_an_unchanged_file_is_read_after_its_deletion(path, system, has_writer):
    path.write_bytes(data := np.random.default_rng(0).bytes(3 << 16))
    with path.open("r+b" if has_writer else "rb"):
        file = HeldFile(path, "the file")
        path.unlink()
        for start, stop in [(0, 0), (0, len(data)), (5, 1 << 16), (65_535, 131_073), (len(data), len(data))]:
            assert file.read(start, stop - start).tobytes() == data[start:stop]


@linux_only
def test_a_file_that_nothing_can_write_to_unseen_is_not_read_when_opened(path, monkeypatch):
    monkeypatch.setattr(reading, "read_at", None)
    assert len(HeldFile(path, "the file")) == 200_000


@linux_only
def test_no_other_thread_meets_a_lease(path):
    """One that waited for the lease while it held the GIL would stop the process for 45 seconds."""
    opener = ctypes.PyDLL(None).open
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(lambda: [HeldFile(path, "the file").path for _ in range(20)])
        while not opening.done():
            descriptor = opener(bytes(path), os.O_WRONLY | os.O_NONBLOCK)
            assert descriptor >= 0
            os.close(descriptor)
        assert opening.result() == [path] * 20


def test_a_temporary_file_may_be_closed_after_the_load(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        file.write(save(tmp_path / "old")[0].read_bytes())
        file.flush()
        model = gw.load(file.name)
    check(model)


@linux_only
def test_a_file_closes_with_its_last_reference_and_leaves_anothers_watch(tmp_path):
    (path := tmp_path / "w").write_bytes(b"abcd")
    gc.collect()
    before = len(list(Path("/proc/self/fd").iterdir()))
    first, second = HeldFile(path, "first"), HeldFile(path, "second")
    del first
    path.unlink()
    array = second.read(1, 2)
    assert np.shares_memory(array[1:], second.read(1, 2))
    del second
    assert (len(list(Path("/proc/self/fd").iterdir())), array.tobytes()) == (before, b"bc")
