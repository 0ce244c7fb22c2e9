import copy
import importlib
import json

import pytest
from torch.utils.checkpoint import checkpoint

import glasswork as gw
import glasswork.torch
from glasswork.errors import OptionError
from glasswork.ir.dtype import DType
from glasswork.torch.piece import TorchPiece
from glasswork.torch.tensors import inverse, memory_order, to_array, to_tensor
from glasswork.trace.reader import read_trace
from tests.support.pytorch import assert_same, compiled, torch
from tests.support.tiny_models import python

pytestmark = pytest.mark.slow

nn, F = torch.nn, torch.nn.functional


class Net(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(depth))

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x


@pytest.fixture
def pieces(monkeypatch):
    """Gets an item for each piece that is made."""
    made, construct = [], TorchPiece.__init__
    monkeypatch.setattr(TorchPiece, "__init__", lambda *args: made.append(1) or construct(*args))
    return made


@pytest.mark.parametrize("dtype", [DType.f32, DType.bf16, DType.bool])
def test_dense_tensors_cross_without_a_copy(dtype):
    x = torch.randn(2, 3, 4, 5).to(getattr(torch, dtype.value), memory_format=torch.channels_last)
    array = to_array(x, memory_order(x))
    back = to_tensor(array, inverse(memory_order(x)), dtype)
    assert array.shape == (2, 4, 5, 3)
    assert array.ctypes.data == x.data_ptr() == back.data_ptr()
    assert_same(back, x)


def test_inputs_may_have_any_strides():
    inputs = torch.randn(5, 4).T, torch.randn(8, 7)[1::2, 2:], torch.randn(5).expand(4, 5), torch.randn(())

    def function(a, b, c, d):
        return a + 1, b.exp(), a * b + c * d

    assert_same(compiled(function)(*inputs), function(*inputs))


def test_results_alias_what_they_do_in_eager_mode_and_nothing_else():
    def function(x, state):
        state[1:].add_(x[1:])
        y = x * 2
        return y, y.T[1:], x[0], x.clone(), y.clone(), x * 2, state.relu_()

    def outcome(call):
        x, state = torch.arange(12.0).view(3, 4), torch.full((3, 4), -6.0)
        tensors = [x, state, *call(x, state)]
        storages = [each.untyped_storage().data_ptr() for each in tensors]
        return tensors, [storages.index(each) for each in storages]

    (got, got_sharing), (want, want_sharing) = outcome(compiled(function)), outcome(function)
    assert_same(got, want)
    assert got_sharing == want_sharing


def test_an_operator_that_is_lacking_runs_in_pytorch_with_one_warning(pieces):
    def function(x):
        a, b = x.exp().T.digamma(), x.abs().digamma()
        return (a.sin() + b.T).digamma()[1:], torch.linalg.qr(x).R * 2

    x = torch.rand(4, 3)
    with pytest.warns(gw.GlassworkWarning) as caught:
        assert_same(compiled(function)(x), function(x), rtol=1e-3, atol=1e-3)
    assert [str(each.message) for each in caught if each.category is gw.GlassworkWarning] == [
        f"Glasswork lacks aten.{name}, so it runs in PyTorch." for name in ("digamma", "linalg_qr")
    ]
    assert len(pieces) == 3


