"""Defines the options of a session and of a run.

Most of them steer ONNX Runtime's optimiser, allocator or logs. Those cannot change a result, so they are
kept and have no effect. One that would change a result, or promises a file, is refused.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from glasswork.errors import UnsupportedError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    """Names the memory that a program would have its sessions share."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    def __init__(self, *settings: object) -> None:
        """Ignores the settings, since a plan's arena has just the size that it needs."""


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0  # 0 leaves it to the option `threads`.
    optimized_model_filepath: str = ""  # A session warns of any other value.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    fixed_dimensions: dict[str, int] = field(default_factory=dict, init=False)  # by their names
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Makes the session report this size for the dimension. Plans follow the shapes that are fed."""
        self.fixed_dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Does nothing, since plans follow the shapes that are fed."""

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(f"Glasswork cannot run the custom operators in {path!r}.")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise UnsupportedError(
            "Glasswork takes no initialisers from SessionOptions. Put them in the model or beside it."
        )

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False  # While it is set, no run starts. One that has started finishes.
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise UnsupportedError("Glasswork reads no LoRA adapters. Feed their tensors as inputs.")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key!r}.")  # the class that programs catch
    return entries[key]
