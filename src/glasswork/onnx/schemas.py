"""Checks a call against the standard and against what is implemented, and decodes its attributes.

An UnsupportedError from here only names what is lacking, so that all of a model's can be listed together.
"""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, TypeProto, __version__, defs, helper, numpy_helper

from glasswork.errors import ModelError, UnsupportedError
from glasswork.ir.node import Node
from glasswork.onnx.calls import OnnxCall
from glasswork.onnx.operators import BY_FUNCTION_BODY, OPERATORS
from glasswork.onnx.tensors import OnnxTensor, dtype_of, format_of, tensor_of, text
from glasswork.onnx.wire import DTYPES

# Before this, broadcasting followed other rules.
OLDEST_OPSET = 7
# An operator that is revised after this may mean something else than is written here.
NEWEST_OPSET = 29
_NEWEST_IN_OTHER_DOMAINS = 1

_CODES = {dtype: code for code, dtype in DTYPES.items()}
_CONSTANT_TYPES = {"float": np.float32, "floats": np.float32, "int": np.int64, "ints": np.int64}
_PACKAGE = f"onnx {__version__}"  # An old one lacks operators and attributes that a file may rightly use.
_UNDEFINED = "the standard does not define it for these attributes and inputs"


def attributes_of(call: OnnxCall) -> dict[str, Any]:
    """Returns the attributes as Python values, with the defaults of the call's opset filled in."""
    if call.name == "LayerNormalization":  # ONNX Runtime's optimiser puts it into older opsets too.
        call = replace(call, opset=max(call.opset or 0, 17))
    if call.name in OPERATORS and (
        call.domain == "com.microsoft" or call.op == "SimplifiedLayerNormalization"
    ):
        values = _unlisted_attributes(call)
    else:
        schema = _schema(call)
        _check_form(call, schema)
        values = _defaults(schema.name, schema.since_version, schema.domain) | {
            k: _decode(k, a) for k, a in call.attributes.items()
        }
    if call.name in OPERATORS:
        operator = OPERATORS[call.name]
        if operator.outputs is not None and any(call.outputs[operator.outputs :]):
            raise UnsupportedError(f"{call.op} with more than {operator.outputs} output(s)")
        for name, value in values.items():
            if not operator.accepts(name, value):
                raise UnsupportedError(f"{call.op} with {name}={value!r}")
        return {name: value for name, value in values.items() if name in operator.parameters}
    return values


def constant_of(call: OnnxCall) -> OnnxTensor:
    """Returns the value of a Constant node."""
    _check_form(call, _schema(call))
    if len(call.attributes) != 1:
        raise ModelError(f"expected one attribute for its value, but found {len(call.attributes)}")
    ((name, attribute),) = call.attributes.items()
    if name == "value":
        return tensor_of(attribute.t)
    dtype = _CONSTANT_TYPES.get(name.removeprefix("value_"))
    if dtype is None:
        raise UnsupportedError(f"Constant with {name}")
    return tensor_of(numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype)))


def function_body(call: OnnxCall, inputs: list[Node | None]) -> FunctionProto:
    """Returns the standard's definition of the operator in simpler ones, for inputs of these types."""
    schema: Any = _schema(call)  # the methods for bodies have no published types
    dependent = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
    )
    version = max((v for v in versions if v <= (call.opset or 0)), default=min(versions))
    if dependent:
        node = helper.make_node(call.op, call.inputs, call.outputs, domain=call.domain)
        for name, attribute in call.attributes.items():
            node.attribute.append(attribute)
            node.attribute[-1].name = name
        types = [_type_proto(x).SerializeToString() for x in inputs]
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except Exception as error:  # The errors of onnx's native code have no base of their own.
            reason = str(error).rpartition("Error] ")[2]
            raise ModelError(f"{_UNDEFINED}: {reason}") from error
    else:
        data = schema.get_function_with_opset_version(version)
    body: FunctionProto = FunctionProto.FromString(data)
    if not body.node:
        raise ModelError(_UNDEFINED)
    if call.domain and not any(entry.domain == "" for entry in body.opset_import):
        body.opset_import.add(domain="", version=min(NEWEST_OPSET, defs.onnx_opset_version()))
    body.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return body


def _type_proto(x: Node | None) -> TypeProto:
    if x is None:
        return TypeProto()
    return helper.make_tensor_type_proto(
        _CODES[x.dtype], [n if isinstance(n, int) else None for n in x.shape]
    )


