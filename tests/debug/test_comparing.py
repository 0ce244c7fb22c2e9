import json

import numpy as np
import pytest

import glasswork as gw
from glasswork.compiler import pipeline
from glasswork.debug import diff
from glasswork.debug.traces.changes import ChangeKind
from glasswork.devices.cpu.targets import find_target
from tests.support.faults import plant_in_code
from tests.support.recorded import WIDTH, apart, blocks, recorded
from tests.support.tiny_models import onnx_model

SCALAR = {"tactic": {"stages": [{}]}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("base") / "a.gwtrace", forced=apart())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "b.gwtrace"


def only(found):
    (compilation,) = found.to_json()["compilations"]
    return compilation


def test_a_trace_equals_itself_and_a_second_recording(base, path):
    for other in (base, recorded(path, forced=apart())):
        found = diff(base, other)
        assert (found.differs, found.changed, found.added, found.removed) == (False, 0, 0, 0)
        assert "no differences" in str(found)


def test_a_repeated_change_is_shown_once_after_its_choice(base, path):
    found = diff(base, recorded(path, forced=apart(fc0=SCALAR, fc1=SCALAR, fc2=SCALAR)))
    assert (found.changed, found.added, found.removed) == (1, 0, 0)
    assert only(found)["kernels"] == [{"kind": "changed", "layers": ["fc0", "fc1", "fc2"]}]
    (choice,) = only(found)["choices"]
    assert (choice["name"], choice["b"]) == ("tactic", SCALAR["tactic"])
    text = str(found)
    assert text.index("vector i0 -> none") < text.index("changed  x3  fc{0..2}") < text.index("+ stage {}")


def test_split_one_way_is_merged_the_other(base, path):
    recorded(path, forced=apart(), disable=["group"])
    for found, kind in ((diff(base, path), "split"), (diff(path, base), "merged")):
        assert only(found)["kernels"] == [{"kind": kind, "layers": ["soft0", "soft1", "soft2"]}]
        assert {choice["name"] for choice in only(found)["choices"]} == {"group"}


def test_an_edit_to_the_model_shows_in_the_ir_and_the_source(base, path):
    recorded(path, blocks(("Tanh", "Sin", "Tanh")), forced=apart())
    assert only(diff(base, path))["kernels"] == [{"kind": "changed", "layers": ["fc1"]}]
    lines = str(diff(base, path)).splitlines()
    assert [line[2] for line in lines if "= tanh(" in line or "= sin(" in line] == ["-", "+"]
    assert "fmul" not in "".join(lines)
    assert "fmul" in str(diff(base, path, source=True))


def test_a_new_layer_is_added_one_way_and_removed_the_other(base, path):
    longer = blocks(tail='y = Einsum<equation = "ij,kj->ik">(soft2, w0)')
    recorded(path, longer, forced=apart(soft2={"group": False}))
    assert (diff(base, path).added, diff(base, path).removed) == (1, 0)
    assert (diff(path, base).added, diff(path, base).removed) == (0, 1)


def test_renamed_layers_change_no_kernel(base, path):
    assert not diff(base, recorded(path, blocks(prefix="dense"), forced=apart())).differs


def test_a_rule_that_is_off_is_a_choice(tmp_path):
    model = blocks(tail="one = Constant<value_float = 1.0>() \n y = Mul(soft2, one)")
    a, b = tmp_path / "a.gwtrace", tmp_path / "b.gwtrace"
    found = diff(recorded(a, model), recorded(b, model, disable=["multiply_by_one"]))
    assert {"name": "multiply_by_one", "a": True, "b": False, "layers": ["y"]} in only(found)["choices"]
    assert "fired 1 -> 0" in str(found)


def test_the_same_kernel_on_swapped_inputs_is_a_difference(tmp_path):
    for name, operands in (("a", "x, z"), ("b", "z, x")):
        with gw.record(tmp_path / f"{name}.gwtrace"):
            gw.load(
                onnx_model(f"m (float[9] x, float[9] z) => (float[9] y) {{ y = Sub({operands}) }}"), shapes={}
            )
    found = diff(tmp_path / "a.gwtrace", tmp_path / "b.gwtrace")
    assert (found.differs, found.changed, only(found)["rewired"]) == (True, 0, True)


