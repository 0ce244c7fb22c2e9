"""Stands in for `onnxruntime.capi` and for the modules in it, from which programs import the exceptions.

Each exception is the class of Glasswork's errors that is raised in its place.
"""

import sys

from glasswork import errors
from glasswork.onnx.standin.api import *  # noqa: F403

InvalidArgument = errors.ArgumentError
NoSuchFile = NoModel = errors.MissingFileError
InvalidProtobuf = InvalidGraph = errors.ModelError
NotImplemented = errors.UnsupportedError
EPFail = errors.DeviceError
Fail = RuntimeException = EngineError = errors.Error

MODULES = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
globals().update(dict.fromkeys(MODULES, sys.modules[__name__]))
