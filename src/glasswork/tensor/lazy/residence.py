"""Moves a value's array to the plans that read it. A value's `device` is only a preference.

An array from the host is uploaded with its first plan. If it is read again, or was put on the GPU by name,
it moves there for good.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from glasswork.devices.gpus import find_gpu
from glasswork.execute.gpu.arrays import AnyArray, on_gpu
from glasswork.execute.results import on_host
from glasswork.ir import ops
from glasswork.ir.copies import find_homes, source_of
from glasswork.ir.devices import FILE, HOST, gpu_name
from glasswork.ir.dtype import Array
from glasswork.ir.graph import Graph
from glasswork.ir.node import Node, walk
from glasswork.ir.op import PARAMETERS, Op
from glasswork.tensor.lazy.stored import FileArray
from glasswork.tensor.lazy.tape import Tape
from glasswork.tensor.lazy.values import REFERENCE, Value


class ResultDevices(NamedTuple):
    """The devices of the results of a plan that has more than one."""

    devices: Sequence[str | None]
    default: str  # for those that have none

    def pin(self, graph: Graph, results: Sequence[Node]) -> list[Node]:
        """Returns each result as a copy to where it is already, which is how a graph says where that is."""
        from glasswork.schedule.fusion import static_nodes

        homes = find_homes(graph, static_nodes(graph))
        places = (
            homes.get(x) or device or self.default for x, device in zip(results, self.devices, strict=True)
        )
        return [
            x if x.op in PARAMETERS else ops.copy(x, at, at) for x, at in zip(results, places, strict=True)
        ]


def find_spread(tape: Tape, roots: Sequence[Value], default: str) -> ResultDevices | None:
    """Returns None if one device does it all. The reference device shares a plan with no other."""
    devices = [x.device for x in roots]
    if REFERENCE in devices or not (len(set(devices) - {None}) > 1 or tape.has_copies()):
        return None
    return ResultDevices(devices, HOST if default == REFERENCE else default)


def with_missing_copies(roots: Iterable[Node]) -> dict[Node, Node]:
    """Returns what each node becomes once its operands are all in one place, which for a copy is its source.

    A tensor without a device may be read on several, so the terms of its gradient come from several.
    """
    made: dict[Node, Node] = {}
    homes: dict[Node, str] = {}  # of the nodes that are made
    for node in walk(roots):
        inputs, is_copy = [made[x] for x in node.inputs], node.op is Op.COPY
        place = source_of(node) if is_copy else next((homes[x] for x in inputs if x in homes), None)
        if place is None:
            made[node] = node
            continue
        moved = [x if homes.get(x, place) == place else ops.copy(x, homes[x], place) for x in inputs]
        made[node] = node.with_inputs(moved)
        homes[made[node]] = node.attrs["device"] if is_copy else place
    return made


def host_array(value: Value) -> Array:
    """Returns the elements of a computed value. From a GPU or a file, they are a copy."""
    assert value.array is not None
    return value.array.read() if isinstance(value.array, FileArray) else on_host(value.array)


def in_memory(value: Value) -> AnyArray:
    """Returns the array of a computed value. One that lay in a file is read, and stays in memory."""
    assert value.array is not None
    if isinstance(value.array, FileArray):
        value.array = value.array.read()
    return value.array


def read_on_host(value: Value) -> Array:
    """Returns a value's array for a plan that uses no GPU."""
    array = host_array(value)
    if value.device is None or gpu_name(value.device) is None:
        value.array = array
    return array


def read_for_gpus(value: Value, default: str | None) -> AnyArray:
    """Returns a value's array for a plan on GPUs. The `default` one reads a value without a device."""
    array, origin = in_memory(value), value.origin
    name = gpu_name(value.device or default or HOST)
    is_wanted = origin is None or origin.step == FILE or value.device is not None
    if name and is_wanted and value.type.shape and not value.may_change:
        array = value.array = on_gpu(find_gpu(name), array)
    return array
