import json
import re

import numpy as np
import pytest

import glasswork as gw
from glasswork.compiler import pipeline
from glasswork.devices.cpu.targets import find_target
from glasswork.errors import OptionError, ShapeError, StrictError
from tests.support.tiny_models import (
    POSITIONS,
    WIDTH,
    assert_encodes,
    contents,
    encoder,
    encoder_feeds,
    head,
    onnx_model,
    python,
    saved,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The first input's type in each graph that reaches the compiler."""
    types = []
    compile_graph = pipeline.compile_graph

    def spy(graph, *arguments, **keywords):
        types.append(str(graph.inputs[0].type))
        return compile_graph(graph, *arguments, **keywords)

    monkeypatch.setattr(pipeline, "compile_graph", spy)
    return types


def encode(model, *shapes):
    for shape in shapes:
        assert_encodes(model.run(encoder_feeds(*shape)), encoder_feeds(*shape))


def assert_heads(model, lengths):
    for length in lengths:
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], -x[:8], strict=True)


def test_the_second_plan_serves_all_the_open_axes(compiled):
    model = gw.load(encoder())
    assert compiled == []
    encode(model, (1, 5), (1, 5), (1, 6))
    count = gw.compile_count()
    encode(model, *np.random.default_rng(0).integers(1, POSITIONS + 1, (200, 2)), (1, 1), (1000, POSITIONS))
    assert compiled == ["i64[1, 5]", "i64[batch, length]"]
    assert gw.compile_count() == count > 0


def test_an_open_axis_that_the_weights_settle_stays_a_number(compiled):
    w = np.arange(12, dtype=np.float32).reshape(3, 4)
    model = gw.load(onnx_model("g (float[n, c] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=w))
    for n in (2, 3, 7):
        np.testing.assert_array_equal(model.run({"x": np.ones((n, 3), np.float32)})["y"], np.ones((n, 3)) @ w)
    assert compiled == ["f32[2, 3]", "f32[n, 3]"]
    with pytest.raises(ShapeError):
        model.run({"x": np.ones((2, 5), np.float32)})


def test_each_compilation_is_logged(caplog):
    with caplog.at_level("INFO", "glasswork"):
        assert_heads(gw.load(head()), [3, 4, 5])
    assert caplog.messages[::2] == [f"<model in memory>: compiling for x: f32[{n}]" for n in (3, "n")]
    assert all(re.fullmatch(r".*: compiled in [0-9.]+ s", text) for text in caplog.messages[1::2])


def test_a_size_of_zero_gets_a_plan_of_its_own(compiled):
    encode(gw.load(encoder()), (2, 5), (0, 6), (0, 7))
    assert compiled == ["i64[2, 5]", "i64[0, length]"]


def test_guards_select_among_plans(compiled):
    assert_heads(gw.load(head()), [3, 4, 20, *range(1, 30)])
    assert compiled == ["f32[3]", "f32[n]", "f32[n]"]


def test_an_input_of_any_rank_gets_plans_by_rank():
    proto = onnx_model("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.ClearField("shape")
    model = gw.load(proto)
    for shape in [(2,), (3,), (3, 2), (), (4, 4), (5,)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], -x, strict=True)


def test_a_range_is_covered_at_load_by_as_many_plans_as_it_takes(compiled):
    model = gw.load(head(), shapes={"x": "0..30"}, strict=True)
    assert compiled == ["f32[n]", "f32[n]", "f32[0]"]
    assert_heads(model, range(31))
    with pytest.raises(StrictError, match=r"no plan serves x=31, and `strict` forbids"):
        assert_heads(model, [31])


def test_a_shape_outside_the_range_compiles_unless_strict(compiled):
    encode(gw.load(encoder(), shapes={"ids": "1x1..8"}), (1, 8), (1, 9), (1, 30))
    assert compiled == ["i64[1, length]", "i64[batch, length]"]


def test_strict_compiles_a_model_with_fixed_shapes_at_load():
    model = gw.load(onnx_model("g (float[2] x) => (float[2] y) { y = Neg(x) }"), strict=True)
    assert model.run({"x": [1, -2]})["y"].tolist() == [-1, 2]


def test_a_range_that_the_model_takes_only_in_part_warns():
    with pytest.warns(gw.GlassworkWarning, match="left out, such as ids=2x100 and mask=2x100"):
        model = gw.load(encoder(), shapes={"ids": "2x1..100"}, strict=True)
    encode(model, (2, 1), (2, POSITIONS))
    with pytest.raises(ShapeError, match="summed"):
        gw.load(encoder(), shapes={"ids": "2x50..100"})


def test_unnamed_dimensions_that_have_to_agree(compiled):
    proto = onnx_model("g (float[?, 2] a, float[?, 3] b) => (float[?, 5] y) { y = Concat<axis = 1>(a, b) }")
    with pytest.warns(gw.GlassworkWarning, match="left out"):
        model = gw.load(proto, shapes={"a": "1..20x2", "b": "1..20x3"}, strict=True)
    for n in range(1, 21):
        a, b = np.split(whole := np.arange(5 * n, dtype=np.float32).reshape(n, 5), [2], axis=1)
        np.testing.assert_array_equal(model.run({"a": a, "b": b})["y"], whole)
    assert len(compiled) == 1


def test_stored_plans_serve_later_models_at_any_thread_count(compiled):
    encode(gw.load(encoder(), threads=1), (2, 5), (3, 6))
    encode(gw.load(encoder(), threads=2), (9, 9), (2, 5))
    assert compiled == ["i64[2, 5]", "i64[batch, length]"]


def test_declared_shapes_get_their_own_plan_though_a_wider_one_is_stored(compiled):
    for shape in ("1..4x1..8", (2, 5), "1..4x1..8", (2, 5)):
        gw.load(encoder(), shapes={"ids": shape})
    assert compiled == ["i64[batch, length]", "i64[2, 5]"]


def test_a_stored_plan_never_brings_old_weights(tmp_path):
    for seed in range(2):
        w = np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), np.float32) / 4
        model = gw.load(saved(encoder(w=w), tmp_path / "m.onnx"))
        assert_encodes(model.run(encoder_feeds(2, 5)), encoder_feeds(2, 5), w=w)


