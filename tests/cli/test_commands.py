import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import glasswork as gw
from glasswork.cli import commands
from glasswork.devices.cpu.targets import find_target
from glasswork.execute.executable import Executable
from tests.support.onnx_text import parsed
from tests.support.tiny_models import WIDTH, WORDS, assert_encodes, encoder_feeds, onnx_model, saved

FEEDS = encoder_feeds(3, 5)


def arrays(path):
    with np.load(path) as file:
        return dict(file)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_run_saves_the_outputs_for_given_inputs(glasswork, device):
    result = glasswork(f"run m.onnx --input in.npz -o got.npz --device {device}")
    assert (result.status, result.err) == (0, "")
    assert re.search(r"ids +int64 +3x5 +given", result.out)
    assert re.search(rf"pooled +float32 +3x{WIDTH}", result.out)
    assert_encodes(arrays("got.npz"), FEEDS)


def test_inputs_that_are_not_given_follow_those_that_are(glasswork):
    np.save("a=b.npy", np.asfortranarray(FEEDS["ids"]))
    assert glasswork("run m.onnx --input ids=a=b.npy -o got.npz").status == 0
    assert_encodes(arrays("got.npz"), FEEDS | {"mask": np.ones((3, 5))})


def test_the_only_input_and_output_need_no_name(glasswork):
    np.save("x.npy", np.float32([1, 2]))
    np.save("y.npy", np.float32([-1, -2]))
    assert glasswork("run head.onnx --input x.npy --shape 1..4 --expect y.npy").status == 0


def test_seeded_indices_fill_their_table_cached_or_not(glasswork):
    graph = (
        "g (int32[n] i, int64[n] mask) => (int64[n] file) { found = Gather(t, i) \n file = Mul(found, mask) }"
    )
    saved(onnx_model(graph, t=np.arange(WORDS)), "lookup.onnx")
    runs = []
    for device in ("cpu", "cpu", "reference"):
        assert glasswork(f"run lookup.onnx --shape i=2000 -o got.npz --device {device}").status == 0
        runs.append(arrays("got.npz")["file"].tolist())
    assert set(runs[0]) == set(range(WORDS))
    assert runs[0] == runs[1] == runs[2]


def test_unbound_dimensions_get_a_printed_default(glasswork):
    graph = "g (float[n, 3, h, w] image, float[n, t] text) => (float[n, t] y) { y = Neg(text) }"
    saved(onnx_model(graph), "two.onnx")
    result = glasswork("run two.onnx --json")
    assert "Using image=1x3x224x224 and text=1x64 by default" in result.err
    assert result.json["outputs"] == {"y": {"dtype": "float32", "shape": [1, 64]}}


def test_json_holds_the_figures(glasswork):
    line = "run m.onnx --input in.npz --cache fresh --check --expect out.npz --bench --profile --json"
    cold, warm = glasswork(line).json, glasswork(line).json
    assert list(cold["outputs"]) == ["tokens", "pooled"]
    assert cold["kernels"] == warm["kernels"] == cold["compiled"] > warm["compiled"] == 0
    assert min(cold["compile_s"], cold["median_ms"], cold["runs"] - 1) > 0
    assert cold["check"]["ok"] and cold["expect"]["ok"]
    times = [kernel["ms"] for kernel in cold["profile"]]
    assert times == sorted(times, reverse=True)
    assert sum(len(kernel["layers"]) for kernel in cold["profile"]) == cold["steps"]


def test_the_report_has_a_part_for_each_flag(glasswork):
    result = glasswork("run m.onnx --input in.npz --check --bench --profile --compare onnxruntime -v")
    assert result.status == 0
    for pattern in (
        r"check +tokens +matches the reference device",
        r"bench +[\d.]+ .s median of \d+ runs",
        r"compare +tokens +matches ONNX Runtime",
        r"[\d.]+x its speed",
        r"time +share +steps +GFLOP/s +GB/s",
    ):
        assert re.search(pattern, result.out)
    assert len(re.findall(r"^ +0 .*GFLOP/s", result.err, re.MULTILINE)) == 1  # one run's log, not every run's


@pytest.mark.parametrize("flag", ["--check", "--expect out.npz", "--compare onnxruntime"])
def test_a_wrong_result_exits_1_and_says_where(glasswork, monkeypatch, flag):
    run = Executable.run

    def faulty(*arguments):
        outputs = run(*arguments)
        outputs["pooled"][2, 7] += 0.5
        return outputs

    monkeypatch.setattr(Executable, "run", faulty)
    result = glasswork(f"run m.onnx --input in.npz {flag}")
    assert result.status == 1
    assert re.search(r"tokens +matches", result.out)
    assert re.search(r"pooled +differs .* 1 of 72 elements wrong; the worst, at \[2, 7\]", result.out)
    assert glasswork("compile m.onnx --input in.npz --check --atol 0.6").status == 0


def test_an_expected_value_that_is_not_finite_gets_a_warning(glasswork):
    np.savez("x.npz", x=np.float32([np.nan, np.inf, 1]))
    result = glasswork("run head.onnx --input x.npz --check --json")
    assert (result.status, result.json["check"]["ok"]) == (0, True)
    assert result.err == "Warning: output 'y' of the reference device has 2 elements with no finite value.\n"


def test_bfloat16_goes_through_files(glasswork):
    saved(onnx_model("g (bfloat16[3] x) => (bfloat16[3] y) { y = Neg(x) }"), "half.onnx")
    np.savez("x.npz", x=np.array([1, 2.5, -3], ml_dtypes.bfloat16))
    assert glasswork("run half.onnx --input x.npz -o y.npz").status == 0
    assert arrays("y.npz")["y"].view(ml_dtypes.bfloat16).tolist() == [-1, -2.5, 3]
    assert glasswork("run half.onnx --input x.npz --expect y.npz").status == 0


