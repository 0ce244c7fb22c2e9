"""The tools on a GPU. This process has its driver open, and each of a search's tests is a fork of it."""

import re

import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.compiler import pipeline
from glasswork.errors import UnsupportedError
from glasswork.ir import ops
from glasswork.ir.text import format_graph
from tests.support.compiled import given, graph_of
from tests.support.faults import plant_negation
from tests.support.recorded import blocks, recorded
from tests.support.tiny_models import onnx_model, saved

PAIR = "pair (float[4, 8] x) => (float[4, 8] y) { a = Tanh(x) \n y = Abs(a) }"


def is_fused(step):
    return {"a", "y"} <= set(step.layers)


def plant_in_source(monkeypatch, statement):
    """At the end of the kernel that has both layers."""
    lower, print_source = pipeline._lower, pipeline.print_source

    def faulty(step, *rest):
        with monkeypatch.context() as patch:
            if is_fused(step):
                patch.setattr(
                    pipeline,
                    "print_source",
                    lambda *x: re.sub(r"}\n$", f"{statement} }}\n", print_source(*x)),
                )
            return lower(step, *rest)

    monkeypatch.setattr(pipeline, "_lower", faulty)


def test_a_sound_model_passes_in_a_child(gpu):
    found = gw.debug.bisect(onnx_model(PAIR), device=gpu)
    assert (found.failure, found.runs) == (None, 2)


@pytest.mark.slow
def test_bisect_finds_a_wrong_fusion_and_its_fix_works(gpu, monkeypatch, tmp_path, capfd):
    plant_negation(monkeypatch, is_fused)
    model, fix = saved(onnx_model(PAIR), tmp_path / "pair.onnx"), tmp_path / "fix.json"
    run = ["run", str(model), "--device", gpu, "--check", "--cache", str(tmp_path)]
    assert execute(run) == 1
    assert re.search(
        f"y is the first that is wrong.*glasswork bisect .* --device {gpu}", capfd.readouterr().out, re.S
    )
    found = gw.debug.bisect(model, device=gpu, output=fix)
    assert found.culprits == ["a"]
    assert execute([*run, "--tactics", str(fix)]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "failure"),
    [
        ("nonsense;", "RuntimeError"),
        ("for (volatile int k = 1; k;) {}", "did not end within 10 s"),
    ],
)
def test_reduce_outlives_a_kernel_that_is_refused_or_hangs(gpu, monkeypatch, tmp_path, statement, failure):
    plant_in_source(monkeypatch, statement)
    found = gw.debug.reduce(onnx_model(PAIR), device=gpu, output=tmp_path / "part.onnx", timeout=10)
    assert found.layers == ["a", "y"]
    assert failure in found.failure


@pytest.mark.slow
@pytest.mark.parametrize("trust", [False, True])
def test_diff_finds_where_values_part_and_times_both_sides(gpu, tmp_path, trust):
    a = recorded(tmp_path / "a.gwtrace", device=gpu)
    b = recorded(tmp_path / "b.gwtrace", blocks(("Tanh", "Sin", "Tanh")), device=gpu)
    (found,) = gw.debug.diff(a, b, values=True, time=True, trust=trust).to_json()["compilations"]
    assert found["values"]["layer"] in ("fc1", "act1", "soft1")
    assert found["time"]["a_ms"] > 0
    assert not gw.debug.replay(a).differs


@pytest.mark.slow
def test_the_cpu_and_a_gpu_agree_by_diff(gpu, tmp_path):
    found = gw.debug.diff(
        recorded(tmp_path / "a.gwtrace"), recorded(tmp_path / "b.gwtrace", device=gpu), values=True
    )
    (compilation,) = found.to_json()["compilations"]
    assert compilation["values"]["layer"] is None
    assert gpu in str(found)


def test_ir_text_runs_across_devices_but_is_not_bisected(gpu, tmp_path, capfd):
    there = ops.copy(given("x", 5), "cpu", gpu)
    (file := tmp_path / "relay.gw").write_text(format_graph(graph_of(y=-ops.copy(there, gpu, "cpu"))))
    assert execute(["run", str(file), "--check", "--profile", "-v"]) == 0
    assert f"(download from {gpu} to cpu)" in capfd.readouterr().err
    with pytest.raises(UnsupportedError, match="not one with copies"):
        gw.debug.bisect(file)


@pytest.mark.slow
def test_every_segment_runs_on_the_gpu(gpu, monkeypatch, tmp_path, capfd):
    text = """m (float[4, 8] x, bool deep) => (float[4, 8] z) {
        first = Neg(x)
        z = If(deep) <then_branch = p () => (float[4, 8] y) { [a] a = Tanh(first) \n [y] y = Abs(a) },
                      else_branch = q () => (float[4, 8] n) { n = Neg(first) }>
    }"""
    model = saved(onnx_model(text), tmp_path / "m.onnx")
    assert gw.debug.bisect(model, device=gpu, slower_than=1e4).failure is None
    plant_negation(monkeypatch, is_fused)
    assert execute(["run", str(model), "--device", gpu, "--check", "--cache", str(tmp_path)]) == 1
    assert "y is the first that is wrong" in capfd.readouterr().out
