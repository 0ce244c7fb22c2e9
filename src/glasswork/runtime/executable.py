"""A program that is ready to be called: its code is linked and its weights are in place."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import prod

import numpy as np

from glasswork.devices.cpu.memory import allocate
from glasswork.ir.dtype import Array
from glasswork.runtime.journal import SILENT
from glasswork.runtime.launcher import Functions, Launcher, Linked
from glasswork.runtime.program import Program
from glasswork.runtime.recording import Witness
from glasswork.runtime.weights import Data, WeightStore
from glasswork.schedule.slots import Home, Slot

# Below this, aligning a result costs more than its unaligned stores would.
_SMALLEST_ALIGNED = 1 << 14
# Above this, NumPy would take fresh small pages from the system, and could promise more than there is.
_LARGEST_FROM_HEAP = 32 << 20


class Executable:
    def __init__(
        self,
        program: Program,
        data: Data,
        store: WeightStore,
        threads: int,
        functions: Functions | None = None,
        arenas: list[Array] | None = None,
        witness: Witness | None = None,
    ) -> None:
        """Without a `witness`, no trace sees it."""
        self._witness, self._threads = witness, threads
        code, main = Linked(program, functions or {}), program.main
        inputs = main.slots(Home.INPUT)
        outputs = [Slot(Home.OUTPUT, name, type.nbytes) for name, type in main.outputs.items()]
        with ((witness and witness.journal()) or SILENT).phase("prepare weights"):
            weights = store.provide(program, code, data, threads)
        self._inputs = [slot.name for slot in inputs]
        self._outputs = {name: type.dtype.numpy for name, type in main.outputs.items()}
        self._aliases = main.aliases
        self._launcher = Launcher(main, code, [*inputs, *outputs], weights, threads, arenas)

    def run(
        self, inputs: Mapping[str, Array], sizes: Mapping[str, int], times: Array | None = None
    ) -> dict[str, Array]:
        """Inputs must be contiguous, and of the planned types. `times` receives each step's nanoseconds."""
        binding = self._launcher.bind(*sizes.items())
        results = {
            name: inputs[self._aliases[name]] if name in self._aliases else _result(shape, dtype)
            for (name, dtype), shape in zip(self._outputs.items(), binding.shapes, strict=True)
        }
        buffers = [*map(inputs.__getitem__, self._inputs), *results.values()]
        if self._witness and (journal := self._witness.journal()):
            journal.runs.run(partial(self._launcher.run, binding, buffers, times), sizes, self._threads)
        else:
            self._launcher.run(binding, buffers, times)
        return results


def _result(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """A fresh array. From the heap if possible, which hands the last result's pages out again."""
    nbytes = prod(shape) * dtype.itemsize
    if nbytes < _SMALLEST_ALIGNED:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, allocate(nbytes, brief=nbytes < _LARGEST_FROM_HEAP))