def test_several_results_of_an_operator_that_is_lacking_are_read_by_one_piece():
    def function(x):
        (q, r), (sign, size), (top, places) = torch.linalg.qr(x), torch.linalg.slogdet(x), x.kthvalue(2)
        return q @ r.exp(), sign * size, top + places, (x @ x.T).logdet()

    x = torch.randn(4, 4)
    with pytest.warns(gw.GlassworkWarning, match="so it runs in PyTorch"):
        assert_same(compiled(function)(x), function(x), rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Glasswork lacks")
def test_top_k_sampling_picks_the_tokens_of_eager_mode():
    def function(logits):
        top, tokens = (logits / 0.7).topk(5)
        return tokens.gather(1, torch.multinomial(top.softmax(-1), 1)), top + tokens

    x, results = torch.randn(6, 40), []
    for call in (compiled(function), function):
        torch.manual_seed(1)
        results.append(call(x))
    assert_same(*results)


def test_results_can_grow():
    y = compiled(lambda x: x + 1)(torch.arange(3.0))
    y.resize_(5000)[3:] = 7
    assert y[:5].tolist() == [1, 2, 3, 7, 7]


def test_types_that_are_lacking_and_sizes_from_data_run_in_pytorch():
    def function(x):
        picked = x[x > 0]
        return (picked * 2).cumsum(0) / picked.shape[0], (x * 1j).abs() + x.sum().item()

    fast = compiled(function)
    with pytest.warns(gw.GlassworkWarning, match="so it runs in PyTorch"):
        for x in (torch.randn(9), -torch.rand(9), torch.rand(9)):
            assert_same(fast(x), function(x))


def test_bad_indices_and_divisors_are_errors():
    table = nn.Sequential(nn.Embedding(5, 2))
    fast = compiled(table)
    for index in (5, -1):
        with pytest.raises(IndexError, match="layer '0/embedding'"):
            fast(torch.tensor([0, index]))
    with pytest.warns(gw.GlassworkWarning), pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda a: 6 // a)(torch.tensor([1, 0]))


def test_a_seed_gives_the_numbers_of_eager_mode_and_dropout_cuts_nothing(pieces):
    def function(x):
        y = F.dropout(x.exp(), 0.3) + torch.randn(4, 50)
        turned = F.dropout(x.view(4, 5, 10).permute(2, 0, 1)[::2], 0.5)
        return F.dropout(y.sin(), 0.6) * torch.rand(50), torch.randint(9, (5,)), turned

    x, results = torch.randn(4, 50), []
    for call in (compiled(function), function):
        torch.manual_seed(1)
        results.append([call(x), call(x)])
    assert_same(*results)
    assert len(pieces) == 1


def test_a_checkpoint_draws_the_same_numbers_again_and_cuts_nothing(pieces):
    def block(x):
        return F.dropout(x.sin(), 0.5).exp() * F.dropout(x, 0.5) * torch.rand(x.shape)

    def function(x):
        return checkpoint(block, x, use_reentrant=False)

    x, results = torch.randn(30, requires_grad=True), []
    for call in (compiled(function, dynamic=True), function):
        torch.manual_seed(1)
        y = call(x)
        results.append([y, *torch.autograd.grad(y.sum(), x), torch.rand(3)])
    assert_same(*results)
    assert len(pieces) == 2


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"activation_memory_budget": 0.0},
        {"activation_memory_budget": 0.1},
        {"aggressive_recomputation": True},
    ],
    ids=str,
)
def test_each_draw_has_one_value_of_its_own_however_memory_is_saved(setting):
    def function(x):
        y = F.dropout(x.sin(), 0.4).square() * torch.randn_like(x)
        return (y * torch.randn_like(x)).cos() * torch.empty_like(x).uniform_()

    x, results = torch.randn(7, 9, requires_grad=True), []
    for call in (compiled(function), function):
        torch.manual_seed(1)
        with torch._functorch.config.patch(setting):
            y = call(x)
        results.append([y, *torch.autograd.grad(y.sum(), x), torch.rand(3)])
    assert_same(*results)


def test_a_new_size_compiles_nothing():
    convolution, net = nn.Conv1d(16, 16, 3, stride=2, padding=1), Net()

    def function(x, start):
        y = net(F.interpolate(convolution(x.mT), scale_factor=2).mT)[:, start:]
        y = F.scaled_dot_product_attention(y[:, None], y[:, None], y[:, None], is_causal=True)
        return y.flatten(1) / y.shape[2] ** 0.5 + torch.arange(y[0].numel())

    fast = compiled(function, dynamic=True)
    with torch.no_grad():
        for number, (batch, length, start) in enumerate([(3, 21, 2), (2, 40, 5), (5, 77, 3)]):
            x, before = torch.randn(batch, length, 16), gw.compile_count()
            assert_same(fast(x, start), function(x, start))
            assert (gw.compile_count() > before) == (number == 0)


