"""Runs a program with steps on GPUs, taking the caller's arrays there and the results back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from glasswork.devices.gpus import check_process, find_gpu
from glasswork.errors import ShapeError
from glasswork.execute.arena import rounded_up
from glasswork.execute.gpu.arrays import AnyArray, GpuArray, bytes_of, first_bytes, on_gpu
from glasswork.execute.gpu.code import GpuCode
from glasswork.execute.gpu.groups import DeviceSlot, device_slots
from glasswork.execute.gpu.launcher import GpuLauncher, GpuRun
from glasswork.execute.gpu.leases import shared_pool
from glasswork.execute.gpu.pinned import pinned_result
from glasswork.execute.gpu.queues import Queues
from glasswork.execute.gpu.weights import GpuWeights
from glasswork.execute.launcher import Linked
from glasswork.execute.results import fresh_array, on_host
from glasswork.execute.steps import Functions
from glasswork.execute.weights import Data, WeightStore
from glasswork.ir.devices import HOST
from glasswork.ir.dtype import Array, DType
from glasswork.ir.index import evaluate
from glasswork.program.observing import Crossing, RunTimes
from glasswork.program.program import CopyStep, Program, Routine, Step
from glasswork.program.slots import Home, Route, Slot

if TYPE_CHECKING:
    import numpy as np

    from glasswork.devices.gpu import Gpu, Memory


class GpuExecutable:
    """Takes inputs from anywhere. If it `is_resident`, a result stays on the GPU that computed it."""

    def __init__(
        self,
        program: Program,
        data: Data,
        store: WeightStore,
        threads: int,
        functions: Functions,
        is_resident: bool,
    ) -> None:
        self._own, self._is_resident = store.gpu.name if store.gpu else HOST, is_resident
        self._main, self._pool = program.main, shared_pool()
        steps = _placed(program.steps, self._own)
        slots = dict.fromkeys(where for step in steps for where in device_slots(step))
        names = dict.fromkeys([*(device for device, _ in slots), self._own])
        self._gpus = {name: find_gpu(name) for name in names if name != HOST}
        for step in steps:
            if isinstance(step, CopyStep) and step.route is Route.PEER:
                self._gpus[step.device].is_peer(self._gpus[step.source])  # which makes them ready
        self._code = GpuCode(program, self._gpus, self._own)
        weights: dict[DeviceSlot, Any] = {}
        for name in names:
            own = Routine(tuple(step for step in steps if step.device == name), {}, {})
            provided = self._provide(name, program, own, data, store, threads)
            weights |= {(name, slot): buffer for slot, buffer in provided.items()}
        self._launcher = GpuLauncher(
            steps,
            self._code,
            self._gpus,
            weights,
            is_resident=is_resident,
            functions=functions,
            threads=threads,
        )
        self._inputs = [where for where in slots if where[1].home is Home.INPUT]
        outer = {(slot.home, slot.name): (device, slot) for device, slot in slots}
        aliases = program.main.aliases
        # An output that no step touches is empty.
        self._outputs = {
            name: outer.get((Home.INPUT, aliases[name]) if name in aliases else (Home.OUTPUT, name))
            for name in program.main.outputs
        }
        # Those that are downloaded after the last step get their arrays only then, while the GPU is at work.
        self._fetched = {
            name: where
            for name, where in self._outputs.items()
            if where and where[0] != HOST and not is_resident
        }
        self._given = [name for name in self._outputs if name not in self._fetched]
        downloads = [step for step in steps if isinstance(step, CopyStep) and step.device == HOST]
        self._senders = {device_slots(step)[1]: self._gpus[step.source] for step in downloads}

    def run(
        self,
        inputs: Mapping[str, AnyArray],
        sizes: Mapping[str, int],
        times: Array | None = None,
        sheet: RunTimes | None = None,
    ) -> dict[str, Any]:
        if self._is_resident and self._main.aliases:
            gpu, changed = self._gpus[self._own], self._main.aliases.values()
            inputs = {name: on_gpu(gpu, x) if name in changed else x for name, x in inputs.items()}
        with self._running(self._launcher, self._gpus, sizes, times, sheet) as run:
            for where in self._inputs:
                self._take(where, inputs[where[1].name], run)
            results = {name: self._result(name, inputs, run) for name in self._given}
            self._launcher.start(run)
            results |= {name: self._fetch(where, name, run) for name, where in self._fetched.items()}
        return {name: results[name] for name in self._outputs}

    @contextmanager
    def _running(
        self,
        launcher: GpuLauncher,
        gpus: Mapping[str, Gpu],
        sizes: Mapping[str, int],
        times: Array | None = None,
        sheet: RunTimes | None = None,
    ) -> Iterator[GpuRun]:
        """Yields a run. When the block ends, however it does, no GPU is at work for it any more."""
        for name in gpus:
            check_process(name)
        lease = self._pool.take()
        queues = Queues(gpus, lease, is_timed=times is not None or sheet is not None)
        run = GpuRun(
            sizes, lease, launcher.layout.places(lease, sizes), {}, queues, times, sheet and sheet.spans
        )
        try:
            yield run
            launcher.finish(run)
        except BaseException:
            queues.abandon()
            raise
        self._pool.give_back(lease)  # only now: after an error, its failure records may be filled
        if queues.is_timed:
            _write_times(queues, times, sheet)

    def _take(self, where: DeviceSlot, array: AnyArray, run: GpuRun) -> None:
        device, slot = where
        if array.nbytes != (nbytes := evaluate(slot.nbytes, run.sizes)):
            raise ShapeError(f"input {slot.name!r} should hold {nbytes:,} bytes, but holds {array.nbytes:,}.")
        if device == HOST:
            run.given[where] = bytes_of(on_host(array))
        elif self._is_resident and isinstance(array, GpuArray) and array.gpu.name == device:
            run.given[where] = array.memory
        else:
            if self._is_resident:
                run.given[where] = self._launcher.layout.block(run.lease, where, rounded_up(nbytes))
            memory = first_bytes(self._launcher.buffer(where, run), nbytes)
            crossing = Crossing(slot.name, device, Route.UPLOAD, nbytes)
            run.queues.copy(((HOST, slot), where), bytes_of(on_host(array)), memory, crossing)

    def _result(self, name: str, inputs: Mapping[str, AnyArray], run: GpuRun) -> AnyArray:
        """Returns the array of an output that steps write to directly."""
        where, (shape, dtype) = self._outputs[name], self._type(name, run)
        if where is None:
            return fresh_array(shape, dtype)
        if where[0] == HOST:
            array = _host_array(where, self._senders.get(where), shape, dtype, run)
            run.given[where] = bytes_of(array)
            return array
        if name in self._main.aliases:
            return inputs[self._main.aliases[name]]
        resident = GpuArray(self._gpus[where[0]], shape, dtype)
        run.given[where] = resident.memory
        return resident

    def _fetch(self, where: DeviceSlot, name: str, run: GpuRun) -> Array:
        device, end = where[0], (HOST, where[1])
        array = _host_array(end, self._gpus[device], *self._type(name, run), run)
        memory = first_bytes(self._launcher.buffer(where, run), array.nbytes)
        run.queues.copy(
            (where, end), memory, bytes_of(array), Crossing(name, device, Route.DOWNLOAD, array.nbytes)
        )
        return array

    def _type(self, name: str, run: GpuRun) -> tuple[tuple[int, ...], np.dtype[Any]]:
        dtype, dims = self._main.outputs[name]
        return tuple([evaluate(n, run.sizes) for n in dims]), dtype.numpy

    def _provide(
        self, device: str, program: Program, routine: Routine, data: Data, store: WeightStore, threads: int
    ) -> Mapping[Slot, Any]:
        if device != HOST:
            gpu = self._gpus[device]
            held = store.on_gpus.setdefault(gpu, GpuWeights(store.source, gpu))
            return held.provide(program, routine, data, partial(self._prepare, gpu))
        if not routine.slots(Home.WEIGHT, Home.PREPARED):  # The program may have no code for the CPU.
            return {}
        return store.provide(program, Linked(program, {}), data, threads, routine)

    def _prepare(self, gpu: Gpu, recipe: Routine, needs: Mapping[Slot, Any], result: Memory) -> Any:
        gpus, weights = {gpu.name: gpu}, {(gpu.name, slot): buffer for slot, buffer in needs.items()}
        launcher = GpuLauncher(
            _placed(recipe.steps, gpu.name),
            self._code,
            gpus,
            weights,
            is_resident=True,
            functions={},
            threads=1,
        )
        with self._running(launcher, gpus, {}) as run:
            run.given.update({(gpu.name, slot): result for slot in recipe.slots(Home.OUTPUT)})
            launcher.start(run)
        return gpu.image(result, DType.f32, *recipe.image) if recipe.image else result


def _placed(steps: Sequence[Step], own: str) -> list[Step]:
    return [step if step.device else replace(step, device=own) for step in steps]


def _host_array(
    where: DeviceSlot, sender: Gpu | None, shape: tuple[int, ...], dtype: np.dtype[Any], run: GpuRun
) -> Array:
    """Returns memory for a result, which is pinned if a GPU sends it."""
    if sender is None or (array := pinned_result(sender, shape, dtype)) is None:
        return fresh_array(shape, dtype)
    run.queues.pinned.add(where)
    return array


def _write_times(queues: Queues, times: Array | None, sheet: RunTimes | None) -> None:
    for owner, (start, end) in queues.spans().items():
        if isinstance(owner, Crossing):
            if sheet:
                sheet.crossings.append((owner, start, end))
            continue
        if times is not None:
            times[owner] = end - start
        if sheet:
            sheet.spans[owner, 0] = start, end
