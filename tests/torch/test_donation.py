"""Inputs and buffers that a compiled function changes. Eager mode says what they and the results must be."""

import pytest

import glasswork as gw
from glasswork.execute.executable import Executable
from glasswork.trace.reader import read_trace
from tests.support.pytorch import assert_same, compiled, torch

pytestmark = pytest.mark.slow


def by_index_copy(cache, at, new):
    return cache.index_copy_(2, at, new).sum(2)


def by_assignment(cache, at, new):
    cache[:, :, at] = new
    return cache[:, :, :4] * 2


def by_slice(cache, at, new):
    cache[:, :, 3:4] = new


def by_indices_that_lie_apart(cache, at, new):
    cache[torch.arange(2), :, torch.cat([at, at + 1])] = new[:, :, 0]


def twice(cache, at, new):
    cache.index_copy_(2, at, new)
    cache.index_add_(2, at + 1, new)
    return cache


def with_a_copy_as_the_result(cache, at, new):
    result = cache.index_copy(2, at, new)
    cache.copy_(result)
    return result


def with_the_old_value_as_the_result(cache, at, new):
    old = cache.clone()
    cache.index_copy_(2, at, new)
    return old


def with_another_update_as_the_result(cache, at, new):
    result = cache.index_copy(2, at, new)
    cache.zero_()
    return result


def with_the_old_value_read_later(cache, at, new):
    old = cache.clone()
    cache.index_copy_(2, at, new)
    return old + torch.rand_like(cache * 2) * 0


def from_its_own_rows(cache, at, new):
    cache[:, :, 1:] = cache[:, :, :-1] + new


def arguments(step):
    return torch.tensor([step]), torch.randn(2, 3, 1, 8)


def check_steps(function, make=lambda x: x, **options):
    """Compares the results after the last step, so that one which aliases the cache shows."""
    start = torch.randn(2, 3, 64, 8)
    fast, ours, theirs = compiled(function, **options), make(start.clone()), make(start.clone())
    steps = [arguments(step) for step in range(3)]
    assert_same([fast(ours, *x) for x in steps], [function(theirs, *x) for x in steps])
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    "function", [by_index_copy, by_assignment, by_slice, by_indices_that_lie_apart, twice]
)
def test_a_cache_is_written_where_it_lies(function, monkeypatch):
    runs, run = [], Executable.run

    def spy(self, *args):
        runs.append((self.program, run(self, *args)))
        return runs[-1][1]

    monkeypatch.setattr(Executable, "run", spy)
    check_steps(function)
    cache = torch.randn(2, 3, 64, 8)
    compiled(function)(cache, *arguments(0))
    program, results = runs[-1]
    (name,) = program.main.aliases
    assert results[name].ctypes.data == cache.data_ptr()
    assert all(step.type.shape != cache.shape for step in program.steps)


@pytest.mark.parametrize(
    "function",
    [
        with_a_copy_as_the_result,
        with_the_old_value_as_the_result,
        with_another_update_as_the_result,
        with_the_old_value_read_later,
        from_its_own_rows,
    ],
)
def test_no_other_value_is_overwritten(function):
    check_steps(function)


@pytest.mark.parametrize("make", [lambda x: x[:, :, ::2], lambda x: x.mT.contiguous().mT])
def test_a_cache_may_have_any_strides(make):
    check_steps(by_index_copy, make)


def test_a_cache_is_updated_from_a_gpu(gpu):
    check_steps(by_index_copy, options={"device": gpu})


def test_arguments_may_begin_to_overlap():
    def function(rows, source):
        rows[1:] = source * 2

    fast, ours = compiled(function), torch.randn(64, 8)
    fast(torch.randn(64, 8), torch.randn(63, 8))
    theirs = ours.clone()
    fast(ours, ours[:-1])
    function(theirs, theirs[:-1])
    assert_same(ours, theirs)


def test_a_bad_index_changes_no_row():
    cache = torch.randn(2, 3, 64, 8)
    before = cache.clone()
    with pytest.raises(IndexError):
        compiled(by_index_copy)(cache, *arguments(64))
    assert_same(cache, before)


class Memory(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)
        self.register_buffer("rows", torch.randn(32, 8))

    def write(self, at, x):
        y = self.linear(x)
        self.rows[at] = y.detach()
        return y

    def read(self, x):
        return x @ self.rows.T


@pytest.mark.parametrize("is_training", [False, True])
def test_other_graphs_and_autograd_see_a_buffer_change(is_training, tmp_path):
    memory, x = Memory(), torch.randn(2, 8)
    read, write = compiled(memory.read), compiled(memory.write)
    saved = memory.read(x.clone().requires_grad_()).sum()
    with torch.set_grad_enabled(is_training), gw.record(tmp_path / "run.gwtrace"):
        for step in range(2):
            read(x)
            y = write(torch.tensor([step, 9]), x + step)
            assert_same(memory.rows[[step, 9]], y.detach())
            assert_same(read(x), memory.read(x))
    assert ("rows",) in [x.request.donated for x in read_trace(tmp_path / "run.gwtrace").compilations]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()
