"""Exported libraries, linked into C programs and compared with what Python gives."""

import json
import os
import platform
import resource
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import glasswork as gw
from benchmarks.exported.program import CProgram, have_same_bits
from glasswork.cli import execute
from glasswork.engine.places import Place
from glasswork.ir import ops
from glasswork.ir.text import format_graph
from tests.engine.test_state import calls, concatenating, grouped
from tests.support.compiled import RUNNABLE, given, graph_of
from tests.support.onnx_models import assert_close, ints, normal
from tests.support.onnx_text import parsed
from tests.support.tools import require_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="exporting works only on Linux")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it links code for x86-64")

HERE = os.path.dirname(__file__)
IDS = [{"ids": np.arange(b * n).reshape(b, n) % 11} for b, n in ((1, 1), (3, 17), (4, 40))]


def encoder(scale=1):
    text = """g (int64[batch, n] ids) => (float[batch, n, 64] y) {
        e = Gather(table, ids)
        h = MatMul(e, up)
        a = Tanh(h)
        d = MatMul(a, down)
        y = Softmax(d)
    }"""
    random = np.random.default_rng(0)
    table, up, down = (random.standard_normal(x, np.float32) for x in ((11, 64), (64, 256), (256, 64)))
    return parsed(text, table=table * scale, up=up / 8, down=down / 16)


def padded(feeds):
    """Makes the second prompt short, so that its next tokens are written over its padding."""
    for each in feeds:
        each["mask"][1, -2:] = 0
    return feeds


def export(model, folder, *flags, status=0):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "m.onnx")
    assert execute(["export", str(folder / "m.onnx"), "-o", str(folder), *map(str, flags)]) == status
    return folder


def run(*command, **keywords):
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 300}
    return subprocess.run(command, **options | keywords)


def from_c(folder, feeds, like, *emulator, compiler=("gcc",)):
    require_program(compiler[0], "gcc")
    program = CProgram(folder, compiler)
    done = run(*emulator, *program.command(feeds, like, threads=2), env={})
    assert done.returncode == 0, done.stderr
    return program.results(like)


def program_around(body, folder):
    """Builds a program that opens the model as `m`, with the result `code`, and then runs the body."""
    head = '#include <stdio.h>\n#include "net.h"\nint main(void) { net_model *m;\n'
    (folder / "main.c").write_text(f'{head} int code = net_open("net.weights", 1, &m); {body} }}')
    run(require_program("gcc", "gcc"), "main.c", "libnet.a", "-lm", "-pthread", cwd=folder, check=True)
    return "./a.out"


def run_example(folder, name="net"):
    strictly = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-trigraphs"]
    command = [require_program("gcc", "gcc"), *strictly, "example.c", f"lib{name}.a", "-lm", "-pthread"]
    built = run(*command, "-o", "example", cwd=folder)
    assert built.returncode == 0, built.stderr
    return run("./example", cwd=folder, env={}, check=True).stdout


