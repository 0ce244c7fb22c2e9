"""Spells out the launches of a group of steps for one lease and one set of sizes, to replay as one command.

Only the caller's buffers differ from run to run. The recording is pointed at those that have moved.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from glasswork.devices.gpu import Gpu, Launch, Memory, Rebinding, Recording

if TYPE_CHECKING:
    from glasswork.execute.gpu.groups import DeviceSlot


class LaunchScript:
    """Records launches. Slots stand for the caller's buffers in them, so it keeps none of those alive."""

    def __init__(self, gpu: Gpu, steps: Sequence[Sequence[Launch]]) -> None:
        self._gpu, self._steps = gpu, steps
        # Each use of a slot is the number of a launch and of its argument.
        self._uses: dict[DeviceSlot, list[tuple[int, int]]] = {}
        for number, launch in enumerate(x for step in steps for x in step):
            for place, argument in enumerate(launch.arguments):
                if isinstance(argument, tuple):
                    self._uses.setdefault(argument, []).append((number, place))
        self._recording: Recording | None = None
        self._bound: dict[DeviceSlot, weakref.ref[Memory]] = {}

    def launches(self, given: Mapping[DeviceSlot, Memory]) -> Sequence[Sequence[Launch]]:
        """Returns the launches of each step."""
        return [[_filled(x, given) for x in step] for step in self._steps] if self._uses else self._steps

    def replay(self, given: Mapping[DeviceSlot, Memory]) -> None:
        if self._recording is not None:
            self._rebind(self._recording, given)
        elif launches := [x for step in self.launches(given) for x in step]:
            self._recording = self._gpu.record(launches)
            self._bound = {where: weakref.ref(given[where]) for where in self._uses}
        else:
            return
        self._gpu.compute.replay(self._recording)

    def _rebind(self, recording: Recording, given: Mapping[DeviceSlot, Memory]) -> None:
        changes = []
        for where, bound in self._bound.items():
            if bound() is not (memory := given[where]):
                changes += [Rebinding(number, place, memory) for number, place in self._uses[where]]
                self._bound[where] = weakref.ref(memory)
        if changes:
            recording.rebind(changes)


def _filled(launch: Launch, given: Mapping[Any, Memory]) -> Launch:
    return launch._replace(arguments=[given[x] if isinstance(x, tuple) else x for x in launch.arguments])
