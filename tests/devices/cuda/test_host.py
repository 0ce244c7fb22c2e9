"""The cuda device without a GPU. The bindings load a driver once, so each case needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cuda import simulated_environment
from tests.support.tools import require_program

ROOT = Path(__file__).parents[3]

DESCRIBE = """
import sys
from glasswork.devices import cuda
from glasswork.errors import DeviceError
assert "cuda.bindings" not in sys.modules
{setup}
try:
    cuda.describe()
except DeviceError as error:
    print(error)
"""
# The bindings find libraries through this function, which raises this error for one that is not there.
WITHOUT_LIBRARY = """
from cuda import pathfinder
def load(name, load=pathfinder.load_nvidia_dynamic_lib):
    if name == {!r}:
        raise pathfinder.DynamicLibNotFoundError(name)
    return load(name)
pathfinder.load_nvidia_dynamic_lib = load
"""


def python(*arguments, env=None):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("setup", "advice"),
    [
        ("sys.modules['cuda'] = None", "needs the package cuda-bindings"),
        (WITHOUT_LIBRARY.format("nvrtc"), "needs the compiler NVRTC"),
        (WITHOUT_LIBRARY.format("cuda"), "needs NVIDIA's driver"),
    ],
    ids=["bindings", "nvrtc", "driver"],
)
def test_what_is_missing_is_named(setup, advice):
    assert advice in python("-c", DESCRIBE.format(setup=setup))


def test_the_host_code_keeps_to_the_contracts_of_the_driver(tmp_path):
    require_program("g++", "g++")
    tests = Path(__file__).with_name("on_simulated_driver.py")
    python("-m", "pytest", "-q", tests, env=simulated_environment(tmp_path))


@pytest.mark.slow
def test_the_tests_of_a_gpu_pass_on_the_simulated_one():
    require_program("g++", "g++")
    python("-m", "tests.support.cuda", sys.executable, "-m", "pytest", "-q", "-m", "gpu and not slow")