@pytest.mark.parametrize("options", [{}, {"precision": "int8", "weights": "int4"}])
def test_it_gives_the_bits_that_python_does(tmp_path, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    export(encoder(), tmp_path, "--shape", "ids=1..4x1..40", *flags)
    model = gw.load(encoder(), shapes={"ids": "1..4x1..40"}, **options)
    want = list(map(model.run, IDS))
    assert have_same_bits(from_c(tmp_path, IDS, want[0]), want)
    assert run_example(tmp_path).startswith("y (1 x 1 x 64): ")


def test_a_tactics_file_is_followed(tmp_path):
    onnx.save(encoder(), path := tmp_path / "m.onnx")
    shape, tactics = "--shape=ids=3x17", tmp_path / "t.json"
    assert execute(["compile", str(path), shape, "--precision=int16", f"--save-tactics={tactics}"]) == 0
    export(encoder(), tmp_path, shape, "--tactics", tactics, "--strict")
    plain, want = ([gw.load(path, tactics=each).run(IDS[1])] for each in (None, tactics))
    got = from_c(tmp_path, IDS[1:2], want[0])
    assert have_same_bits(got, want)
    assert not have_same_bits(got, plain)


def test_each_shape_finds_its_plan_and_the_others_are_refused(tmp_path):
    text = """g (float[n] x, float[n] z, float s) => (float[?] head, float[n] same, float total) {
        added = Add(x, z)
        head = Slice(added, start, end)
        same = Identity(x)
        total = Neg(s)
    }"""
    proto = parsed(text, start=ints(2), end=ints(5))
    export(proto, tmp_path, "--shape", "x=0..9")
    feeds = [{"x": normal(n), "z": normal(n), "s": np.array(n, np.float32)} for n in range(10)]
    want = list(map(gw.load(proto, device="reference").run, feeds))
    assert have_same_bits(from_c(tmp_path, feeds, want[0]), want)
    done = run(*CProgram(tmp_path).command([feeds[3] | {"z": normal(4)}], want[0], 1))
    assert (done.returncode, done.stderr) == (
        2,
        "the model does not take these shapes together: 'x' is 3. 'z' is 4. 's' is scalar.\n",
    )


def test_random_operators_draw_afresh(tmp_path):
    export(parsed("g (float[8] x) => (float[8] y) { y = RandomUniformLike(x) }"), tmp_path)
    first, second = (x["y"] for x in from_c(tmp_path, [{"x": normal(8)}] * 2, {"y": normal(8)}))
    assert ((first >= 0) & (first < 1)).all()
    assert (first != second).all()


@pytest.mark.parametrize(
    ("build", "shapes", "feeds"),
    [
        (concatenating, ["ids=1x1..200"], list(calls(5, 1, 1, 150, 1, 3))),
        (grouped, ["ids=2x1..9", "mask=2x1..64"], padded(list(calls(5, 1, 1, 4, 1, batch=2, masked=True)))),
    ],
)
def test_a_decoder_keeps_its_state(tmp_path, build, shapes, feeds, capsys):
    export(build(), tmp_path, "--json", *(f"--shape={shape}" for shape in shapes))
    assert json.loads(capsys.readouterr().out)["plans"] == 2
    state = (model := gw.load(build())).new_state()
    want = [model.run(each, state=state) for each in feeds]
    assert have_same_bits(from_c(tmp_path, feeds, want[0], compiler=("gcc", "-fsanitize=address")), want)
    assert run_example(tmp_path).startswith("y (")


def test_a_seed_gives_the_draws_that_python_does(tmp_path):
    export(proto := parsed("g (float[1] x) => (float[1] y) { y = RandomUniformLike(x) }"), tmp_path)
    body = """float x, y; int64_t shape = 1;
        if (net_seed(m, -1) != GW_ERROR_ARGUMENT || net_seed(m, 7)) return 1;
        for (int k = 0; k < 2; k++) {
            net_run(m, &(gw_tensor){&x, &shape}, &(gw_tensor){&y, NULL});
            printf("%a ", y);
        }"""
    got = run(program_around(body, tmp_path), cwd=tmp_path, check=True).stdout.split()
    want = [gw.load(proto).run({"x": normal(1)}, seed=seed)["y"].item() for seed in (7, 8)]
    assert list(map(float.fromhex, got)) == want


def test_a_recurrent_layer_of_a_fixed_length_is_unrolled(tmp_path):
    text = "g (float[9, n, 4] x) => (float[9, 2, n, 8] y) "
    text += '{ y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r) }'
    export(proto := parsed(text, w=normal(2, 32, 4), r=normal(2, 32, 8)), tmp_path, "--shape=9x1..3x4")
    want = gw.load(proto, device="reference").run(feeds := {"x": normal(9, 2, 4)})
    assert_close([from_c(tmp_path, [feeds], want)[0]["y"]], [want["y"]])


def test_the_header_and_the_example_suit_a_range_with_empty_results(tmp_path):
    text = """g (float16[n] x) => (float16[n] same, float16[?] rest) {
        same = Identity(x)
        rest = Slice(x, start, end)
    }"""
    export(parsed(text, start=ints(3), end=ints(2**63 - 1)), tmp_path, "--shape=0..1000")
    assert '"same"  uint16_t (float16)  rank 1  n\n' in (tmp_path / "net.h").read_text()
    assert run_example(tmp_path).endswith(f"rest, the bits of float16 (1): {0x3C00}\n")


def test_a_decoder_without_its_state(tmp_path):
    shapes = "--shape=ids=1x2", "--shape=past_key_values_0=1x2x3x64"
    export(concatenating(), tmp_path, "--no-state", *shapes)
    assert "present_0 (1 x 2 x 5 x 64): 1 1 1 1\n" in run_example(tmp_path)


def test_any_output_can_feed_an_input(tmp_path):
    text = """g (float[?, 4] x, float[2, ?, 4] h, float[3] fixed)
        => (float[?, 4] y, float[2, ?, 4] hn, float[3] same) {
        hn = Add(h, x)
        y = ReduceSum<keepdims = 0>(hn, zero)
        same = Identity(fixed)
    }"""
    export(parsed(text, zero=ints(0)), tmp_path, "--shape=x=1..5x4", "--state=hn=h", "--state=same=fixed")
    feeds = [{"x": x} for x in normal(3, 5, 4)]
    got = [x["y"] for x in from_c(tmp_path, feeds, {"y": normal(5, 4)})]
    assert_close(got, list(2 * np.cumsum([x["x"] for x in feeds], 0)))


def test_two_libraries_keep_their_promises_under_the_sanitizer(tmp_path):
    export(encoder(2), tmp_path, "--shape=ids=1..1000000000000x1..1000000000000", "--name=other")
    export(encoder(), tmp_path, "--shape=ids=1..1000000000000x1..1000000000000")
    export(concatenating(), tmp_path, "--shape=ids=1x1", "--name=talk")
    command = [require_program("gcc", "gcc"), "-g", "-fsanitize=address", "-I.", f"{HERE}/promises.c"]
    run(*command, "libnet.a", "libtalk.a", "-lm", "-pthread", "-o", "promises", cwd=tmp_path, check=True)
    done = run("./promises", cwd=tmp_path, env={"ASAN_OPTIONS": "detect_leaks=1"})
    assert (done.returncode, done.stdout) == (0, "kept\n"), done.stderr


def test_a_limit_on_memory_is_an_error(tmp_path):
    export(encoder(), tmp_path, "--shape=ids=1x1..1000000", "--disable=group")
    command = CProgram(tmp_path).command(
        [{"ids": np.zeros((1, 200_000), np.int64)}], {"y": normal(1, 1, 1)}, 1
    )
    done = run(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (100 << 20,) * 2))
    assert done.returncode == 5
    assert done.stderr.endswith("bytes of memory are needed, and the system refused.\n")


