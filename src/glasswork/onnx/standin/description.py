"""Describes a model as ONNX Runtime does: its metadata, and its inputs and outputs with their shapes.

A description is kept in the cache, so that a warm start does without the onnx package.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from glasswork.onnx.source import OnnxSource
from glasswork.program.source import Port, Source
from glasswork.support.cache import Cache, make_key

if TYPE_CHECKING:
    from onnx import ModelProto, ValueInfoProto

Dimensions: TypeAlias = list[int | str | None]

_TYPE_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1"}


class NodeArg(NamedTuple):
    """Describes an input or output."""

    name: str
    type: str  # such as "tensor(float)"
    shape: Dimensions


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = np.iinfo(np.int64).max  # what ONNX Runtime reports for a model that has none
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class ModelDescription(NamedTuple):
    metadata: ModelMetadata
    shapes: Mapping[str, Dimensions]  # of the inputs and outputs

    def node_arg(self, port: Port, fixed: Mapping[Any, int]) -> NodeArg:
        """Describes a port. `fixed` has the sizes to report for some named dimensions."""
        kind = f"seq({tensor_type(port.numpy)})" if port.is_sequence else tensor_type(port.numpy)
        shape = [fixed.get(dim, dim) for dim in self.shapes.get(port.name, port.shape or ())]
        return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, shape)


def tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def describe(source: Source, cache: Cache) -> ModelDescription:
    if not isinstance(source, OnnxSource):
        return ModelDescription(ModelMetadata(), {})
    key = make_key(source.key, source.libraries, "description")
    description: ModelDescription | None = cache.load("signatures", key)
    if description is None:
        from onnx import ModelProto

        proto = ModelProto.FromString(source.skeleton)
        cache.store("signatures", key, description := ModelDescription(_metadata(proto), _shapes(proto)))
    return description


def _metadata(proto: ModelProto) -> ModelMetadata:
    from glasswork.onnx.tensors import text

    texts = (proto.producer_name, proto.graph.name, proto.domain, proto.doc_string, proto.graph.doc_string)
    producer, graph, domain, description, graph_description = map(text, texts)
    version = proto.model_version if proto.HasField("model_version") else ModelMetadata.version
    custom = {text(entry.key): text(entry.value) for entry in proto.metadata_props}
    return ModelMetadata(producer, graph, domain, description, graph_description, version, custom)


def _shapes(proto: ModelProto) -> dict[str, Dimensions]:
    """Returns the declared shapes. ONNX's inference fills in what the outputs leave open, where it can."""
    from onnx import checker, shape_inference

    ports = [*proto.graph.input, *proto.graph.output]
    names = {dim.dim_param for info in ports for dim in info.type.tensor_type.shape.dim} - {""}
    with suppress(shape_inference.InferenceError, checker.ValidationError, ValueError):
        ports = [*proto.graph.input, *shape_inference.infer_shapes(proto).graph.output]
    return {info.name: _dimensions(info, names) for info in ports if info.type.HasField("tensor_type")}


def _dimensions(info: ValueInfoProto, names: Container[str]) -> Dimensions:
    """Returns a shape with None for a negative size, and for a name that the inference made up."""
    dims = info.type.tensor_type.shape.dim
    values = (dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in dims)
    return [x if (x >= 0 if isinstance(x, int) else x in names) else None for x in values]
