"""Glasswork as a user gets it: a wheel, with only the viewer's extra, run far from the checkout."""

import ast
import json
import re
import shlex
import subprocess
import sys
import tomllib
import urllib.request
import venv
from importlib.metadata import files
from pathlib import Path

import numpy as np
import pytest

from glasswork.cli.view import view
from glasswork.errors import UnsupportedError
from tests.support.tiny_models import onnx_model, saved

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "glasswork"
# The one part of the source that may import each package that a plain install lacks.
OPTIONAL = {
    "cuda": "devices/cuda",
    "distributed": "tuner",
    "fast_sugiyama": "view/layout.py",
    "onnxruntime": "debug/oracles.py",
    "pyopencl": "devices/opencl",
    "sympy": "torch",
    "torch": "torch",
}


def imported_by(path):
    """Those inside functions too, which importing the module would not reach."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_all_that_the_source_imports_is_declared():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    provided = {
        path.parts[0].removesuffix(".py") for line in required for path in files(re.match(r"[\w-]+", line)[0])
    }
    undeclared = {
        (name, str(path.relative_to(PACKAGE)))
        for path in PACKAGE.rglob("*.py")
        for name in set(imported_by(path)) - provided - sys.stdlib_module_names - {"glasswork"}
        if not (name in OPTIONAL and path.is_relative_to(PACKAGE / OPTIONAL[name]))
    }
    assert undeclared == set()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment's folder. Making it downloads the dependencies."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", f"{ROOT}[view]"], check=True)
        yield folder


@pytest.fixture
def glasswork(installed, tmp_path, monkeypatch):
    """Runs a command line that has to end with `status`, beside m.onnx, whose weights overflow float16."""
    monkeypatch.chdir(tmp_path)
    graph = "g (float[2, 8] x) => (float[2, 8] large) { a = Tanh(x) \n large = MatMul(a, w) }"
    saved(onnx_model(graph, w=np.full((8, 8), 1e5, np.float32)), "m.onnx")

    def run(line, status=0):
        command = [installed / "bin" / "glasswork", *shlex.split(line), "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status == 2 else json.loads(done.stdout)

    return run


def files_in(package):
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in paths}


@pytest.mark.slow
def test_the_wheel_holds_every_file(installed):
    (package,) = installed.glob("lib/*/site-packages/glasswork")
    assert files_in(package) == files_in(PACKAGE)


@pytest.mark.slow
def test_every_command_works(glasswork):
    assert glasswork("run m.onnx --check --trace a.gwtrace")["check"]["ok"]
    assert glasswork("compile m.onnx --weights float16 --trace b.gwtrace")["kernels"]
    assert glasswork("diff a.gwtrace b.gwtrace", 1)["changed"] == 1
    assert not glasswork("replay a.gwtrace")["differs"]
    assert glasswork("bisect m.onnx --weights float16 --keep runs", 1)["culprits"] == ["large"]
    assert "large" in glasswork("diff-tactics --dir runs", 1)["only_in_bad"]
    assert glasswork("reduce m.onnx --weights float16 -o small.onnx", 1)["layers"] == ["large"]
    assert glasswork("tune m.onnx --trials 1 --trees trees.svg")["trials"] == 1
    glasswork("view a.gwtrace --export page.html --perfetto timeline.json")
    assert "large" in Path("timeline.json").read_text()
    assert "<script" in Path("page.html").read_text()


@pytest.mark.slow
def test_the_viewer_serves_its_page(installed, glasswork):
    command = [installed / "bin" / "glasswork", "view", "m.onnx", "--port=0", "--no-browser", "--json"]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            assert b"main.js" in fetch(url).read()
            assert fetch(f"{url}main.js").read() == (PACKAGE / "view/page/main.js").read_bytes()
            assert json.load(fetch(f"{url}api/index"))["traces"][0]["compiles"][0]["name"] == "m.onnx"
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.mark.slow
def test_what_needs_an_extra_names_it(glasswork):
    assert [x["name"] for x in glasswork("devices")["devices"] if x["available"]] == ["cpu", "reference"]
    assert "pip install onnxruntime" in glasswork("run m.onnx --compare onnxruntime", 2)
    assert "extra 'opencl'" in glasswork("run m.onnx --device opencl", 2)
    assert "extra 'cuda'" in glasswork("run m.onnx --device cuda", 2)
    assert "extra 'cluster'" in glasswork("tune m.onnx --trials 1 --cluster tcp://127.0.0.1:1", 2)


def test_the_viewer_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fast_sugiyama", None)
    with pytest.raises(UnsupportedError, match="extra 'view'"):
        view.main(["model.onnx"], standalone_mode=False)


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("beside", ["", "optimum-onnx[onnxruntime]"], ids=["alone", "optimum"])
def test_it_resolves_from_wheels_alone_with_glibc_2_28(machine, beside):
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", ROOT / "pyproject.toml", "-"]
    wheels = ["--only-binary=:all:", f"--python-platform={machine}-manylinux_2_28"]
    done = subprocess.run([*command, *wheels], input=beside, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "llvmlite==" in done.stdout and ("optimum-onnx==" in done.stdout) == bool(beside)