@on_x86
def test_the_cpu_picks_its_target(tmp_path):
    emulator = require_program("qemu-x86_64", "qemu-user")
    targets = "x86-64-v2,x86-64-v3,x86-64-v3-vnni,x86-64-v4"
    export(encoder(), tmp_path, "--shape=ids=3x17", "--target", targets)
    program = program_around('printf("%d %s", code, code ? net_error() : net_target(m));', tmp_path)
    said = {
        cpu: run(emulator, "-cpu", cpu, program, cwd=tmp_path).stdout
        for cpu in ("Haswell", "Haswell,-xsave", "Nehalem", "core2duo")
    }
    assert said["Haswell"] == "0 x86-64-v3"
    assert said["Nehalem"] == said["Haswell,-xsave"] == "0 x86-64-v2"
    assert said["core2duo"].startswith("6 this CPU fits no target of the library: x86-64-v4 needs sse4.1.")
    want = [gw.load(encoder(), target="x86-64-v2").run(IDS[1])]
    assert have_same_bits(from_c(tmp_path, IDS[1:2], want[0], emulator, "-cpu", "Nehalem"), want)


@on_x86
def test_targets_share_the_weights_that_they_agree_on(tmp_path):
    names = ("x86-64", "x86-64,x86-64-v2")
    folders = [export(encoder(), tmp_path / x, "--shape=ids=3x17", "--target", x) for x in names]
    assert len({(folder / "net.weights").read_bytes() for folder in folders}) == 1


