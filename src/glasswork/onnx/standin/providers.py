"""Translates between ONNX Runtime's execution providers and Glasswork's devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from glasswork.devices.gpus import find_gpu, survey
from glasswork.errors import Error
from glasswork.support.console import warn

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def get_all_providers() -> list[str]:
    return [_CUDA, _CPU]


def get_available_providers() -> list[str]:
    return [_CUDA, _CPU] if survey("cuda").devices else [_CPU]


def get_device() -> str:
    return "GPU" if _CUDA in get_available_providers() else "CPU"


def providers_of(device: str) -> dict[str, dict[str, str]]:
    """Returns the providers that a session on the device reports, with the options of each."""
    kind, _, number = device.partition(":")
    return {_CUDA: {"device_id": number}, _CPU: {}} if kind == "cuda" else {_CPU: {}}


def pick_device(providers: Providers, settings: ProviderOptions) -> str:
    """Picks a device. Like ONNX Runtime, it warns of a missing provider and falls back on the CPU."""
    for number, provider in enumerate([providers] if isinstance(providers, str) else providers):
        given = settings[number] if number < len(settings) else {}
        name, own = (provider, given) if isinstance(provider, str) else provider
        if name == _CPU:
            break
        if name != _CUDA:
            warn(f"the provider {name!r} is passed over: Glasswork stands in for {_CPU} and {_CUDA}.")
            continue
        device = f"cuda:{(own or {}).get('device_id', 0)}"
        try:
            find_gpu(device)
        except Error as error:
            warn(f"the provider {name!r} is passed over: {error}")
        else:
            return device
    return "cpu"
