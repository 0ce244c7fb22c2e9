import gc
from pathlib import Path

import numpy as np
import pytest

from glasswork.errors import OutOfMemoryError
from glasswork.support import memory
from glasswork.support.memory import ALIGNMENT, HUGE_PAGE, address, allocate


def is_mapped(at):
    spans = [line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines()]
    return any(int(low, 16) <= at < int(high, 16) for low, high in spans)


@pytest.mark.parametrize("nbytes", [0, 1, 63, 4097, HUGE_PAGE - 1, HUGE_PAGE, 2 * HUGE_PAGE + 5])
def test_blocks_are_aligned_writable_and_apart(nbytes):
    blocks = [allocate(nbytes) for _ in range(5)]
    for n, block in enumerate(blocks):
        block[:] = n
    for n, block in enumerate(blocks):
        assert (block.dtype, block.shape) == (np.uint8, (nbytes,))
        assert block.ctypes.data % (ALIGNMENT if nbytes < HUGE_PAGE else HUGE_PAGE) == 0
        assert (block == n).all()


def test_a_large_block_goes_back_to_the_system_with_its_last_view():
    view = allocate(8 * HUGE_PAGE)[4 * HUGE_PAGE :].view(np.float32)
    at = address(view)
    gc.collect()
    assert is_mapped(at)
    del view
    assert not is_mapped(at)


def test_address_is_numpys_data_pointer():
    table = np.zeros((5, 7))
    for array in (
        table,
        table[2:, 3:],
        table.T[::-1],
        table[:0],
        np.array(1),
        np.frombuffer(b"read only", "u1"),
    ):
        assert address(array) == array.ctypes.data


def test_more_than_the_limit_is_refused_before_the_system_is_asked(monkeypatch):
    monkeypatch.setattr(memory, "_memory_bytes", lambda: 3_000_000)
    with pytest.raises(OutOfMemoryError, match=r"4,000,000 bytes .* 3,000,000"):
        allocate(4_000_000)


def test_a_refusal_by_the_system_is_the_same_error(monkeypatch):
    monkeypatch.setattr(memory, "_memory_bytes", lambda: 1 << 62)
    with pytest.raises(OutOfMemoryError, match="the system refused"):
        allocate(1 << 60)  # more than an address space holds