@on_x86
def test_only_the_target_that_runs_best_is_tuned(tmp_path, monkeypatch):
    monkeypatch.setattr("glasswork.loading._tune", tuner := Mock(return_value={}))
    export(encoder(), tmp_path, "--shape=ids=3x17", "--target=x86-64,x86-64-v2", "--tune=1")
    assert [call.args[0].engine.options.target for call in tuner.call_args_list] == ["x86-64-v2"]


@pytest.mark.parametrize("flags", [[], ["--precision=int8"]])
def test_weights_are_the_same_if_the_target_cannot_run_here(tmp_path, monkeypatch, flags):
    flags = ["--shape=ids=1..4x1..40", *flags]
    here = export(encoder(), tmp_path / "here", *flags)
    monkeypatch.setattr(Place, "can_run", False)
    away = export(encoder(), tmp_path / "away", *flags)
    for name in ("net.weights", "libnet.a"):
        assert (here / name).read_bytes() == (away / name).read_bytes()


def test_it_runs_on_arm(tmp_path):
    emulator = require_program("qemu-aarch64", "qemu-user")
    compiler = require_program("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"), "-static"
    shapes, targets = {"ids": "1..4x1..40"}, "--target=armv8-a,armv8-a-dotprod"
    export(encoder(), tmp_path, f"--shape=ids={shapes['ids']}", targets, "--precision=int8")
    host = "x86-64" if "x86-64" in RUNNABLE else "native"  # As on Arm, its int8 is summed in int32.
    # Without dot products int8 would gain nothing, so the results also show which target was picked.
    for cpu, precision in (("cortex-a53", "float32"), ("neoverse-n1", "int8")):
        want = list(map(gw.load(encoder(), shapes=shapes, precision=precision, target=host).run, IDS))
        got = from_c(tmp_path, IDS, want[0], emulator, "-cpu", cpu, compiler=compiler)
        assert_close([x["y"] for x in got], [x["y"] for x in want])