def test_choices_and_targets_keep_plans_apart(compiled):
    other = "x86-64" if find_target("native").is_arm else "armv8-a"
    for _ in range(2):
        for options in ({}, {"disable": [min(pipeline.switch_names())]}, {"target": other}):
            model = gw.load(head(), shapes={"x": (3,)}, **options)
    assert len(compiled) == 3
    with pytest.raises(OptionError, match=f"target {other} can be compiled here but not run"):
        assert_heads(model, [3])


def test_an_unknown_name_to_disable_is_refused_at_load():
    gw.load(head())
    name = max(pipeline.switch_names(), key=len)
    with pytest.raises(OptionError, match=f"no rule, fusion or algorithm '{name}x'. Did you mean '{name}'"):
        gw.load(head(), disable=[f"{name}x"])


def test_each_entry_of_the_cache_may_be_damaged_and_is_mended(cache, compiled):
    gw.load(head(), shapes={"x": "1..30"})
    intact = contents(cache)
    entries = [path for path in intact if path.is_file()]
    for victims in (*([entry] for entry in entries), entries):
        for entry in victims:
            entry.write_bytes(entry.read_bytes()[:-1])
        assert_heads(gw.load(head(), shapes={"x": "1..30"}), [1, 8, 30])
    compiled.clear()
    assert_heads(gw.load(head()), [1, 8, 30])
    assert (compiled, contents(cache).keys()) == ([], intact.keys())


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.write_text("a file, where the folder should be")
    assert_heads(gw.load(head()), [3, 20])


SERVER = """
import json, sys
import numpy as np
import glasswork as gw

model = gw.load(sys.argv[1], shapes=json.loads(sys.argv[2]))
answers = [model.run({"x": np.arange(n, dtype=np.float32)})["y"].tolist() for n in range(31)]
heavy = [name for name in ("onnx", "ml_dtypes", "glasswork.compiler.pipeline") if name in sys.modules]
print(json.dumps([answers, gw.compile_count(), heavy]))
"""


@pytest.mark.parametrize("shapes", [None, {"x": "0..30"}])
def test_a_new_process_with_a_read_only_cache_and_no_home_compiles_nothing(tmp_path, cache, shapes):
    path = saved(head(), tmp_path / "head.onnx")
    gw.load(path, shapes={"x": "0..30"})
    moved = cache.rename(tmp_path / "moved")
    for entry in (moved, *moved.rglob("*")):
        entry.chmod(0o555 if entry.is_dir() else 0o444)
    before = contents(tmp_path)
    env = {"GLASSWORK_CACHE": moved, "HOME": tmp_path / "absent", "XDG_CACHE_HOME": None}
    done = python("-c", SERVER, path, json.dumps(shapes), env=env)
    assert done.stderr == ""
    assert json.loads(done.stdout) == [[[-k for k in range(min(n, 8))] for n in range(31)], 0, []]
    assert contents(tmp_path) == before  # Root may write, whatever the permissions say.


def test_with_no_home_and_no_cache_a_model_runs_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("GLASSWORK_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "absent"))
    monkeypatch.chdir(tmp_path)
    assert_heads(gw.load(head()), [3])
    assert contents(tmp_path) == {}


def test_each_level_of_verbose_adds_to_the_log_though_the_plan_is_stored(capsys):
    logs = []
    for level in range(4):
        encode(gw.load(encoder(), verbose=level), (2, 5))
        out, err = capsys.readouterr()
        logs.append(err)
        assert out == ""
    assert logs[0] == ""
    step = r" +\d+ +[\d.]+ [mu]?s +[\d.]+ GFLOP/s +[\d.]+ GB/s +\w+(\[.*\])? +\S.*"
    assert all(re.fullmatch(step, line) for line in logs[1].splitlines())
    assert re.search(rf"f32\[2, {WIDTH}\] .*pooled", logs[1])
    assert logs[1].count("\n") < logs[2].count("\n") < logs[3].count("\n")
    assert ["define" in log for log in logs] == [False, False, False, True]
