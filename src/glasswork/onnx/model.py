"""Parses a model's skeleton, and finds all that is wrong or unsupported in it whatever the input shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, ValueInfoProto

from glasswork.errors import ModelError, UnsupportedError
from glasswork.ir.graph import UniqueNames
from glasswork.onnx.calls import Call, calls_of
from glasswork.onnx.messages import about
from glasswork.onnx.schemas import attributes_of, constant_of
from glasswork.onnx.tensors import Tensor, port_of, tensor_of, text
from glasswork.runtime.source import Port, Signature

# How many of the places that need one missing thing a message names.
_PLACES_SHOWN = 5


@dataclass(frozen=True)
class Model:
    signature: Signature
    tensors: Mapping[str, Tensor]  # the initialisers that are used, and the results of Constant nodes
    calls: list[tuple[Call, dict[str, Any]]]  # the other nodes, in order, with their attributes
    layers: Mapping[str, str]  # of the inputs and the tensors


class _Lacks:
    """Collects what is unsupported, and where."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def add(self, what: str, place: str) -> None:
        self._places.setdefault(what, []).append(place)

    @contextmanager
    def at(self, place: str, title: str | None = None) -> Iterator[None]:
        with about(title or place):
            try:
                yield
            except UnsupportedError as error:
                self.add(str(error), place)

    def report(self) -> None:
        lines = []
        for what, places in self._places.items():
            more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
            lines.append(f"\n  {what}: {', '.join(places[:_PLACES_SHOWN])}{more}")
        if lines:
            raise UnsupportedError("it needs what Glasswork does not support:" + "".join(lines))


def parse(skeleton: bytes) -> Model:
    proto = _decode(skeleton)
    graph, lacks, names = proto.graph, _Lacks(), UniqueNames()
    initialisers = {text(t.name): t for t in graph.initializer}
    sparse = [text(t.values.name) for t in graph.sparse_initializer]
    # Old models list their initialisers among the inputs.
    inputs = [info for info in graph.input if text(info.name) not in initialisers]
    given = [*(text(info.name) for info in inputs), *initialisers, *sparse]
    if len(set(given)) < len(given) or "" in given:
        raise ModelError("its inputs and initialisers do not have distinct names")
    made = [text(name) for node in graph.node for name in node.output]
    all_calls = calls_of(proto, given, names, UniqueNames([*given, *made]))

    tensors, calls, layers = {}, [], {name: names.claim(name) for name in given}
    for call in all_calls:
        with lacks.at(f"layer {call.layer!r}", call.title):
            if (call.domain, call.op) == ("", "Constant"):
                tensors[call.outputs[0]], layers[call.outputs[0]] = constant_of(call), call.layer
            else:
                calls.append((call, attributes_of(call)))
    outputs = [text(info.name) for info in graph.output]
    used = {*outputs, *(name for call in all_calls for name in call.inputs)}
    for name in filter(used.__contains__, initialisers):
        with lacks.at(f"initialiser {name!r}"):
            tensors[name] = tensor_of(initialisers[name])
    for name in sparse:
        lacks.add("a sparse tensor", f"initialiser {name!r}")
    signature = Signature(_ports(inputs, "input", lacks), _ports(list(graph.output), "output", lacks))
    lacks.report()
    defined = {*given, *filter(None, made)}
    for name in outputs:
        if name not in defined:
            raise ModelError(f"nothing in the model makes its output {name!r}")
    return Model(signature, tensors, calls, layers)


def _decode(skeleton: bytes) -> ModelProto:
    try:
        proto: ModelProto = ModelProto.FromString(skeleton)
    except DecodeError:
        raise ModelError("it is not an ONNX model, or it is damaged") from None
    if not proto.graph.output:
        raise ModelError("it is not an ONNX model, or it is cut short (it has no graph with outputs)")
    return proto


def _ports(infos: list[ValueInfoProto], role: str, lacks: _Lacks) -> tuple[Port, ...]:
    ports = {}
    for info in infos:
        with lacks.at(f"{role} {text(info.name)!r}"):
            ports[info.name] = port_of(info)
    return tuple(ports.values())
