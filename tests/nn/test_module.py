import copy
from dataclasses import dataclass

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import glasswork as gw
from glasswork import nn
from glasswork.errors import DTypeError, InputError, MissingFileError, ShapeError, UnsupportedError


@dataclass
class Gate:
    scale: gw.Tensor
    name: str


class Net(nn.Module):
    buffers = ("table",)

    def __init__(self):
        self.blocks = [nn.Sequential(nn.Linear(3, 3), gw.tanh), nn.BatchNorm(3)]
        self.heads = {"a": nn.Linear(3, 1, bias=False)}
        self.gate = Gate(gw.ones(3), "gate")
        self.table, self.order = [gw.ones(3)], gw.asarray([2, 0, 1])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.heads["a"]((x * self.gate.scale + self.table[0])[:, self.order])


PARAMETERS = [
    *("blocks.0.0.weight", "blocks.0.0.bias", "blocks.1.weight", "blocks.1.bias"),
    *("heads.a.weight", "gate.scale"),
]
BUFFERS = ["blocks.1.running_mean", "blocks.1.running_var", "table.0", "order"]
X = np.random.default_rng(0).standard_normal((5, 3), np.float32)


def arrays(model):
    return {name: np.array(x) for name, x in gw.realize(model.state()).items()}


def test_tensors_are_found_in_any_container():
    model = Net()
    assert list(model.parameters()) == PARAMETERS
    assert set(model.state()) == {*PARAMETERS, *BUFFERS}


def test_a_gradient_has_the_form_of_the_module_and_leaves_its_parameters_alone():
    model = Net()
    before = model.parameters()
    gradient = gw.grad(lambda m: m(X).sum())(model)
    assert type(gradient) is Net and gradient.gate.name == "gate"
    assert {k: x.shape for k, x in gradient.parameters().items()} == {k: x.shape for k, x in before.items()}
    assert all(x is before[name] for name, x in model.parameters().items())
    # A normalised batch sums to zero, which leaves the table's ones.
    np.testing.assert_allclose(gradient.heads["a"].weight, [[5, 5, 5]], rtol=1e-5)


def test_train_and_eval_reach_every_module_and_a_jitted_function():
    model = nn.Sequential(nn.Sequential(nn.Dropout(0.5)))
    run, ones = gw.jit(model), np.ones(200, np.float32)
    for _ in range(2):
        assert set(run(ones).tolist()) == {0, 2}
        model.eval()
        assert set(run(ones).tolist()) == {1}
        model.train()


def test_layers_are_named_by_the_paths_of_their_modules(capfd):
    gw.jit(Net(), verbose=1)(X)
    log = capfd.readouterr().err
    assert "blocks.0.0/test_module.py:" in log and "heads.a/test_module.py:" in log


def test_saved_weights_load_into_a_model_that_is_already_jitted(tmp_path):
    first, second, path = Net(), Net().eval(), tmp_path / "net.safetensors"
    first(X)
    first.eval().save(path)
    np.testing.assert_equal(load_file(path), arrays(first))
    run = gw.jit(second)
    assert not np.allclose(run(X), first(X))
    second.load(path)
    np.testing.assert_allclose(run(X), first(X), rtol=1e-5)


def test_a_loaded_weight_keeps_its_float_type_and_its_tensor():
    layer = nn.Linear(2, 1, bias=False)
    weight = layer.weight
    layer.load({"weight": np.array([[1, 2]], gw.bfloat16)})
    assert layer.weight is weight and weight.dtype == gw.bfloat16
    result = layer(np.array([1.001, 1], np.float32))
    assert result.dtype == gw.float32 and result.item() == pytest.approx(3.001)


def test_tensors_may_swap_places_in_a_load():
    norm = nn.LayerNorm(2)
    norm.load({"weight": norm.bias, "bias": norm.weight})
    assert (norm.weight.tolist(), norm.bias.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"order": None}, InputError, "missing 'order'"),
        ({"order": None, "odour": np.ones(3)}, InputError, "missing 'order'; unexpected 'odour'"),
        ({f"x{n}": np.ones(1) for n in range(8)}, InputError, "unexpected .* and 3 more"),
        ({"table.0": np.ones((1, 3), np.float32)}, ShapeError, r"'table.0' is \(1, 3\), not \(3,\)"),
        ({"order": np.ones(3, np.float32)}, DTypeError, "'order' is float32, not int64"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path, change, error, message):
    model, path = Net(), tmp_path / "other.safetensors"
    before = arrays(model)
    save_file({name: x for name, x in (arrays(Net()) | change).items() if x is not None}, path)
    with pytest.raises(error, match=f"other.safetensors: {message}"):
        model.load(path)
    np.testing.assert_equal(arrays(model), before)


def test_a_deep_copy_has_parameters_of_its_own():
    model = nn.LayerNorm(2)
    twin = copy.deepcopy(model)
    twin.weight += 1
    assert (model.weight.tolist(), twin.weight.tolist()) == ([1, 1], [2, 2])


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UnsupportedError, match="defines no `forward`"):
        nn.Module()(X)
    with pytest.raises(MissingFileError, match="absent"):
        Net().load(tmp_path / "absent")
    model = Net()
    model.blocks[1].owner = model
    with pytest.raises(InputError, match=r"'blocks\.1\.owner' refers to"):
        model.parameters()
