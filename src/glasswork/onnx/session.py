"""A stand-in for ONNX Runtime's `InferenceSession`, so that a program can switch by changing one import."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import glasswork
from glasswork.devices.gpus import find_gpu
from glasswork.engine.model import PortInfo
from glasswork.engine.options import resolve
from glasswork.errors import Error, InputError
from glasswork.program.source import Port
from glasswork.support.console import warn
from glasswork.support.wording import listing, suggestion

if TYPE_CHECKING:
    from onnx import ModelProto

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}


class NodeArg(NamedTuple):
    """An input or output, as ONNX Runtime describes one."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


class InferenceSession:
    """Runs a model. Of `sess_options` it reads `intra_op_num_threads`. Other keywords go to `gw.load`.

    The first of the `providers` that this machine has is taken: the CPU's, or CUDA's with its `device_id`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        if threads := getattr(sess_options, "intra_op_num_threads", 0):
            options.setdefault("threads", threads)
        if providers and "device" not in options:
            options["device"] = _device(providers, provider_options or ())
        self._model = glasswork.load(path_or_bytes, **options)
        device = resolve({name: x for name, x in options.items() if name == "device"}).device
        self._providers = [_CUDA, _CPU] if device.startswith("cuda") else [_CPU]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Returns the named outputs, or all of them."""
        outputs = self._model.run(input_feed)
        for name in output_names or ():
            if name not in outputs:
                known = f"Its outputs are {listing(map(repr, outputs))}.{suggestion(str(name), outputs)}"
                raise InputError(f"{self._model.planner.inputs.model}: there is no output {name!r}. {known}")
        return [outputs[name] for name in output_names or outputs]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.inputs, self._model.planner.signature.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.outputs, self._model.planner.signature.outputs))

    def get_providers(self) -> list[str]:
        return list(self._providers)


def _device(
    providers: Sequence[str | tuple[str, Mapping[str, Any]]], settings: Sequence[Mapping[str, Any]]
) -> str:
    """Picks a device. Like ONNX Runtime, it warns of a missing provider and falls back on the CPU."""
    for number, provider in enumerate([providers] if isinstance(providers, str) else providers):
        given = settings[number] if number < len(settings) else {}
        name, own = (provider, given) if isinstance(provider, str) else provider
        if name == _CPU:
            break
        if name != _CUDA:
            warn(f"the provider {name!r} is passed over: Glasswork stands in for {_CPU} and {_CUDA}.")
            continue
        device = f"cuda:{own.get('device_id', 0)}"
        try:
            find_gpu(device)
        except Error as error:
            warn(f"the provider {name!r} is passed over: {error}")
        else:
            return device
    return "cpu"


def _node_arg(info: PortInfo, port: Port) -> NodeArg:
    kind = f"tensor({_TYPE_NAMES.get(info.dtype.name, info.dtype.name.replace('_', ''))})"
    kind = f"seq({kind})" if port.is_sequence else kind
    return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, list(port.shape or ()))