def _schema(call: OnnxCall) -> defs.OpSchema:
    if not (call.name in OPERATORS or call.name in BY_FUNCTION_BODY or call.name == "Constant"):
        raise UnsupportedError(call.name)
    if call.opset is None:
        raise ModelError("the model does not say which opset it uses")
    newest = defs.onnx_opset_version()
    if call.opset > newest or not (call.domain or call.opset >= OLDEST_OPSET or _is_unrevised(call)):
        raise UnsupportedError(f"opset {call.opset} (the range is {OLDEST_OPSET} to {newest})")
    if not defs.has(call.op, call.opset, call.domain):
        raise ModelError(f"opset {call.opset} has no such operator in {_PACKAGE}")
    schema = defs.get_schema(call.op, call.opset, call.domain)
    if schema.since_version > (_NEWEST_IN_OTHER_DOMAINS if call.domain else NEWEST_OPSET):
        raise UnsupportedError(f"{call.name} as revised in opset {schema.since_version}")
    return schema


def _is_unrevised(call: OnnxCall) -> bool:
    """Says whether an operator of an old opset is still the same in the oldest implemented one."""
    if not defs.has(call.op, OLDEST_OPSET):
        return False
    return defs.get_schema(call.op, OLDEST_OPSET).since_version <= (call.opset or 0)


def _formal(schema: defs.OpSchema, position: int) -> defs.OpSchema.FormalParameter:
    return schema.inputs[min(position, len(schema.inputs) - 1)]


def _is_optional(schema: defs.OpSchema, position: int) -> bool:
    return _formal(schema, position).option == defs.OpSchema.FormalParameterOption.Optional


def _check_form(call: OnnxCall, schema: defs.OpSchema) -> None:
    # Optional inputs count toward the schema's minimum if a list follows them, as in a Loop with no state.
    inputs = call.inputs
    while len(inputs) < schema.min_input and _is_optional(schema, len(inputs)):
        inputs += ("",)
    for role, names, least, most in (
        ("input", inputs, schema.min_input, schema.max_input),
        ("output", call.outputs, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most:
            limit = f"at least {least}" if len(names) < least else f"at most {most}"
            raise ModelError(f"expected {limit} {role}(s), but found {len(names)}")
    for k, name in enumerate(call.inputs):
        # Exporters leave out Resize's roi and scales in opset 11 too, where the standard wants empty tensors.
        if not name and not _is_optional(schema, k) and (call.op != "Resize" or not k):
            raise ModelError(f"its input {_formal(schema, k).name!r} is missing")
    declared: dict[str, Any] = schema.attributes
    for name, attribute in call.attributes.items():
        if name not in declared:
            unknown = f"which opset {call.opset} does not give it in {_PACKAGE}"
            raise ModelError(f"it has the attribute {name!r}, {unknown}")
        if attribute.type != int(declared[name].type):
            found = AttributeProto.AttributeType.Name(attribute.type)
            raise ModelError(
                f"expected {declared[name].type.name} for the attribute {name!r}, but found {found}"
            )
    for name in declared:
        if declared[name].required and name not in call.attributes:
            raise ModelError(f"its attribute {name!r} is missing")


@cache
def _defaults(op: str, version: int, domain: str) -> dict[str, Any]:
    declared = defs.get_schema(op, version, domain).attributes
    return {name: _decode(name, a.default_value) for name, a in declared.items() if a.default_value.type}


def _decode(name: str, attribute: AttributeProto) -> Any:
    """Decodes an attribute. `name` is given because in a function's body it bears the caller's name."""
    if attribute.type == AttributeProto.TENSOR:
        return tensor_of(attribute.t)
    if name == "to":
        return format_of(attribute.i) or dtype_of(attribute.i)
    value = helper.get_attribute_value(attribute)
    return text(value) if isinstance(value, bytes) else value


def _unlisted_attributes(call: OnnxCall) -> dict[str, Any]:
    """Returns the attributes of an operator with no schema, checked against its function's signature."""
    _, *parameters = inspect.signature(OPERATORS[call.name].build).parameters.values()
    inputs = [x for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
    if len(call.inputs) > len(inputs) and not any(x.kind is x.VAR_POSITIONAL for x in parameters):
        raise UnsupportedError(f"{call.name} with more than {len(inputs)} input(s)")
    for formal, name in zip_longest(inputs, call.inputs[: len(inputs)]):
        if not name and "None" not in formal.annotation:
            raise ModelError(f"its input {formal.name!r} is missing")
    for x in OPERATORS[call.name].parameters.values():
        if x.kind is x.KEYWORD_ONLY and x.default is x.empty and x.name not in call.attributes:
            raise ModelError(f"its attribute {x.name!r} is missing")
    return {name: _decode(name, attribute) for name, attribute in call.attributes.items()}
