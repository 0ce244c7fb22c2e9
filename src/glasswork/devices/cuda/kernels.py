"""Loads kernels, packs their arguments, and records a sequence of launches as one CUDA graph."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from glasswork.devices.cuda.bindings import bindings
from glasswork.devices.cuda.context import CudaContext, Resource
from glasswork.devices.cuda.memory import CudaMemory
from glasswork.devices.gpu import Launch, Rebinding


@dataclass(frozen=True, eq=False)
class CudaFunction:
    handle: Any
    module: Resource


def load(context: CudaContext, binary: bytes, names: Sequence[str]) -> list[CudaFunction]:
    module = Resource(context, "cuModuleLoadData", binary, destroy="cuModuleUnload")
    return [
        CudaFunction(context.call("cuModuleGetFunction", module.handle, x.encode()), module) for x in names
    ]


def function_of(launch: Launch) -> Any:
    assert isinstance(launch.function, CudaFunction)
    return launch.function.handle


def parameters_of(launch: Launch) -> array[int]:
    """Returns a pointer to each argument's value, as the driver takes them, followed by the values."""
    values: list[Any] = [x.address if isinstance(x, CudaMemory) else x for x in launch.arguments]
    words = array("q", values * 2)
    start, count = words.buffer_info()[0], len(values)
    for k in range(count):
        words[k] = start + (count + k) * words.itemsize
    return words


class _Node(NamedTuple):
    handle: Any
    description: Any  # It points to the parameters.
    parameters: array[int]


class CudaGraph:
    """Builds a graph node by node, as a stream capture fails if another thread frees memory meanwhile."""

    def __init__(self, context: CudaContext, launches: Sequence[Launch]) -> None:
        self._context, self._functions = context, [launch.function for launch in launches]
        # The executable's nodes go by their handles in this, so it has to stay.
        self._graph = graph = Resource(context, "cuGraphCreate", 0, destroy="cuGraphDestroy")
        self._nodes: list[_Node] = []
        with context:
            for launch in launches:
                self._nodes.append(self._add(launch, after=[x.handle for x in self._nodes[-1:]]))
        self.executable = Resource(
            context, "cuGraphInstantiate", graph.handle, 0, destroy="cuGraphExecDestroy"
        )

    def rebind(self, changes: Sequence[Rebinding]) -> None:
        for launch, argument, memory in changes:
            assert isinstance(memory, CudaMemory)
            words = self._nodes[launch].parameters
            words[len(words) // 2 + argument] = memory.address
        call, executable = self._context.call_current, self.executable.handle
        with self._context:
            for launch in {change.launch for change in changes}:
                node = self._nodes[launch]
                call("cuGraphExecKernelNodeSetParams", executable, node.handle, node.description)

    def _add(self, launch: Launch, after: list[Any]) -> _Node:
        node, parameters = bindings("driver").CUDA_KERNEL_NODE_PARAMS(), parameters_of(launch)
        node.func, node.kernelParams = function_of(launch), parameters
        node.gridDimX, node.gridDimY, node.gridDimZ = launch.groups
        node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads
        handle = self._context.call_current(
            "cuGraphAddKernelNode", self._graph.handle, after, len(after), node
        )
        return _Node(handle, node, parameters)
