"""Loaded kernels, their arguments, and a sequence of launches as one CUDA graph."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from glasswork.devices.cuda.bindings import bindings
from glasswork.devices.cuda.context import Context, Resource
from glasswork.devices.cuda.memory import CudaMemory
from glasswork.devices.gpu import Launch


class CudaFunction(NamedTuple):
    handle: Any
    module: Resource


class CudaGraph(NamedTuple):
    executable: Resource
    launches: tuple[Launch, ...]  # whose code and memory it uses


def load(context: Context, binary: bytes, names: Sequence[str]) -> list[CudaFunction]:
    module = Resource(context, "cuModuleLoadData", binary, destroy="cuModuleUnload")
    return [
        CudaFunction(context.call("cuModuleGetFunction", module.handle, x.encode()), module) for x in names
    ]


def function_of(launch: Launch) -> Any:
    assert isinstance(launch.function, CudaFunction)
    return launch.function.handle


def parameters_of(launch: Launch) -> tuple[tuple[object, ...], tuple[type, ...]]:
    """The values and their types, from which the bindings make the driver's array of pointers."""
    values = tuple([x.address if isinstance(x, CudaMemory) else x for x in launch.arguments])
    return values, (ctypes.c_int64,) * len(values)


def record(context: Context, launches: Sequence[Launch]) -> CudaGraph:
    """Node by node. Capturing a stream instead would fail whenever another thread freed memory meanwhile."""
    graph = Resource(context, "cuGraphCreate", 0, destroy="cuGraphDestroy")
    before: list[object] = []
    with context:
        for launch in launches:
            node = bindings("driver").CUDA_KERNEL_NODE_PARAMS()
            node.func, node.kernelParams = function_of(launch), parameters_of(launch)
            node.gridDimX, node.gridDimY, node.gridDimZ = launch.groups
            node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads
            before = [context.call_current("cuGraphAddKernelNode", graph.handle, before, len(before), node)]
    executable = Resource(context, "cuGraphInstantiate", graph.handle, 0, destroy="cuGraphExecDestroy")
    return CudaGraph(executable, tuple(launches))
