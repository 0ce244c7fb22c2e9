"""Glasswork as an `onnx.backend`, the interface that the standard's test suite and some tools call.

    outputs = glasswork.onnx.backend.prepare(model).run([x])

A device is "CPU", "CUDA[:N]", or any other of Glasswork's. Further keywords go to `glasswork.load`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper, shape_inference
from onnx.backend.base import BackendRep, namedtupledict

import glasswork
from glasswork.engine.model import Model
from glasswork.engine.options import resolve
from glasswork.engine.places import find_place
from glasswork.errors import InputError, UnsupportedError
from glasswork.onnx.schemas import NEWEST_OPSET
from glasswork.onnx.source import open_model
from glasswork.onnx.tensors import code_of

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# The suite's runner hands its own tolerances to the backend too.
_NOT_OPTIONS = ("rtol", "atol")


class PreparedModel(BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs = namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the model's order, or a dict. Outputs go by position or by name."""
        names = [port.name for port in self._model.inputs]
        return self._outputs(*self._model.run(_by_name(names, inputs)).values())


def prepare(model: ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    options = {name: value for name, value in options.items() if name not in _NOT_OPTIONS}
    return PreparedModel(glasswork.load(model, device=device.lower(), **options))


def run_model(model: ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node. The outputs' types are inferred, unless `outputs_info` gives each type and shape."""
    given = _by_name([name for name in node.input if name], inputs)
    feeds = {name: np.asarray(value) for name, value in given.items()}
    names = [name for name in node.output if name]
    outputs = [ValueInfoProto(name=name) for name in names]
    if outputs_info is not None:
        outputs = [_declared(name, *info) for name, info in zip(names, outputs_info, strict=True)]
    declared = [_declared(name, array.dtype, array.shape) for name, array in feeds.items()]
    version = opset_version or (1 if node.domain else min(NEWEST_OPSET, defs.onnx_opset_version()))
    graph = helper.make_graph([node], node.op_type, declared, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
    return run_model(shape_inference.infer_shapes(model), feeds, device, **options)


def is_compatible(model: ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Says whether all the model's operators, attributes and element types are supported."""
    try:
        open_model(model).signature()
    except UnsupportedError:
        return False
    return supports_device(device)


def supports_device(device: str) -> bool:
    """Says whether this machine has the device."""
    try:
        options = resolve({"device": device.lower()})
        return options.device == "reference" or find_place(options).can_run
    except glasswork.Error:
        return False


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"expected {len(names)} input(s), {list(names)}, but found {len(values)}")
    return dict(zip(names, values, strict=True))


def _declared(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, code_of(np.dtype(dtype)), shape)
