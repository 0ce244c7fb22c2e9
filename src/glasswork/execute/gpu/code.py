"""Loads a program's binaries on a GPU, and spells a kernel's launches out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from weakref import WeakValueDictionary

from glasswork.devices.gpu import Function, Gpu, Image, Launch, Memory
from glasswork.program.program import Program, entry, kernel_steps

# Plans that share kernels, as those of tensors do, load them once. Code is unloaded with its last plan.
_functions: WeakValueDictionary[tuple[Gpu, bytes, str], Function] = WeakValueDictionary()


class GpuCode:
    """Loads all of a program's kernels on the GPUs that run them, including those that prepare weights."""

    def __init__(self, program: Program, gpus: Mapping[str, Gpu], own: str) -> None:
        launches: dict[str, dict[str, int]] = {name: {} for name in gpus}
        for step in (
            step for routine in program.routines for step in kernel_steps(routine.steps) if step.grids
        ):
            launches[step.device or own][step.kernel] = len(step.grids)
        self.program = program
        self.kernels = {
            name: load_kernels(gpu, program.kernels, launches[name]) for name, gpu in gpus.items()
        }


def load_kernels(
    gpu: Gpu, binaries: Mapping[str, bytes], launches: Mapping[str, int]
) -> dict[str, list[Function]]:
    """Returns the functions of each kernel in `launches`, which says how many it has."""
    batches: dict[bytes, list[tuple[str, int]]] = {}
    for key, count in launches.items():
        batches.setdefault(binaries[key], []).extend((key, k) for k in range(count))
    functions: dict[str, list[Function]] = {key: [] for key in launches}
    for binary, members in batches.items():
        loaded = _load(gpu, binary, tuple(entry(k, key) for key, k in members))
        for (key, _), function in zip(members, loaded, strict=True):
            functions[key].append(function)
    return functions


def launches_of(
    functions: Sequence[Function], grids: Iterable[tuple[int, int]], arguments: Sequence[Memory | Image | int]
) -> list[Launch]:
    """Returns a launch for each grid that is not empty. A grid is its groups, and the threads in each."""
    return [
        Launch(function, (groups, 1, 1), (threads, 1, 1), arguments)
        for function, (groups, threads) in zip(functions, grids, strict=True)
        if groups > 0
    ]


def _load(gpu: Gpu, binary: bytes, names: Sequence[str]) -> list[Function]:
    known = [x for name in names if (x := _functions.get((gpu, binary, name))) is not None]
    if len(known) < len(names):
        known = gpu.load(binary, names)
        _functions.update({(gpu, binary, name): x for name, x in zip(names, known, strict=True)})
    return known
