"""Turns a call that has sequences, optionals or overridden weights into a handover to the model's start.

So the lengths of the sequences, which optionals are empty and which weights are fed select the first segment.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

from glasswork.engine.feeds import accept
from glasswork.engine.shapes import Inputs
from glasswork.errors import InputError
from glasswork.ir.dtype import Array
from glasswork.ir.graph import UniqueNames
from glasswork.program.segments import Handover, Parts


def unpack(
    inputs: Inputs, overridable: Container[str], feeds: object, seed: Mapping[str, Array]
) -> tuple[Handover, dict[str, Array]]:
    """Returns the handover and its arrays. An `overridable` input that is left out keeps its weight."""
    if not isinstance(feeds, Mapping):
        raise InputError(f"{inputs.model}: expected a dict by input name, but found {type(feeds).__name__}.")
    inputs.check_names(feeds)
    values: dict[str, Parts] = {name: name for name in seed}
    arrays = dict(seed)
    names = UniqueNames(inputs.ports)
    for name, port in inputs.ports.items():
        if (value := feeds.get(name)) is None:
            if port.is_optional:
                values[name] = None
            elif name not in overridable:
                raise InputError(f"{inputs.model}: no value was given for input {name!r}.")
        elif not port.is_sequence:
            values[name], arrays[name] = name, accept(inputs, name, value)
        elif isinstance(value, list | tuple):
            items = {names.claim(name): accept(inputs, name, item) for item in value}
            values[name] = list(items)
            arrays |= items
        else:
            found = type(value).__name__
            raise InputError(f"{inputs.model}: input {name!r} takes a list of arrays, but found {found}.")
    inputs.sizes({name: arrays[name].shape for name in inputs.ports if name in arrays})  # which checks them
    return Handover(0, values, {}), arrays