def test_a_compiled_range_serves_later_runs(glasswork):
    compiled = glasswork("compile m.onnx --shape ids=1..4x1..16 --cache c --json").json
    assert compiled["kernels"] == compiled["compiled"] > 0 < compiled["compile_s"]
    for flags in ("--input in.npz", "--shape mask=4x1", "--shape ids=1..4x1..16"):
        result = glasswork(f"run m.onnx {flags} --cache c --strict --check --json")
        assert (result.status, result.json["compiled"]) == (0, 0)


def test_compile_warns_if_it_could_keep_nothing(glasswork):
    result = glasswork("compile head.onnx --shape x=3 --cache m.onnx")
    assert result.status == 0
    assert "Warning: the cache cannot be written (m.onnx)" in result.err


def test_compile_shows_the_source_for_another_machine(glasswork):
    other = "x86-64" if find_target("native").is_arm else "armv8-a"
    result = glasswork(f"compile head.onnx --shape x=3 --target {other} -vvv")
    assert (result.status, other in result.out, "define" in result.err) == (0, True, True)


def test_saved_tactics_replay_to_the_same_choices_and_bits(glasswork):
    run = "run m.onnx --input in.npz --check"
    for flags in (
        "--save-tactics default.json",
        "--random-tactics 1 --save-tactics random.json -o random.npz",
        "--random-tactics 1 --save-tactics cached.json",
        "--tactics random.json --strict --save-tactics replayed.json -o replayed.npz",
    ):
        result = glasswork(f"{run} {flags}")
        assert (result.status, result.err) == (0, "")
    default, random, cached, replayed = (
        Path(f"{name}.json").read_text() for name in ("default", "random", "cached", "replayed")
    )
    assert default != random == cached == replayed
    assert json.loads(random)["target"]["name"] == find_target("native").name
    assert arrays("random.npz")["pooled"].tobytes() == arrays("replayed.npz")["pooled"].tobytes()


def test_tactics_carry_over_to_other_lengths_and_thread_counts(glasswork):
    assert glasswork("run m.onnx --shape ids=2x16 --save-tactics t.json").status == 0
    result = glasswork("run m.onnx --shape ids=3x23 --threads 1 --tactics t.json --strict --check")
    assert (result.status, result.err) == (0, "")


def test_a_flag_beats_its_variable_and_an_absent_one_does_not(glasswork, monkeypatch):
    monkeypatch.setenv("GLASSWORK_THREADS", "3")
    monkeypatch.setenv("GLASSWORK_VERBOSE", "1")
    assert glasswork("run head.onnx --shape x=3 --threads 1 --json").json["threads"] == 1
    result = glasswork("run head.onnx --shape x=3 --json")
    assert (result.json["threads"], "GFLOP/s" in result.err) == (3, True)


def test_names_from_a_model_are_only_ever_text(glasswork):
    name = r"[bold red]\x1b[2J"
    lines = ["# glasswork-ir 1", f'x: f32[4] = input(name="{name}")', f'y = exp(x) @ "{name}!"']
    Path("m.ir").write_text("\n".join([*lines, 'outputs = {"[/y]": y}']))
    result = glasswork("run m.ir --check --profile -vvv")
    assert result.status == 0
    assert all(f"{name}!" in text and "\x1b" not in text for text in (result.out, result.err))


def test_version_and_help(glasswork):
    assert glasswork("--version") == (0, f"glasswork {gw.__version__}\n", "")
    assert "compile" in glasswork("").out


def test_each_flag_is_documented():
    manual = (Path(__file__).parents[2] / "docs/usage.md").read_text()
    flags = {flag for parameter in commands.run.params for flag in parameter.opts if flag.startswith("--")}
    assert {flag for flag in flags if flag not in manual} == set()


def test_a_decoders_past_is_not_taken_for_an_image(glasswork):
    saved(onnx_model("g (float[n, h, t, 8] past) => (float[n, h, t, 8] y) { y = Neg(past) }"), "past.onnx")
    assert "Using past=1x64x64x8 by default" in glasswork("run past.onnx").err


def test_a_refused_default_shape_says_how_to_give_another(glasswork):
    saved(
        onnx_model("g (float[n, t] x) => (float[n, t] y) { y = Add(x, w) }", w=np.ones(5, "f4")), "five.onnx"
    )
    assert glasswork("run five.onnx").err.endswith("Give the shapes with --shape.\n")
    assert "Give the shapes" not in glasswork("run five.onnx --shape 1x7").err


@pytest.mark.parametrize(
    ("kind", "code", "dtype"),
    [("float8e4m3fn", 17, "float8_e4m3fn"), ("float8e5m2", 19, "float8_e5m2"), ("int4", 22, "int4")],
)
def test_narrow_outputs_that_were_saved_are_read_back(glasswork, kind, code, dtype):
    saved(parsed(f"g (float[3] a) => ({kind}[3] x) {{ x = Cast<to = {code}>(a) }}", 21), "down.onnx")
    saved(parsed(f"g ({kind}[3] x) => (float[3] a) {{ a = Cast<to = 1>(x) }}", 21), "up.onnx")
    np.save("a.npy", np.float32([1, -2, 6]))
    assert glasswork("run down.onnx --input a.npy -o x.npz --device reference").status == 0
    assert arrays("x.npz")["x"].view(getattr(ml_dtypes, dtype)).astype("f4").tolist() == [1, -2, 6]
    assert glasswork("run down.onnx --input a.npy --expect x.npz --device reference").status == 0
    assert glasswork("run down.onnx --expect x.npz --device reference").status == 1
    assert glasswork("run up.onnx --input x.npz --expect a.npy --device reference").status == 0
