"""One cache serves several kinds of CPU, and says so when it was built for something else."""

import json

import onnx
import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.devices.cpu import targets
from glasswork.devices.cpu.llvm import Processor, host_processor
from glasswork.errors import OptionError, StrictError
from tests.support.onnx_models import assert_close, normal
from tests.support.onnx_text import parsed

WEIGHT = normal(16, 24)
MODEL = parsed("g (float[n, 16] x) => (float[n, 24] y) { y = MatMul(x, w) }", w=WEIGHT)
ARM = host_processor().triple.startswith(("aarch64", "arm64"))
BASE, BETTER = ("armv8-a", "armv8-a-dotprod") if ARM else ("x86-64", "x86-64-v2")


def pretend_to_be(level, monkeypatch):
    target = targets.find_target(level)
    features = {name[1:]: True for name in target.features.split(",")}
    monkeypatch.setattr(targets, "host_processor", lambda: Processor(target.triple, "generic", features))


@pytest.mark.parametrize(
    ("machine", "best"),
    [
        ("x86-64-v2", "x86-64"),
        ("x86-64-v3", "x86-64-v3"),
        ("x86-64-v3-vnni", "x86-64-v3-vnni"),
        ("x86-64-v4", "x86-64-v3"),
        ("x86-64-v4-bf16", "x86-64-v4-vnni"),
        ("armv8-a-dotprod", "armv8-a"),
    ],
)
def test_the_best_target_that_runs_is_taken(machine, best, monkeypatch):
    pretend_to_be(machine, monkeypatch)
    assert targets.find_target("x86-64-v3,x86-64-v4-vnni,armv8-a,x86-64,x86-64-v3-vnni").name == best


@pytest.mark.parametrize("value", ["", [], "x86-64,pentium", [3]])
def test_a_bad_list_is_refused(value):
    with pytest.raises(OptionError, match="target"):
        gw.load(MODEL, target=value)


@pytest.mark.parametrize("flags", [[], ["--strict"]])
def test_each_machine_finds_its_own_code(tmp_path, capsys, monkeypatch, flags):
    onnx.save(MODEL, path := tmp_path / "m.onnx")
    command = ["compile", str(path), "--shape", "x=1..9x16", "--cache", str(tmp_path), "--json", *flags]
    assert execute([*command, "--target", BETTER]) == 0  # A target that is added later is compiled too.
    capsys.readouterr()
    assert execute([*command, "--target", f"{BASE},{BETTER}"]) == 0
    assert json.loads(capsys.readouterr().out)["other_targets"] == [BASE]
    before, x = gw.compile_count(), normal(5, 16)
    for machine in (BETTER, BASE):
        pretend_to_be(machine, monkeypatch)
        model = gw.load(path, target=[BASE, BETTER], strict=True, cache=tmp_path)
        assert model.planner.engine.place.target.name == machine
        assert_close([model.run({"x": x})["y"]], [x @ WEIGHT])
    assert gw.compile_count() == before


def test_calls_from_python_fill_the_cache_for_every_target(tmp_path):
    feeds = {"x": normal(3, 16)}
    gw.load(MODEL, target=[BASE, BETTER], cache=tmp_path).run(feeds)
    model = gw.load(MODEL, target=BASE, strict=True, cache=tmp_path)
    assert_close([model.run(feeds)["y"]], [feeds["x"] @ WEIGHT])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"target": BETTER}, rf"with `target` {BASE} \(here it is {BETTER}\), and"),
        ({"precision": "int8"}, r"with `precision` float32 \(here it is int8\), and"),
        ({"weights": "float16", "tune": 2}, r"`weights` float32 \(here it is float16\) and `tune` 0 "),
    ],
)
def test_strict_names_the_setting_at_load(tmp_path, setting, message):
    gw.load(MODEL, shapes={"x": "1..9x16"}, target=BASE, cache=tmp_path)
    with pytest.raises(StrictError, match=message):
        gw.load(MODEL, strict=True, cache=tmp_path, **{"target": BASE} | setting)


def test_a_load_that_would_compile_is_held_to_a_read_only_cache(tmp_path):
    request = {"shapes": {"x": "3x16"}, "strict": True, "cache": tmp_path}
    gw.load(MODEL, target=BASE, **request)
    (tmp_path / "compiled").chmod(0o555)
    gw.load(MODEL, target=BASE, **request)
    with pytest.raises(StrictError, match=f"with `target` {BASE}"):
        gw.load(MODEL, target=BETTER, **request)
    (tmp_path / "compiled").chmod(0o755)
    gw.load(MODEL, target=BETTER, **request)


def test_strict_names_another_version(tmp_path, monkeypatch):
    gw.load(MODEL, shapes={"x": "1..9x16"}, cache=tmp_path)
    monkeypatch.setattr("glasswork.support.cache._compiler_hash", lambda: "another")
    with pytest.raises(StrictError, match="with the versions of Glasswork"):
        gw.load(MODEL, strict=True, cache=tmp_path)
