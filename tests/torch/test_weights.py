import ctypes
import gc
import weakref

import numpy as np
import pytest

import glasswork as gw
from glasswork.engine.plan import watching
from glasswork.execute.launcher import Launcher
from glasswork.torch import storages, weights
from tests.support.pytorch import assert_same, compiled, torch

pytestmark = pytest.mark.slow

nn = torch.nn


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 4)).eval().requires_grad_(False)


@pytest.fixture
def launches(monkeypatch):
    """Gets an item for each routine that is run: one for a call, and more if it packs weights."""
    seen, run = [], Launcher.run
    monkeypatch.setattr(Launcher, "run", lambda *args: seen.append(1) or run(*args))
    return seen


def packs(launches, call):
    launches.clear()
    call()
    return len(launches) > 1


def fused_step(model):
    model[0].weight.grad = torch.ones_like(model[0].weight)
    torch.optim.Adam([model[0].weight], lr=0.5, fused=True).step()


def gather_statistics(model):
    model[1].train()(torch.randn(5, 16) + 3)
    model.eval()


WRITES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "one element through .data": lambda model: model[0].weight.data[3, 5].add_(1),
    "through NumPy": lambda model: model[2].weight.numpy().fill(0.25),
    "through DLPack": lambda model: np.from_dlpack(model[0].bias).fill(1),
    "through a raw pointer": lambda model: ctypes.memset(model[0].bias.data_ptr(), 0, 64),
    "through the storage": lambda model: model[2].bias.untyped_storage().fill_(0),
    "assigning .data": lambda model: setattr(model[0].weight, "data", torch.randn(16, 8)),
    "another parameter": lambda model: setattr(model[2], "bias", nn.Parameter(torch.randn(4), False)),
    "load_state_dict": lambda model: model.load_state_dict(network().state_dict()),
    "a fused optimiser": fused_step,
    "batch norm's statistics": gather_statistics,
}


def test_weights_are_packed_once_and_again_after_any_write(launches):
    model, x = network(), torch.randn(3, 8)
    fast = compiled(model)
    before = fast(x)
    kernels = gw.compile_count()
    for name, write in WRITES.items():
        assert not packs(launches, lambda: fast(x)), name
        write(model)
        want = model(x)
        assert not torch.allclose(want, before), name
        assert packs(launches, lambda: fast(x)), name
        assert_same(before := fast(x), want)
    assert gw.compile_count() == kernels


def test_a_write_is_seen_by_every_graph_that_reads_the_weight():
    model, x = network(), torch.randn(3, 8)
    whole, part = compiled(model), compiled(lambda x: model[0](x) + 1)
    whole(x), part(x)
    model[0].weight.data.neg_()
    assert_same([part(x), whole(x)], [model[0](x) + 1, model(x)])


def test_a_narrower_view_of_the_same_storage_is_another_weight():
    table = nn.Sequential(nn.Linear(8, 16, bias=False)).requires_grad_(False)
    fast, x = compiled(table), torch.randn(3, 8)
    whole = table[0].weight.data
    for rows in (4, 16):
        table[0].weight.data = whole[:rows]
        assert_same(fast(x), table(x))


def test_frozen_weights_stay_packed_while_gradients_pass_through_them(launches):
    model, x = network(), torch.randn(3, 8, requires_grad=True)
    fast = compiled(model)
    assert_same(*(torch.autograd.grad(call(x).square().sum(), x) for call in (fast, model)))
    assert not packs(launches, lambda: fast(x))


def test_inference_tensors_have_no_version_but_are_watched():
    with torch.inference_mode():
        model, x = network(), torch.randn(3, 8)
        fast = compiled(model)
        fast(x)
        model[0].weight.neg_()
        assert_same(fast(x), model(x))


def test_modules_that_share_a_graph_keep_their_own_weights_while_they_live(launches):
    models, x = [network() for _ in range(4)], torch.randn(3, 8)
    call = compiled(lambda model, x: model(x))
    assert_same([call(model, x) for model in models], [model(x) for model in models])
    assert not any(packs(launches, lambda model=model: call(model, x)) for model in models)
    packed = weakref.ref(list(weights._sets.values())[-1])
    models.pop()
    gc.collect()
    assert packed() is None


def test_a_weight_that_keeps_changing_becomes_an_input(launches):
    model, x = network(), torch.randn(3, 8)
    fast = compiled(model)
    for _ in range(5):
        model[0].weight.add_(0.1)
        assert_same(fast(x), model(x))
    model[0].weight.add_(0.1)
    assert not packs(launches, lambda: fast(x))
    assert_same(fast(x), model(x))


def test_the_tuner_is_given_weights_that_outlast_the_call():
    model = nn.Sequential(nn.Linear(8, 16)).requires_grad_(False)
    bias = model[0].bias.tolist()
    with watching() as watched:
        compiled(model)(torch.randn(3, 8))
    model[0].bias.zero_()  # A module that replaces a buffer in each call frees the memory instead.
    (visit,) = watched.values()
    assert visit.weights["0.bias"].tolist() == bias


def test_memory_that_an_array_shares_is_read_on_every_call():
    model, x = network(), torch.randn(3, 8)
    borrowed, lent = np.ones((16, 8), np.float32), model[2].weight.numpy()
    model[0].weight.data = torch.from_numpy(borrowed)
    model[1].weight.share_memory_()
    fast = compiled(model)
    with pytest.warns(gw.GlassworkWarning, match=r"0\.weight, 1\.weight and 2\.weight may be shared"):
        fast(x)
    borrowed[1], lent[2] = 3, 4
    assert_same(fast(x), model(x))


