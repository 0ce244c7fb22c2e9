"""Parses a model's skeleton, and finds all that is wrong or unsupported in it whatever the input shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, ValueInfoProto

from glasswork.errors import ModelError, UnsupportedError
from glasswork.ir.graph import UniqueNames
from glasswork.onnx.calls import OnnxCall, opsets_of
from glasswork.onnx.narrow import NarrowValues
from glasswork.onnx.script import Script
from glasswork.onnx.scripting import MissingFeatures, ScriptBuilder, Subgraph
from glasswork.onnx.tensors import OnnxTensor, format_of, port_of, text
from glasswork.program.source import SEED, Port, Signature

# Before this version of the format, every initialiser had to be listed among the inputs.
_FIRST_WITH_DEFAULTS = 4


@dataclass(frozen=True)
class ParsedModel:
    signature: Signature
    tensors: Mapping[str, OnnxTensor]  # the initialisers that are used, and the results of Constant nodes
    script: Script  # the other nodes
    layers: Mapping[str, str]  # of the inputs and the tensors
    # The rest is what the script was written from, for `reduce`.
    calls: Sequence[OnnxCall]
    bodies: Mapping[str, Mapping[str, Subgraph]]
    narrow: NarrowValues


def parse(skeleton: bytes, *, takes_untyped_outputs: bool = False) -> ParsedModel:
    """Parses it. An output with no declared type, if those are taken, is not in the signature."""
    proto = _decode(skeleton)
    graph, opsets = proto.graph, opsets_of(proto.opset_import)
    initialisers = dict.fromkeys(text(t.name) for t in graph.initializer)
    sparse = [text(t.values.name) for t in graph.sparse_initializer]
    inputs = [info for info in graph.input if text(info.name) not in initialisers]
    given = [*(text(info.name) for info in inputs), *initialisers, *sparse]
    if len(set(given)) < len(given) or "" in given:
        raise ModelError("its inputs and initialisers do not have distinct names")
    made = [text(name) for node in graph.node for name in node.output]
    outputs = [text(info.name) for info in graph.output]

    builder = ScriptBuilder(UniqueNames([*given, *made, SEED.name]), opsets, proto.functions)
    calls = builder.calls_in(graph, given, opsets)
    builder.name_layers([*given, SEED.name])
    builder.write(calls)
    script, missing = builder.finish(outputs), builder.missing
    declared = [info for info in graph.output if info.HasField("type") or not takes_untyped_outputs]
    ports = _ports(inputs, "input", missing), _ports(declared, "output", missing)
    draws = any(SEED.name in x.reads for x in script.instructions)
    signature = Signature(*ports, draws, _overridable(proto), frozenset([*builder.layers, *builder.values]))
    missing.report()
    for port in signature.outputs:
        builder.narrow.check_output(port.name, port.format)
    defined = {*given, *filter(None, made)}
    if SEED.name in defined:
        raise ModelError(f"it has a value named {SEED.name!r}, which is reserved")
    for name in outputs:
        if name not in defined:
            raise ModelError(f"nothing in the model makes its output {name!r}")
    return ParsedModel(
        signature, builder.tensors, script, builder.given_layers, calls, builder.bodies, builder.narrow
    )


def _decode(skeleton: bytes) -> ModelProto:
    try:
        proto: ModelProto = ModelProto.FromString(skeleton)
    except DecodeError:
        raise ModelError("it is not an ONNX model, or it is damaged") from None
    if not proto.graph.output:
        raise ModelError("it is not an ONNX model, or it is cut short (it has no graph with outputs)")
    return proto


def _overridable(proto: ModelProto) -> tuple[Port, ...]:
    """Returns the inputs that have initialisers. Those of a type that cannot be fed stay plain weights."""
    if proto.ir_version < _FIRST_WITH_DEFAULTS:
        return ()
    ports, types = [], {tensor.name: tensor.data_type for tensor in proto.graph.initializer}
    for info in proto.graph.input:
        if types.get(info.name) == info.type.tensor_type.elem_type:
            format = format_of(types[info.name])
            with suppress(ModelError, UnsupportedError):
                ports += [] if format and format.bits < 8 else [port_of(info)]
    return tuple(ports)


def _ports(infos: list[ValueInfoProto], role: str, missing: MissingFeatures) -> tuple[Port, ...]:
    ports = {}
    for info in infos:
        with missing.at(f"{role} {text(info.name)!r}"):
            ports[info.name] = port_of(info)
    return tuple(ports.values())
