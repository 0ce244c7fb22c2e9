"""Cuts the weights out of an ONNX file without parsing it, or importing onnx.

The result is the skeleton: a valid model in which each large tensor points at its bytes, as external data
does. Small tensors that were external are brought in, since shapes may depend on their values. So a graph
depends on the skeleton alone, and the skeleton's hash can key a cache.

Zero points that are all alike can be megabytes, and the graph is simpler if it knows them. So for integers
that only repeat a short pattern, the skeleton holds that pattern too.

Only the messages on the way to a tensor are opened. Of a weight, at most its first page is read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from glasswork.errors import ModelError
from glasswork.ir.dtype import DType
from glasswork.program.source import Span
from glasswork.support.reading import HeldFile

DTYPES = {
    1: DType.f32,
    2: DType.u8,
    3: DType.i8,
    4: DType.u16,
    5: DType.i16,
    6: DType.i32,
    7: DType.i64,
    9: DType.bool,
    10: DType.f16,
    11: DType.f64,
    12: DType.u32,
    13: DType.u64,
    16: DType.bf16,
}
# A tensor of up to this many elements may be a shape, a list of axes or the like.
SMALL = 64
# The key, among a tensor's external data, for an offset into the model's own file.
EMBEDDED = "glasswork.offset"
# The key for a tensor's bytes in hex: the pattern that all but the last repeat, and then the last.
REPEATED = "glasswork.repeated"
# Less than a page is not worth a read of its own.
_LARGE_BYTES = 4096
# Zero points that share bytes are padded at the end of each row. This many bytes is longer than any row.
_LONGEST_PATTERN = 1024
# How many bytes are compared with a pattern at once, which bounds the memory that this takes.
_COMPARED_BYTES = 1 << 20
# The bits of the element types that zero points have, by their numbers in onnx.proto.
_CODE_BITS = {2: 8, 3: 8, 4: 16, 5: 16, 6: 32, 21: 4, 22: 4, 25: 2, 26: 2}
# Graphs within graphs. Protobuf itself reads no more than 32, and real models have a few.
_MOST_NESTED = 24

# By field number in onnx.proto, the messages that lead to tensors.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_DIMS, _DATA_TYPE, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 1, 2, 9, 13, 14
# Packed floats are the same bytes as raw data.
_PACKED_DATA = {DType.f32: 4, DType.f64: 10}
_LOCATION_KEY = b"\x0a\x08location"
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int
    kind: int
    start: int  # of the tag
    payload: int
    end: int


class _WireError(Exception):
    """The bytes are not a protobuf message."""


def skeleton(data: bytes | HeldFile, open_external: Callable[[str], HeldFile]) -> bytes:
    """Returns the model's skeleton. It calls `open_external` for every file that holds a tensor."""
    try:
        return _Cutter(data, open_external).message("model", 0, len(data))
    except _WireError as error:
        raise ModelError(f"it is not an ONNX model, or it is damaged or cut short ({error})") from None


def check_nesting(depth: int) -> None:
    if depth > _MOST_NESTED:
        raise ModelError(f"its subgraphs are nested more than {_MOST_NESTED} deep")


def external_span(entries: Mapping[str, str], size: int) -> Span:
    """Returns where a tensor of `size` bytes lies, given its external data's entries."""
    embedded = EMBEDDED in entries
    file = "" if embedded else entries.get("location", "")
    offset, length = entries.get(EMBEDDED if embedded else "offset", "0"), entries.get("length", str(size))
    if not (file or embedded) or not offset.isdecimal() or not length.isdecimal():
        raise ModelError(f"a tensor's external data has no valid location, offset and length: {entries}")
    if int(length) != size:
        raise ModelError(f"a tensor's shape takes {size} bytes, but its data has {length}")
    return Span(file, int(offset), size)