EXPORTS = {
    "the weight": np.from_dlpack,
    "its .data": lambda weight: np.from_dlpack(weight.data),
    "a row": lambda weight: np.from_dlpack(weight[1]),
    "a row for NumPy": lambda weight: weight[1].numpy(),
    "a capsule": lambda weight: torch.from_dlpack(torch.to_dlpack(weight)),
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_export_from_before_the_first_call_is_followed_for_as_long_as_it_lives(export, launches):
    model, x = network(), torch.randn(3, 8)
    array, fast = export(model[0].weight), compiled(model)
    with pytest.warns(gw.GlassworkWarning, match=r"memory of 0\.weight may be shared"):
        fast(x)
    array *= 3
    assert_same(fast(x), model(x))
    del array
    fast(x)
    assert storages.is_flagged(model[0].weight)


@pytest.mark.parametrize(
    "export", [lambda x: torch.from_dlpack(torch.to_dlpack(x)), lambda x: x.data.numpy()]
)
def test_an_export_of_a_trainable_weight_is_followed(export):
    model, x = network().requires_grad_(), torch.randn(3, 8)
    array, fast, _graph = export(model[0].weight), compiled(model), model(x)
    with torch.no_grad(), pytest.warns(gw.GlassworkWarning, match="may be shared"):
        fast(x)
        array *= 3
        assert_same(fast(x), model(x))


def test_an_export_of_a_frozen_weight_is_followed_in_training():
    model, x = network(), torch.randn(3, 8, requires_grad=True)
    array, fast = np.from_dlpack(model[0].weight), compiled(model)
    with pytest.warns(gw.GlassworkWarning, match=r"memory of 0\.weight may be shared"):
        fast(x)
    array *= 3
    assert_same(fast(x), model(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_aliases_and_graphs_within_pytorch_leave_weights_packed(mode):
    model, x = network().requires_grad_(), torch.randn(3, 8, requires_grad=True)
    state, row, graph = model.state_dict(), model[1].running_mean[1:], model(x)
    fast = compiled(model)
    with mode():
        assert_same(fast(x), graph)
        assert all(map(storages.is_flagged, model.parameters()))
        state["0.weight"].neg_(), row.add_(1)
        assert_same(fast(x), model(x))


def test_weights_can_be_resized_in_place():
    model, x = network(), torch.randn(3, 8)
    fast = compiled(model)
    fast(x)
    model[2].weight.resize_(6, 16).normal_()
    torch.arange(6.0, out=model[2].bias.resize_(0))
    assert_same(fast(x), model(x))
    storage = model[0].weight.untyped_storage()
    storage.resize_(0), storage.resize_(16 * 8 * 4)  # as libraries do that offload weights
    model[0].weight.normal_()
    assert_same(fast(x), model(x))


def test_a_lazy_clone_and_its_weight_part_at_a_write():
    model, x = network(), torch.randn(3, 8)
    clone, want, fast = torch._lazy_clone(model[0].weight), model[0].weight.clone(), compiled(model)
    fast(x)
    model[0].weight.neg_()
    assert_same([fast(x), clone], [model(x), want])


def test_a_weight_stays_one_with_the_memmap_that_it_lies_in(tmp_path):
    model, x = network(), torch.randn(3, 8)
    np.save(tmp_path / "weight.npy", np.ones((16, 8), np.float32))
    array = np.load(tmp_path / "weight.npy", mmap_mode="c")
    model[0].weight.data = torch.from_numpy(array)
    fast = compiled(model)
    with pytest.warns(gw.GlassworkWarning, match="may be shared"):
        fast(x)
    array[2] = 5
    assert model[0].weight[2, 0] == 5
    assert_same(fast(x), model(x))


@pytest.mark.parametrize("pair", [("hook", "allocator"), ("resizable", "checks_writes"), ("data", "nbytes")])
def test_a_layout_with_two_fields_exchanged_is_not_trusted(monkeypatch, pair):
    check, other = storages._is_layout_known.__wrapped__, dict([pair, pair[::-1]])
    assert check()
    fields = [(other.get(name, name), kind) for name, kind in storages._StorageImpl._fields_]
    monkeypatch.setattr(storages, "_StorageImpl", type("Other", (ctypes.Structure,), {"_fields_": fields}))
    assert not check()


def test_a_hook_that_outlives_a_write_is_not_trusted(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "zero_", lambda x: x)
    assert not storages._is_layout_known.__wrapped__()


def test_storages_of_an_unknown_layout_are_left_alone(monkeypatch):
    monkeypatch.setattr(storages, "_is_layout_known", lambda: False)
    model, x = network(), torch.randn(3, 8)
    fast = compiled(model)
    with pytest.warns(gw.GlassworkWarning):
        fast(x)
    model[0].weight.data.neg_()
    assert_same(fast(x), model(x))


def test_weights_that_are_mapped_from_a_checkpoint_are_packed_and_watched(tmp_path, launches):
    from safetensors.torch import load_file, save_file

    model, x = network(), torch.randn(3, 8)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    model.load_state_dict(load_file(tmp_path / "model.safetensors"), assign=True)
    fast = compiled(model)
    assert packs(launches, lambda: fast(x))
    assert not packs(launches, lambda: fast(x))
    model[0].weight.data.neg_()
    assert_same(fast(x), model(x))
