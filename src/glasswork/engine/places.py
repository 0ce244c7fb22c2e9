"""Reads from the options which target to compile for, and where to run."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from glasswork.devices.cpu.targets import can_run, default_threads, find_target
from glasswork.devices.gpus import find_gpu
from glasswork.engine.options import Options
from glasswork.errors import OptionError
from glasswork.ir.devices import HOST
from glasswork.ir.target import Target

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu


class Place(NamedTuple):
    target: Target
    threads: int  # of the CPU
    gpu: Gpu | None  # None for the CPU

    @property
    def can_run(self) -> bool:
        return self.gpu is not None or can_run(self.target)

    def check_runnable(self, subject: str) -> None:
        if not self.can_run:
            raise OptionError(
                f"{subject}: code for the target {self.target.name} can be compiled here but not run, "
                f"since this machine is {find_target('native').name}. Leave `target` at native."
            )


def find_place(options: Options) -> Place:
    """Returns the place of any device but the reference. A GPU is opened, and ignores `target`."""
    gpu = None if options.device == HOST else find_gpu(options.device)
    return Place(
        gpu.target if gpu else find_target(options.target), options.threads or default_threads(), gpu
    )
