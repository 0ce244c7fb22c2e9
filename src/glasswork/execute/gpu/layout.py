"""Gives a routine's buffers their places in a lease.

Each GPU has an arena, which is safe to reuse because one queue runs its kernels in order. Whatever a copy
touches has a block of its own instead, since the copy runs beside those kernels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from glasswork.devices.gpu import FAILURE_BYTES, Zero, run_now
from glasswork.execute.arena import plan_arena, rounded_up
from glasswork.execute.gpu.arrays import allocate_on
from glasswork.execute.gpu.groups import DeviceSlot, device_slots
from glasswork.execute.gpu.leases import Lease
from glasswork.ir.devices import HOST
from glasswork.ir.index import Dim, evaluate
from glasswork.program.program import Step, kernel_steps
from glasswork.program.slots import Home

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu, Memory

_OUTER = (Home.INPUT, Home.OUTPUT)


class Places(NamedTuple):
    """Says where the buffers lie, for all the sizes that round up alike."""

    buffers: Mapping[DeviceSlot, Any]  # `Memory`, or an array on the host. It may be larger than its slot
    scratch: Mapping[str, Memory]  # by device
    failures: Mapping[str, Memory]


class GpuLayout:
    def __init__(self, steps: Sequence[Step], gpus: Mapping[str, Gpu], *, is_resident: bool) -> None:
        self._steps, self._gpus = steps, gpus
        slots = dict.fromkeys(where for step in steps for where in device_slots(step))
        apart = [x for x in slots if x[1].home is Home.PASSED or (x[0] != HOST and x[1].home in _OUTER)]
        # Blocks go by numbers, which unlike names are alike in all the plans that share a lease.
        counts: Counter[str] = Counter()
        self._keys: dict[DeviceSlot, tuple[str, int]] = {}
        for where in apart:
            self._keys[where] = where[0], counts[where[0]]
            counts[where[0]] += 1
        self._apart = [x for x in apart if not (is_resident and x[1].home in _OUTER)]
        dims = [
            *(slot.nbytes for _, slot in slots),
            *(x.scratch for x in kernel_steps(steps) if x.device != HOST),
        ]
        self._varying = [dim for dim in dict.fromkeys(dims) if not isinstance(dim, int)]

    def places(self, lease: Lease, sizes: Mapping[str, int]) -> Places:
        room = tuple([rounded_up(evaluate(dim, sizes)) for dim in self._varying])
        known = dict(zip(self._varying, room, strict=True))
        return lease.memo(
            self, room, lambda: self._place(lease, lambda n: n if isinstance(n, int) else known[n])
        )

    def block(self, lease: Lease, where: DeviceSlot, nbytes: int) -> Any:
        """Returns a buffer outside the arenas. On the host it is pinned, so that copies can overlap."""
        device = where[0]
        gpu = self._gpus.get(device) or next(iter(self._gpus.values()))
        allocate: Callable[[int], Any] = gpu.allocate_pinned if device == HOST else partial(allocate_on, gpu)
        return lease.block((*self._keys[where], allocate), nbytes, allocate)

    def _place(self, lease: Lease, room: Callable[[Dim], int]) -> Places:
        buffers = {where: self.block(lease, where, room(where[1].nbytes)) for where in self._apart}
        scratch, failures = {}, {}
        for name, gpu in self._gpus.items():
            steps = [step for step in self._steps if step.device == name]
            uses = [[slot for slot in step.slots if slot.home is Home.ARENA] for step in steps]
            nbytes = {x: -(-room(x.nbytes) // gpu.alignment) * gpu.alignment for used in uses for x in used}
            offsets, total = plan_arena(uses, nbytes)
            arena = lease.block((name, "arena"), total, partial(allocate_on, gpu))
            buffers |= {(name, slot): arena.part(offset, nbytes[slot]) for slot, offset in offsets.items()}
            most = max((room(step.scratch) for step in kernel_steps(steps)), default=0)
            scratch[name] = lease.block((name, "scratch"), most, partial(allocate_on, gpu))
            failures[name] = lease.block((name, "failure"), FAILURE_BYTES, partial(_zeros, gpu))
        return Places(buffers, scratch, failures)


def _zeros(gpu: Gpu, nbytes: int) -> Memory:
    """Returns a cleared failure record. Once is enough, as a lease in which a run failed is dropped."""
    run_now(gpu.compute, Zero(memory := allocate_on(gpu, nbytes)))
    return memory
