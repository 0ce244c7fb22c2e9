"""Makes a program ready to be called, by linking its code and putting its weights in place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from glasswork.execute.launcher import Launcher, Linked
from glasswork.execute.results import fresh_array
from glasswork.execute.steps import Functions
from glasswork.execute.weights import Data, WeightStore
from glasswork.ir.dtype import Array
from glasswork.program.observing import RunTimes
from glasswork.program.program import Program
from glasswork.program.slots import Home, Slot

if TYPE_CHECKING:
    from glasswork.execute.gpu.executable import GpuExecutable


class Executable:
    """Runs a program on the store's device. Its code and its prepared weights are freed with it."""

    def __init__(
        self,
        program: Program,
        data: Data,
        store: WeightStore,
        threads: int,
        functions: Functions | None = None,
        *,
        is_resident: bool = False,
    ) -> None:
        """If it `is_resident`, a result that a GPU computes is a `GpuArray`, and it takes those too."""
        self.program, main = program, program.main
        self._on_gpus: GpuExecutable | None = None
        if store.gpu is not None or program.names_devices:
            from glasswork.execute.gpu.executable import GpuExecutable

            self._on_gpus = GpuExecutable(program, data, store, threads, functions or {}, is_resident)
            return
        code, inputs = Linked(program, functions or {}), main.slots(Home.INPUT)
        fresh = {name: type for name, type in main.outputs.items() if name not in main.aliases}
        outputs = [Slot(Home.OUTPUT, name, type.nbytes) for name, type in fresh.items()]
        weights = store.provide(program, code, data, threads)
        self._inputs = [slot.name for slot in inputs]
        self._fresh = {name: type.dtype.numpy for name, type in fresh.items()}
        self._outputs, self._aliases = dict.fromkeys(main.outputs), main.aliases
        self._launcher = Launcher(main, code, [*inputs, *outputs], weights, threads)

    def run(
        self,
        inputs: Mapping[str, Any],
        sizes: Mapping[str, int],
        times: Array | None = None,
        sheet: RunTimes | None = None,
    ) -> dict[str, Array]:
        """Runs it on contiguous inputs of the planned types. `times` receives each step's nanoseconds."""
        if self._on_gpus:
            return self._on_gpus.run(inputs, sizes, times, sheet)
        binding = self._launcher.bind(sizes)
        results: dict[str, Any] = self._outputs.copy()  # This gives them their order.
        buffers = [*map(inputs.__getitem__, self._inputs)]
        for (name, dtype), shape in zip(self._fresh.items(), binding.shapes, strict=True):
            results[name] = array = fresh_array(shape, dtype)
            buffers.append(array)
        for name, donated in self._aliases.items():
            results[name] = inputs[donated]
        self._launcher.run(binding, buffers, times, sheet and sheet.spans)
        return results
