"""`replace_onnxruntime` changes its process for good, so each case has one of its own."""

import subprocess
import sys

import pytest

REPLACE = """
import importlib.metadata, importlib.util, sys
import glasswork.onnx
glasswork.onnx.replace_onnxruntime()
glasswork.onnx.replace_onnxruntime()

import onnxruntime
import onnxruntime.capi._pybind_state as state
from onnxruntime import *
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Session
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

assert onnxruntime is glasswork.onnx and Session is InferenceSession is glasswork.onnx.InferenceSession
assert state.InvalidArgument is InvalidArgument and issubclass(glasswork.errors.ShapeError, InvalidArgument)
assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.training")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert [x.name for x in importlib.metadata.distributions()].count("onnxruntime") == 1
assert not hasattr(onnxruntime, "ModelCompiler")

import onnxruntime.backend
assert onnxruntime.backend is sys.modules["glasswork.onnx.backend"]
"""
# The environment is seen through a folder of links that leaves ONNX Runtime out.
UNINSTALL = """
import pathlib, sys, sysconfig
site, links = sysconfig.get_path("purelib"), pathlib.Path(sys.argv[1])
for path in pathlib.Path(site).iterdir():
    if not path.name.startswith("onnxruntime"):
        (links / path.name).symlink_to(path)
sys.path[sys.path.index(site)] = str(links)
"""
WITHOUT = """
from onnxruntime.transformers.io_binding_helper import TypeHelper
import numpy
assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is numpy.float32
assert not importlib.util.find_spec("onnxruntime.quantization")
"""
WITH = """
from onnxruntime import quantization
assert quantization.calibrate.onnxruntime is glasswork.onnx
assert not [x for x in sys.modules.values() if "pybind11_state" in str(getattr(x, "__file__", ""))]
"""


@pytest.mark.parametrize("code", [REPLACE + WITH, UNINSTALL + REPLACE + WITHOUT], ids=["installed", "absent"])
def test_other_packages_find_the_stand_in(code, tmp_path):
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_late_call_replaces_it_with_a_warning():
    code = "import onnxruntime.capi._pybind_state" + REPLACE
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("imported before replace_onnxruntime()") == 1