def test_training_follows_eager_mode_as_the_batch_changes():
    eager = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(36, 5)),
    )
    eager[1].weight.requires_grad_(False)
    twin, test = copy.deepcopy(eager), torch.randn(2, 3, 8, 8)

    def train(model, call):
        torch.manual_seed(1)
        optimiser, seen = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
        for batch in (4, 7, 5):
            x = torch.randn(batch, 3, 8, 8)
            torch._dynamo.mark_dynamic(x, 0)
            model.train().zero_grad()
            seen.append(F.cross_entropy(call(x), torch.randint(5, (batch,))))
            seen[-1].backward()
            optimiser.step()
            with torch.no_grad():
                model.eval()
                seen.append(call(test))
        return seen, model.state_dict()

    assert_same(train(twin, compiled(twin)), train(eager, eager), rtol=1e-4, atol=1e-5)


def test_options_come_from_the_call_then_the_context_then_the_environment(monkeypatch, capsys):
    def steps_on_reference(**keywords):
        torch.compiler.reset()
        compiled(lambda x: x.exp(), **keywords)(torch.ones(3))
        return "reference" in capsys.readouterr().err

    monkeypatch.setenv("GLASSWORK_VERBOSE", "1")
    monkeypatch.setenv("GLASSWORK_DEVICE", "reference")
    assert steps_on_reference()
    with gw.options(device="cpu"):
        assert not steps_on_reference()
        assert steps_on_reference(options={"device": "reference"})
    with pytest.raises(Exception, match="no option 'thread'") as refusal:
        steps_on_reference(options={"thread": 1})
    assert isinstance(refusal.value.inner_exception, OptionError)


def test_results_come_back_from_a_gpu(gpu):
    net, x = Net().requires_grad_(False), torch.randn(3, 16)
    assert_same(compiled(net, options={"device": gpu})(x), net(x))


def test_traces_name_layers_by_module_path(tmp_path):
    with gw.record(tmp_path / "run.gwtrace"):
        compiled(Net())(torch.randn(3, 16)).sum().backward()
    forward, backward = (
        {layer for layers in each.graph.to_ir().layers.values() for layer in layers}
        for each in read_trace(tmp_path / "run.gwtrace").compilations
    )
    assert {"x", "blocks.0.0.weight", "blocks.1.0/addmm", "blocks.1.1/tanh", "add#2"} <= forward
    assert "blocks.1.0/grad/mm" in backward


def test_the_tuner_writes_tactics_that_a_later_compilation_follows(tmp_path):
    net, x, file = Net(depth=1).requires_grad_(False), torch.randn(8, 16), tmp_path / "tactics.json"
    fast = compiled(net, options={"tuned": False, "cache": tmp_path})
    gw.tune(fast, (x,), trials=2).save_tactics(file)
    assert_same(fast(x), net(x))
    assert "tactic" in json.loads(file.read_text())["layers"]["blocks.0.0/addmm"]
    assert_same(compiled(net, options={"tactics": file, "strict": True})(x), net(x))
    file.write_text(file.read_text().replace("blocks.0.0", "blocks.7.0"))
    with pytest.raises(gw.Error, match=r"blocks\.7\.0"):
        compiled(net, options={"tactics": file, "strict": True, "threads": 1})(x)


def test_other_releases_of_pytorch_are_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(gw.Error, match=r"made for PyTorch 2\.13, and this is 2\.9\.1"):
        importlib.reload(glasswork.torch)
    monkeypatch.setattr(torch, "__version__", "2.14.0a0+git1")
    with pytest.warns(gw.GlassworkWarning, match=r"this is 2\.14"):
        importlib.reload(glasswork.torch)


SECOND_PROCESS = """
import sys, torch

torch.manual_seed(int(sys.argv[1]))
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))
fast = torch.compile(model, backend="glasswork")
for rows in (3, 5):
    x = torch.randn(rows, 8)
    with torch.no_grad():
        torch.testing.assert_close(fast(x), model(x))
fast(x).sum().backward()
print("glasswork.schedule.scheduler" in sys.modules)
"""


@pytest.mark.slow
def test_a_second_process_schedules_nothing(tmp_path):
    runs = [
        python("-c", SECOND_PROCESS, seed, env={"GLASSWORK_CACHE": tmp_path}, check=True) for seed in "01"
    ]
    assert [run.stdout for run in runs] == ["True\n", "False\n"]