def test_compilations_are_paired_by_likeness_and_not_by_place(tmp_path):
    def squash(x):
        return gw.tanh(x)

    def total(x):
        return gw.sum(x)

    def extra(x):
        return gw.cumulative_sum(x)

    for name, calls in (("a", [(squash, 8), (total, 8)]), ("b", [(extra, 8), (total, 40), (squash, 8)])):
        with gw.record(tmp_path / f"{name}.gwtrace"):
            for function, size in calls:
                gw.jit(function)(np.ones(size, np.float32)).numpy()
    found = diff(tmp_path / "a.gwtrace", tmp_path / "b.gwtrace")
    pairs = [(pair.a, pair.b, [x.kind for x in pair.kernels]) for pair in found.pairs]
    assert pairs == [(0, 2, []), (1, 1, [ChangeKind.CHANGED]), (None, 0, [ChangeKind.ADDED])]
    assert "only in B" in str(found)


def test_a_side_that_did_not_compile_is_reported(base, path, monkeypatch):
    monkeypatch.setattr(pipeline, "lower", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        recorded(path, forced=apart(fc0=SCALAR))
    found = diff(base, path, values=True)
    assert found.differs
    assert "B did not compile: ZeroDivisionError" in str(found)
    assert only(found)["choices"][0]["layers"] == ["fc0"]


def test_names_cannot_steer_the_terminal(base, path):
    model = blocks(("Sin", "Tanh", "Tanh"))
    model.graph.node[0].name = "\x1b[2Jfc\n"
    text = str(diff(base, recorded(path, model, forced=apart())))
    assert "\\x1b[2Jfc\\n" in text


def test_other_tactics_agree_in_value_and_are_timed(base, path):
    found = diff(base, recorded(path, forced=apart(fc1=SCALAR), disable=["group"]), time=True, values=True)
    ran = only(found)
    assert ran["values"]["ok"]
    assert ran["time"]["a_ms"] > 0 < ran["time"]["b_ms"]
    (outcome,) = found.outcomes.values()
    for steps_ms, trace in zip(outcome.steps_ms, (found.a, found.b), strict=True):
        assert len(steps_ms) == len(trace.compilations[0].plan.steps) and min(steps_ms) > 0
    assert "the recorded code" in ran["notes"][0]
    json.dumps(found.to_json(), allow_nan=False)


def test_values_part_at_the_edited_layer_whatever_the_fusion(base, path):
    recorded(path, blocks(("Tanh", "Tanh", "Sin")), disable=["inline", "group"])
    values = only(diff(base, path, values=True))["values"]
    assert (values["ok"], values["layer"], list(values["outputs"])) == (False, "act2", ["y"])


def test_values_may_part_in_a_step_that_only_copies(tmp_path):
    text = f"m (float[n, {WIDTH}] x) => (float[n, 2] y) {{ y = Slice(x, start, end, axis) }}"
    models = {k: onnx_model(text, start=[k], end=[k + 2], axis=[1]) for k in (0, 1)}
    a, b = (recorded(tmp_path / f"{k}.gwtrace", model) for k, model in models.items())
    assert only(diff(a, b, values=True))["values"]["layer"] == "y"


def test_a_difference_that_heals_is_not_blamed(tmp_path):
    def model(first, last):
        lines = f"early = {first}(x) \n healed = Mul(early, early) \n late = {last}(healed) \n y = Neg(late)"
        return onnx_model(f"m (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ {lines} }}")

    off = ["inline", "group", "recompute"]
    a = recorded(tmp_path / "a.gwtrace", model("Neg", "Sin"), disable=off)
    b = recorded(tmp_path / "b.gwtrace", model("Abs", "Cos"), disable=off)
    assert only(diff(a, b, values=True))["values"]["layer"] == "late"


def test_real_weights_and_inputs_show_what_seeded_ones_hide(tmp_path):
    def model(activation):
        lines = f"fc = MatMul(x, w) \n shifted = Add(fc, bias) \n y = {activation}"
        weights = {"w": np.eye(WIDTH, dtype=np.float32), "bias": np.full(WIDTH, 60, np.float32)}
        text = f"m (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ {lines} }}"
        return onnx_model(text, **weights, top=np.float32(100))

    a = recorded(tmp_path / "a.gwtrace", model("Identity(shifted)"), rows="1..9")
    b = recorded(tmp_path / "b.gwtrace", model("Min(shifted, top)"), rows="1..9")
    real = {"model": a.with_suffix(".onnx"), "inputs": {"x": np.full((3, WIDTH), 50, np.float32)}}
    assert only(diff(a, b, values=True, inputs=real["inputs"]))["values"]["ok"]
    problem = only(diff(a, b, values=True, **real))["values"]["outputs"]["y"]
    assert "96 of 96 elements wrong" in problem
    assert "is 100.0 and should be 110.0" in problem


def test_recorded_code_runs_only_if_it_is_trusted(base, path, monkeypatch):
    plant_in_code(monkeypatch, lambda step: step.layers[0] == "fc1", "miscompile")
    recorded(path, forced=apart(fc1=SCALAR))
    cautious = only(diff(base, path, values=True))
    assert cautious["values"]["layer"] is None
    assert "--trust" in cautious["warnings"][0]
    assert only(diff(base, path, values=True, trust=True))["values"]["layer"] == "act1"


def test_a_side_that_crashes_is_reported_with_the_rest(base, path, monkeypatch):
    plant_in_code(monkeypatch, lambda step: step.layers[0] == "fc1", "segfault")
    ran = only(diff(base, recorded(path, forced=apart(fc1=SCALAR)), time=True, trust=True))
    assert ran["errors"] == {"b": "it crashed (Segmentation fault)"}
    assert ran["kernels"] == [{"kind": "changed", "layers": ["fc1"]}]


def test_a_side_that_hangs_is_ended_and_reported(base, path, monkeypatch):
    plant_in_code(monkeypatch, lambda step: step.layers[0] == "fc1", "endless loop")
    found = diff(recorded(path, forced=apart(fc1=SCALAR)), base, values=True, trust=True, timeout=1)
    assert only(found)["errors"] == {"a": "it did not end within 1 s"}


def test_sides_that_both_fail_to_run_are_no_clean_result(tmp_path):
    target = "x86-64" if find_target("native").is_arm else "armv8-a"
    trace = recorded(tmp_path / "a.gwtrace", target=target)
    assert str(diff(trace, trace, values=True)).endswith("but 1 compilation that did not run")


def test_values_of_two_shapes_are_not_compared(base, path):
    ran = only(diff(base, recorded(path, rows=5, forced=apart()), values=True))
    assert "values" not in ran
    assert "cannot be compared" in ran["warnings"][0]


def test_code_for_another_machine_is_compared_and_not_run(base, path):
    target = "x86-64" if find_target("native").is_arm else "armv8-a"
    found = diff(base, recorded(path, forced=apart(), target=target), time=True)
    assert found.changed
    assert f"compiled for {target}" in only(found)["errors"]["b"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"values": True, "timeout": 0}, "--timeout"),
        ({"trust": True}, "Add --time or --values"),
        ({"values": True, "model": "absent.onnx"}, "absent.onnx"),
        ({"values": True, "inputs": {"z": np.ones(3)}}, "there is no input 'z'"),
        ({"values": True, "inputs": {"x": np.full((8, WIDTH), 1e300)}}, "has type float64"),
        ({"time": True, "inputs": {"x": np.ones((2, WIDTH), np.float32)}}, "A was compiled for 8x32"),
    ],
)
def test_slips_are_errors(base, keywords, message):
    with pytest.raises(gw.Error, match=message):
        diff(base, base, **keywords)
