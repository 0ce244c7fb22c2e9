"""Prints loads and stores in C. Adjacent lanes move as one vector where that is provably aligned.

A GPU faults on a vector that is not aligned, and every buffer starts at a multiple of `ALIGNMENT`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from glasswork.codegen.gpu_c.expressions import Expressions
from glasswork.codegen.gpu_c.indices import is_multiple
from glasswork.codegen.gpu_c.operators import number
from glasswork.codegen.gpu_c.source import grouped
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, bounds, stride, substitute
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.loops import Access, Load, Store

ALIGNMENT = 16  # bytes, which is also the most that one instruction moves
IMAGE_TYPE = "__read_only image2d_t"
_IMAGE_PARAMETERS = f"{IMAGE_TYPE} image, uint width, uint element"
_CHANNELS = "xyzw"  # of a vector or a pixel


class CBuffer(NamedTuple):
    """Describes a buffer as the C code knows it."""

    name: str
    dtype: DType  # in memory
    space: str = ""
    image_width: int = 0  # if it is an image


class _Run(NamedTuple):
    """Describes lanes that move together."""

    first: int
    length: int
    start: Dim  # the index of the first
    guard: str  # the test that they are in use, unless they always are


def stored_type(dtype: DType) -> DType:
    return DType.u8 if dtype is DType.bool else dtype


class Accesses:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions, self.indices = expressions, expressions.indices
        self.body, self.source = expressions.body, expressions.source
        self.places: dict[str, CBuffer] = {}

    def load(self, load: Load) -> None:
        access, place = load.access, self.places[load.access.buffer]
        dtype, name = load.value.dtype, load.value.attrs["name"]
        texts = [number(0, dtype, self.source)] * (width := access.lanes.width if access.lanes else 1)
        for run in self._runs(access):
            found, zero = self._read(access, place, run), self._vector(place, ["0"] * run.length)
            found = f"{run.guard} ? {found} : {zero}" if run.guard else found
            type = self.source.vector_type(place.dtype, run.length)
            held = self.body.define(type, name if run.length == width else f"{name}_{run.first}", found)
            for k, channel in enumerate(_CHANNELS[: run.length], run.first):
                texts[k] = (held if run.length == 1 else f"{held}.{channel}") + " != 0" * (
                    dtype is DType.bool
                )
        self.body.known[load.value] = texts

    def store(self, store: Store) -> None:
        access, place = store.access, self.places[store.access.buffer]
        texts = self.expressions.texts(store.value, access.lanes.width if access.lanes else 1)
        if store.value.dtype is DType.bool:
            texts = [f"({self.source.type(place.dtype)}){grouped(text)}" for text in texts]
        for run in self._runs(access):
            value = self._vector(place, list(texts[run.first : run.first + run.length]))
            assignment = f"{self._element(access, place, run, '')} = {value};"
            self.body.line(f"if ({run.guard}) {assignment}" if run.guard else assignment)

    def _runs(self, access: Access) -> Iterator[_Run]:
        if (lanes := access.lanes) is None:
            yield _Run(0, 1, access.index, "")
            return
        active = lanes.width if lanes.active is None else lanes.active
        least, most = max(bounds(active)[0], 1), min(bounds(active)[1], lanes.width)
        lengths = self._vector_lengths(access) if stride(access.index, lanes.var) == 1 else []
        first = 0
        while first < most:
            index = substitute(access.index, {lanes.var: first})
            # The lanes of a run must be in use all together, or not at all.
            fitting = (
                n
                for n in lengths
                if first + n <= most and is_multiple(index, n)
                if first + n <= least or is_multiple(active - first, n)
            )
            length = next(fitting, 1)
            guard = "" if first < least else f"{first} < {self.indices.shared_text(active)}"
            yield _Run(first, length, index, guard)
            first += length

    def _vector_lengths(self, access: Access) -> list[int]:
        place, offset = self.places[access.buffer], access.offset
        if place.image_width:
            return [len(_CHANNELS)] if offset is None else []
        lengths = [n for n in (4, 2) if n * place.dtype.itemsize <= ALIGNMENT]
        return [n for n in lengths if offset is None or (not offset.shape and _is_multiple(offset, n))]

    def _read(self, access: Access, place: CBuffer, run: _Run) -> str:
        if not place.image_width:
            return self._element(access, place, run, "const ")
        reader = self._pixel_reader() if run.length > 1 else self._channel_reader()
        return f"{reader}({place.name}, {place.image_width}, {self._index(access, run)})"

    def _element(self, access: Access, place: CBuffer, run: _Run, qualifier: str) -> str:
        element = f"{place.name}[{self._index(access, run)}]"
        if run.length == 1:
            return element
        return f"*({place.space}{qualifier}{self.source.vector_type(place.dtype, run.length)} *)&{element}"

    def _index(self, access: Access, run: _Run) -> str:
        if access.offset is None:
            return self.indices.shared_text(run.start)
        offset = self.expressions.names(access.offset, run.first + 1)[run.first]
        return offset if run.start == 0 else f"{self.indices.shared_text(run.start)} + {grouped(offset)}"

    def _vector(self, place: CBuffer, lanes: list[str]) -> str:
        if len(lanes) == 1:
            return lanes[0]
        type = self.source.vector_type(place.dtype, len(lanes))
        return self.source.dialect.make_vector.format(type=type, lanes=", ".join(lanes))

    def _pixel_reader(self) -> str:
        """Defines the helper that reads the pixel holding an element, and returns its name."""
        lines = ["return read_imagef(image, (int2)(element / 4 % width, element / 4 / width));"]
        return self.source.helper("float4", "read_pixel", _IMAGE_PARAMETERS, lambda: lines)

    def _channel_reader(self) -> str:
        lines = [
            f"const float4 pixel = {self._pixel_reader()}(image, width, element);",
            "return element & 2 ? (element & 1 ? pixel.w : pixel.z) : element & 1 ? pixel.y : pixel.x;",
        ]
        return self.source.helper("float", "read_channel", _IMAGE_PARAMETERS, lambda: lines)


def _is_multiple(offset: Node, size: int) -> bool:
    """Tells whether an offset from data, a sum of indices times strides, is a multiple of `size`."""
    terms = [offset]
    while terms:
        term = terms.pop()
        if term.op is Op.ADD:
            terms += term.inputs
        elif not any(_is_whole_strides(x, size) for x in (term.inputs if term.op is Op.MUL else [term])):
            return False
    return True


def _is_whole_strides(node: Node, size: int) -> bool:
    if node.op is Op.INDEX:
        return is_multiple(node.attrs["value"], size)
    return node.op is Op.CONSTANT and int(node.array) % size == 0