def test_it_needs_no_c_compiler(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        patch.delenv("CC", raising=False)
        export(encoder(), tmp_path, "--shape=ids=3x17")
    assert sorted(os.listdir(tmp_path)) == ["example.c", "libnet.a", "m.onnx", "net.h", "net.weights"]
    assert run_example(tmp_path).startswith("y (3 x 17 x 64): ")


def test_the_shared_library_shows_its_functions_and_needs_only_libc(tmp_path):
    require_program("gcc", "gcc")
    export(encoder(), tmp_path, "--shape=ids=3x17")
    export(encoder(), tmp_path, "--shape=ids=3x17")  # It replaces its own files.
    shown = run("nm", "-D", "--defined-only", "-j", tmp_path / "libnet.so", check=True).stdout.split()
    assert shown == [f"net_{x}" for x in ("close", "error", "open", "run", "shapes", "target")]
    lines = run("readelf", "-d", tmp_path / "libnet.so", check=True).stdout.splitlines()
    needed = [line.partition("[")[2] for line in lines if "NEEDED" in line]
    assert all(x.startswith(("libc.", "libm.", "libpthread.", "ld-linux")) for x in needed)


def test_names_stay_text(tmp_path):
    proto = parsed("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    name = '*/ #error ??/\n"%s%n \\ /* $net é\n@state '
    proto.graph.input[0].name = proto.graph.node[0].input[0] = f"x{name}"
    proto.graph.output[0].name = proto.graph.node[0].output[0] = f"y{name}"
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    export(proto, tmp_path, "--shape=1..3")
    assert run_example(tmp_path) == f"y{name} (1): -1\n"
    done = run(*CProgram(tmp_path).command([{"x": normal(4)}], {"y": normal(4)}, 1))
    assert done.stderr == f"input {'x' + name!r} has the shape 4, but the library takes 1..3.\n"


BRANCH = """g (float[2] x, bool c) => (float[2] y) {
    [gate] y = If(c) <then_branch = a () => (float[2] p) { p = Neg(x) },
                      else_branch = b () => (float[2] q) { q = Abs(x) }> }"""
RECURRENT = parsed(
    "g (float[n, 1, 4] x) => (float[n, 1, 1, 4] y) { y = RNN<hidden_size = 4>(x, w, w) }", w=normal(1, 4, 4)
)
UNEVEN = """g (float[n] x, float[p] past_a, float[p] past_b)
    => (float[n] y, float[a] present_a, float[b] present_b) {
    y = Neg(x)
    present_a = Concat<axis = 0>(past_a, x)
    present_b = Concat<axis = 0>(past_b, x, x)
}"""


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (parsed(BRANCH), [], "(If)"),
        (parsed("g (float[4] x) => (int64[1, ?] y) { y = NonZero(x) }"), [], "(NonZero)"),
        (parsed("g (float[4] x) => (seq(float[4]) y) { y = SequenceConstruct(x) }"), [], "'y' is a sequence"),
        (RECURRENT, ["--shape=1..6x1x4"], "one fixed number of trips"),
        (encoder(), ["--name=my-net"], "'my-net' starts C names"),
        (encoder(), ["--target=x86-64,armv8-a"], "export once for each"),
        (encoder(), ["--device=reference"], "runs on the cpu"),
        (encoder(), ["--state=y=z"], "there is no input 'z'"),
        (parsed(UNEVEN), ["--shape=1"], "'past_a' and 'past_b' are declared alike"),
        (grouped(), ["--shape=ids=1x1..9"], "give the range of 'mask'"),
        (grouped(), ["--shape=past_key=1x2x4x16"], "comes from the state"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(tmp_path, capsys, model, flags, message):
    export(model, tmp_path, *flags, status=2)
    assert message in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("name", ["net.h", "example.c", "net.weights", "libnet.a", "libnet.so"])
def test_a_users_file_is_not_replaced(tmp_path, capsys, name):
    shutil.copy(__file__, tmp_path / name)
    export(encoder(), tmp_path, "--shape=ids=3x17", status=2)
    assert "is not replaced" in capsys.readouterr().err
    assert sorted(os.listdir(tmp_path)) == sorted(["m.onnx", name])


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_export_that_is_cut_short_leaves_the_old_one(tmp_path, monkeypatch, error):
    def contents():
        return {x.name: x.read_bytes() for x in tmp_path.iterdir() if x.name != "m.onnx"}

    export(encoder(), tmp_path, "--shape=ids=3x17")
    before = contents()
    monkeypatch.setattr("glasswork.export.library.shared_library", Mock(side_effect=error))
    export(encoder(2), tmp_path, "--shape=ids=3x17", status=2 if error is OSError else 130)
    assert contents() == before


def test_a_custom_step_is_refused_by_name(tmp_path, capsys):
    doubled = ops.custom("twice", [x := given("x", 4)], x.type)
    (path := tmp_path / "m.gw").write_text(format_graph(graph_of(y=doubled)))
    assert execute(["export", str(path), "-o", str(tmp_path / "out")]) == 2
    assert "twice" in capsys.readouterr().err