class _Cutter:
    def __init__(self, data: bytes | HeldFile, open_external: Callable[[str], HeldFile]) -> None:
        self.data, self.open_external = data, open_external

    def message(self, kind: str, start: int, end: int, depth: int = 0) -> bytes:
        """Returns a message with its weights cut out. `depth` counts the subgraphs around it."""
        check_nesting(depth)
        if kind == "tensor":
            return self.tensor(start, end)
        parts: list[bytes] = []
        children, copied = _CHILDREN[kind], start
        for field in self.fields(start, end):
            if field.kind == _BYTES and field.number in children and self.worth_opening(field):
                is_subgraph = (kind, children[field.number]) == ("attribute", "graph")
                child = self.message(children[field.number], field.payload, field.end, depth + is_subgraph)
                parts += [self.data[copied : field.start], _bytes_field(field.number, child)]
                copied = field.end
        return b"".join([*parts, self.data[copied:end]])

    def worth_opening(self, field: _Field) -> bool:
        return field.end - field.payload >= _LARGE_BYTES or _LOCATION_KEY in self.payload(field)

    def tensor(self, start: int, end: int) -> bytes:
        fields = list(self.fields(start, end))
        numbers = {f.number: self.varint(f.payload)[0] for f in fields if f.kind == _VARINT}
        code = numbers.get(_DATA_TYPE, 0)
        dtype, bits = DTYPES.get(code), _CODE_BITS.get(code)
        if numbers.get(_DATA_LOCATION):
            count = math.prod(n for f in fields if f.number == _DIMS for n in self.varints(f))
            entries = self.external_entries(fields)
            if location := entries.get("location"):
                file = self.open_external(location)
                if dtype is not None and count <= SMALL:
                    return self.bring_in(fields, file, external_span(entries, count * dtype.itemsize))
                if bits:
                    with suppress(ModelError):  # The importer reports it, if the tensor is used.
                        span = external_span(entries, -(-count * bits // 8))
                        return self.data[start:end] + _repetition(file, span.offset, span.size)
        else:
            holders = (_RAW_DATA, _PACKED_DATA.get(dtype) if dtype else None)
            data = [f for f in fields if f.number in holders and f.kind == _BYTES]
            if len(data) == 1 and data[0].end - data[0].payload >= _LARGE_BYTES:
                offset, size = data[0].payload, data[0].end - data[0].payload
                return self.cut_out(fields, data[0]) + (_repetition(self.data, offset, size) if bits else b"")
        return self.data[start:end]

    def cut_out(self, fields: list[_Field], data: _Field) -> bytes:
        pointer = _entry(EMBEDDED, data.payload) + _entry("length", data.end - data.payload)
        kept = self.without(fields, data.number, _EXTERNAL_DATA, _DATA_LOCATION)
        return kept + pointer + _varint(_DATA_LOCATION << 3) + _varint(1)

    def external_entries(self, fields: list[_Field]) -> dict[str, str]:
        entries = {}
        for entry in fields:
            if entry.number == _EXTERNAL_DATA:
                texts = {f.number: self.text(f) for f in self.fields(entry.payload, entry.end)}
                entries[texts.get(1, "")] = texts.get(2, "")
        return entries

    def bring_in(self, fields: list[_Field], file: HeldFile, span: Span) -> bytes:
        data = file.read(span.offset, span.size).tobytes()
        return self.without(fields, _EXTERNAL_DATA, _DATA_LOCATION) + _bytes_field(_RAW_DATA, data)

    def without(self, fields: list[_Field], *numbers: int) -> bytes:
        return b"".join(self.data[f.start : f.end] for f in fields if f.number not in numbers)

    def payload(self, field: _Field) -> bytes:
        return self.data[field.payload : field.end]

    def text(self, field: _Field) -> str:
        return str(self.payload(field), "utf-8", "replace")

    def fields(self, start: int, end: int) -> Iterator[_Field]:
        while start < end:
            tag, payload = self.varint(start)
            kind = tag & 7
            if kind == _BYTES:
                length, payload = self.varint(payload)
                after = payload + length
            elif kind == _VARINT:
                after = self.varint(payload)[1]
            elif kind in _FIXED_SIZES:
                after = payload + _FIXED_SIZES[kind]
            else:
                raise _WireError(f"byte {start} starts no field")
            if tag < 8:
                raise _WireError(f"byte {start} starts no field")
            if after > end:
                raise _WireError(f"the field at byte {start} runs {after - end} bytes past the end")
            yield _Field(tag >> 3, kind, start, payload, after)
            start = after

    def varints(self, field: _Field) -> Iterator[int]:
        """Yields the one number of a plain field, or all those of a packed one."""
        place = field.payload
        while place < field.end:
            value, place = self.varint(place)
            yield value

    def varint(self, place: int) -> tuple[int, int]:
        """Returns the number at the offset `place`, and the offset after it."""
        value = 0
        for k, byte in enumerate(self.data[place : place + 10]):
            value |= (byte & 0x7F) << 7 * k
            if byte < 0x80:
                return value, place + k + 1
        raise _WireError(f"the number at byte {place} has no end")


def _repetition(file: bytes | HeldFile, offset: int, size: int) -> bytes:
    """Returns the REPEATED entry for these bytes of the file, or nothing if they repeat no pattern."""
    last = offset + size - 1  # It may be half padding.
    head = file[offset : min(offset + 2 * _LONGEST_PATTERN, last)]
    period = head.find(head[: (len(head) + 1) // 2], 1)
    if period < 0 or last >= len(file):
        return b""
    expected = head[:period] * (min(size, _COMPARED_BYTES) // period)
    for start in range(offset, last, len(expected)):
        if not expected.startswith(file[start : min(start + len(expected), last)]):
            return b""
    return _entry(REPEATED, (head[:period] + file[last : last + 1]).hex())


def _entry(key: str, value: object) -> bytes:
    """Returns one entry of a tensor's external data."""
    return _bytes_field(_EXTERNAL_DATA, _bytes_field(1, key.encode()) + _bytes_field(2, str(value).encode()))


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def _bytes_field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | _BYTES) + _varint(len(payload)) + payload
