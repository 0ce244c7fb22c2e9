"""Finds GPUs by name, and opens each once. No driver is loaded until one is asked for."""

from __future__ import annotations

import os
import threading
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, cast

from glasswork.errors import DeviceError
from glasswork.ir.devices import GPU_KINDS

if TYPE_CHECKING:
    from glasswork.devices.gpu import Description, Family, Gpu
    from glasswork.ir.target import Target

_lock = threading.RLock()
_open: dict[str, Gpu] = {}
_owners: dict[str, int] = {}  # the process that loaded each kind's driver


def family(kind: str) -> Family:
    if kind not in GPU_KINDS:  # A trace may name any.
        raise DeviceError(f"there is no kind of GPU {kind!r}.")
    return cast("Family", import_module(f"glasswork.devices.{kind}"))


def find_gpu(name: str) -> Gpu:
    """Returns the open GPU with this full name, such as "opencl:0"."""
    kind, number = name.split(":")
    check_process(name)
    with _lock:
        if name not in _open:
            count = len(family(kind).describe())
            if int(number) >= count:
                names = ", ".join(f"{kind}:{k}" for k in range(count))
                raise DeviceError(f"there is no device {name!r}. This machine has {names}.")
            _open[name] = family(kind).open_gpu(int(number))
        return _open[name]


class Survey(NamedTuple):
    devices: dict[str, Description]  # by name
    problem: str | None  # why there are none


def survey(kind: str) -> Survey:
    try:
        check_process(kind)
        return Survey({f"{kind}:{k}": each for k, each in enumerate(family(kind).describe())}, None)
    except DeviceError as error:
        return Survey({}, str(error))


def gpu_for(target: Target) -> Gpu | None:
    """Returns the first one here that runs code for a GPU's target."""
    names = survey(target.gpu.dialect).devices if target.gpu else ()
    return next((gpu for gpu in map(find_gpu, names) if gpu.target == target), None)


def check_process(name: str) -> None:
    """Refuses to use a driver after a fork, where it would hang. Every use of a driver starts here."""
    kind = name.partition(":")[0]
    if _owners.setdefault(kind, os.getpid()) != os.getpid():
        raise DeviceError(
            f"{kind} cannot be used in a process that was forked after its driver was loaded. "
            "Start workers with the 'spawn' method, or fork before the first use of the device."
        )
