"""Finds which outputs of a model feed which of its inputs, and the shapes that those start with.

A file declares a cache as, say, `(batch, 3, past_length, width)`, and leaves its first shape to the caller:

    batch         as in the caller's own inputs
    past_length   0, since the model grows it
    width         as in the output, which a first import of the model shows
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from glasswork.errors import InputError
from glasswork.ir.guards import Assumptions
from glasswork.program.source import Port, Signature, Source
from glasswork.support.wording import listing, suggestion

T = TypeVar("T")
Pairs: TypeAlias = "tuple[tuple[str, str], ...]"  # each an output, and the input that it feeds
Shapes: TypeAlias = "Mapping[str, tuple[int, ...]]"

_PAST, _PRESENT = (re.compile(rf"{word}(?:_key_values?(?=[._]|$))?[._]?(.*)") for word in ("past", "present"))


class KeptAxes(NamedTuple):
    """Describes the axes of an input that a state keeps."""

    declared: tuple[int | str | None, ...]
    lengths: tuple[int, ...]  # those that started empty


class StateForm(NamedTuple):
    """Holds all that the graph of a call with a state depends on, but for sizes."""

    pairs: Pairs
    groups: tuple[tuple[KeptAxes, tuple[str, ...]], ...]  # of inputs that have one shape
    flags: tuple[tuple[str, bool], ...]  # the caller's inputs that are a single bool

    def spread(self, shapes: Mapping[str, T]) -> dict[str, T]:
        """Gives all the inputs of each group the shape of its first."""
        return {**shapes, **{name: shapes[names[0]] for _, names in self.groups for name in names}}


def pairs_by_name(signature: Signature) -> dict[str, str]:
    """Returns the input named `past...` for each output named `present...` that has one."""
    pasts = {found[1]: x.name for x in signature.inputs if (found := _PAST.fullmatch(x.name))}
    presents = {x.name: found[1] for x in signature.outputs if (found := _PRESENT.fullmatch(x.name))}
    return {output: pasts[rest] for output, rest in presents.items() if rest in pasts}


def find_pairs(model: str, signature: Signature, given: Mapping[str, str] | None) -> Pairs:
    """Checks the pairs that are given, or else finds them by the names `present` and `past`."""
    inputs, outputs = ({x.name: x for x in side} for side in (signature.inputs, signature.outputs))
    if given is None:
        given = pairs_by_name(signature)
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            f"{model}: a state needs outputs that feed inputs, as in new_state({{'output': 'input'}}). "
            f"Its outputs are {listing(map(repr, outputs))}, and its inputs {listing(map(repr, inputs))}."
        )
    for output, name in given.items():
        for role, wanted, known in (("output", output, outputs), ("input", name, inputs)):
            if not isinstance(wanted, str) or wanted not in known:
                raise InputError(f"{model}: there is no {role} {wanted!r}.{suggestion(str(wanted), known)}")
        if (fault := _fault(outputs[output], inputs[name])) is not None:
            raise InputError(f"{model}: output {output!r} cannot feed input {name!r}, since {fault}.")
    if len(set(given.values())) < len(given):
        raise InputError(f"{model}: two outputs cannot feed one input.")
    if containers := [repr(x.name) for x in signature.inputs if x.is_sequence or x.is_optional]:
        raise InputError(f"{model}: a state serves only tensors, and not the input {listing(containers)}.")
    return tuple((output, given[output]) for output in outputs if output in given)


def first_shapes(
    signature: Signature, pairs: Pairs, given: Shapes, widths: Mapping[str, int], batch: int
) -> dict[str, tuple[KeptAxes, tuple[int, ...]]]:
    """Returns the axes and the first shape of each paired input, beside the caller's `given` shapes.

    An axis that is named like one of the caller's has that size. Where none is, the first open axis has the
    size `batch`. All others are empty, unless they are a last axis with one of the `widths`.
    """
    inputs, outputs = (
        {x.name: x.shape or () for x in side} for side in (signature.inputs, signature.outputs)
    )
    named = {d: n for name, shape in given.items() for d, n in zip(inputs[name], shape, strict=False) if d}
    result = {}
    for output, name in pairs:
        declared, changing = list(inputs[name]), _changing_axes(inputs[name], outputs[output])
        if name in widths:
            declared[-1] = widths[name]
        free = [axis for axis, dim in enumerate(declared) if not isinstance(dim, int)]
        sizes = {
            axis: named[dim] for axis in free if (dim := declared[axis]) in named and axis not in changing
        }
        if batch and not sizes and free and free[0] not in changing:
            sizes[free[0]] = batch
        lengths = tuple(axis for axis in free if axis not in sizes)
        shape = tuple(
            dim if isinstance(dim, int) else sizes.get(axis, 0) for axis, dim in enumerate(declared)
        )
        own = (None if axis in lengths and dim in named else dim for axis, dim in enumerate(declared))
        result[name] = KeptAxes(tuple(own), lengths), shape
    return result


def open_widths(signature: Signature, pairs: Pairs) -> Pairs:
    """Returns the pairs whose last axis has a name that only paired inputs and outputs have."""
    inputs, outputs = (
        {x.name: x.shape or () for x in side} for side in (signature.inputs, signature.outputs)
    )
    kept = {name for _, name in pairs}
    taken = {dim for name, shape in inputs.items() if name not in kept for dim in shape}
    return tuple(
        (output, name)
        for output, name in pairs
        if inputs[name][-1:] == outputs[output][-1:]
        and any(isinstance(dim, str) and dim not in taken for dim in inputs[name][-1:])
    )


def measure_widths(source: Source, pairs: Pairs, shapes: Shapes) -> dict[str, int]:
    """Returns the last size of each pair's output, by its input's name, for inputs of these shapes."""
    segment = source.segment(None, shapes, assume := Assumptions())
    if segment.handover:
        return {}
    found = {name: assume.hint(segment.graph.outputs[output].shape[-1]) for output, name in pairs}
    return {name: width for name, width in found.items() if width}


def _changing_axes(before: tuple[object, ...], after: tuple[object, ...]) -> set[int]:
    """Returns the axes that the input and the output call by different names."""
    both = enumerate(zip(before, after, strict=False))
    return {axis for axis, (a, b) in both if isinstance(a, str) and isinstance(b, str) and a != b}


def _fault(output: Port, port: Port) -> str | None:
    if output.is_sequence or output.is_optional:
        return "it is no tensor"
    if (output.dtype, output.format) != (port.dtype, port.format):
        return f"their types are {output.numpy.name} and {port.numpy.name}"
    return "that declares no shape to start with" if port.shape is None else None
