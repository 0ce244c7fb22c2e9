"""Lists the names of ONNX Runtime's module that `glasswork.onnx` has."""

from glasswork.onnx.standin.binding import IOBinding
from glasswork.onnx.standin.description import ModelMetadata, NodeArg
from glasswork.onnx.standin.providers import get_all_providers, get_available_providers, get_device
from glasswork.onnx.standin.session import InferenceSession, set_seed
from glasswork.onnx.standin.settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from glasswork.onnx.standin.values import OrtValue
from glasswork.version import __version__ as _glasswork_version

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

# Programs compare this with the release that they need, so it names the one whose interface is followed.
__version__ = "1.32.0"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Glasswork {_glasswork_version}, standing in for ONNX Runtime {__version__}"


def _ignore(*arguments: object, **keywords: object) -> None:
    """Does nothing: Glasswork has no telemetry, and none of ONNX Runtime's logs, libraries or pools."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore
create_and_register_allocator = create_and_register_allocator_v2 = set_global_thread_pool_sizes = _ignore
