"""Reads input shapes as users write them, checks them, and gives each free axis a symbol.

With inputs `ids (batch, length)` and `mask (batch, length)`, the shape `ids=1..8x128` binds the box
`{batch: 1..8, length: 128}`, from which the shape of `mask` follows.

A name is only a hint. An axis that differs from the first of its name gets a symbol of its own, and the
model's operators then say whether the inputs fit.
"""

from __future__ import annotations

import keyword
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from typing import Any, TypeVar

from glasswork.errors import InputError, ShapeError
from glasswork.program.domain import Box, Range, Sizes, largest
from glasswork.program.source import Port
from glasswork.support.wording import listing, shape_text, suggestion

T = TypeVar("T")

_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:\.\.\s*([0-9]{1,18})\s*)?")
_UNNAMED = re.compile(r"input\d+_axis\d+")


def parse_shape(name: str, spec: Any) -> tuple[Range, ...]:
    """Reads text such as `1..32x128`, or a sequence of sizes and of ranges such as `"1..32"`."""
    with suppress(TypeError, ValueError):
        if isinstance(spec, str):
            return () if spec in ("", "scalar") else tuple(map(_parse_range, re.split("[xX,]", spec)))
        return tuple(_parse_range(dim if isinstance(dim, str) else str(operator.index(dim))) for dim in spec)
    raise ShapeError(
        f"the shape of {name!r} should be sizes or rising ranges, as in 1..32x128, but is {spec!r}."
    )


def _parse_range(text: str) -> Range:
    match = _RANGE.fullmatch(text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ValueError(text)
    return Range(int(match[1]), int(match[2] or match[1]))


def _tuple_text(dims: Iterable[object]) -> str:
    words = ["?" if dim is None else str(dim) for dim in dims]
    return f"({', '.join(words)}{',' if len(words) == 1 else ''})"


class Inputs:
    """Holds a model's inputs. Axes declared with one name share a symbol, and each other has its own."""

    def __init__(self, model: str, ports: Sequence[Port]) -> None:
        self.model = model
        self.ports = {port.name: port for port in ports}
        self._positions = {port.name: position for position, port in enumerate(ports)}
        self._symbols: dict[str, str] = {}  # by declared name, which may be any text
        for declared in dict.fromkeys(d for port in ports for d in port.shape or () if isinstance(d, str)):
            name = re.sub(r"\W+|^(?=\d|$)", "_", declared, flags=re.ASCII)
            while name in self._symbols.values() or keyword.iskeyword(name) or _UNNAMED.fullmatch(name):
                name += "_"
            self._symbols[declared] = name
        self._declared_axes = {port.name: self.axes(port.name) for port in ports}

    def axes(self, name: str, rank: int = 0) -> tuple[int | str, ...]:
        """Returns the size or symbol of each axis of an input. `rank` serves one that declares no shape."""
        declared = self.ports[name].shape
        return tuple(
            dim if isinstance(dim, int) else self._unnamed(name, axis) if dim is None else self._symbols[dim]
            for axis, dim in enumerate((None,) * rank if declared is None else declared)
        )

    def check_names(self, names: Iterable[object]) -> None:
        for name in names:
            if name not in self.ports:
                known = f"Its inputs are {listing(map(repr, self.ports))}.{suggestion(str(name), self.ports)}"
                raise InputError(f"{self.model}: there is no input {name!r}. {known}")

    def bind(self, shapes: Mapping[str, Sequence[Range]]) -> Box:
        """Returns the range of each symbol that the shapes, of all inputs or of some, give one."""
        self.check_names(shapes)
        box: dict[str, Range] = {}
        for name in sorted(shapes, key=self._positions.__getitem__):
            self._check_declared(name, shape := shapes[name])
            for axis, (dim, extent) in enumerate(zip(self.axes(name, len(shape)), shape, strict=True)):
                if isinstance(dim, str) and box.setdefault(dim, extent) != extent:
                    box[self._unnamed(name, axis)] = extent
        return box

    def sizes(self, shapes: Mapping[str, Sequence[int]]) -> Sizes:
        """Returns what `bind` does, for single sizes. A call with a state comes here for every token."""
        if (sizes := self._sizes_as_declared(shapes)) is not None:
            return sizes
        return largest(self.bind({name: [Range(n, n) for n in shape] for name, shape in shapes.items()}))

    def declare(self, specs: Mapping[str, object]) -> Box:
        """Returns the box for shapes as a user writes them, which have to settle the shape of every input."""
        box = self.bind({name: parse_shape(name, spec) for name, spec in specs.items()})
        if unsettled := [name for name in self.unsettled(box) if name not in specs]:
            ports = listing(f"{name!r} {self.declared(name)}" for name in unsettled)
            raise ShapeError(f"{self.model}: `shapes` leaves the shape of {ports} open. Give that too.")
        return box

    def unsettled(self, box: Box) -> list[str]:
        """Returns the inputs that declare no rank, or have a symbol that is not in the box."""
        return [
            name
            for name, port in self.ports.items()
            if port.shape is None or any(isinstance(d, str) and d not in box for d in self.axes(name))
        ]

    def shapes(self, values: Mapping[str, T]) -> dict[str, tuple[int | T, ...]]:
        """Returns each input's shape, given a value for every symbol."""
        return {name: self.shape(name, values) for name in self.ports}

    def shape(self, name: str, values: Mapping[str, T]) -> tuple[int | T, ...]:
        unnamed = (self._unnamed(name, axis) for axis in count())
        rank = len(list(takewhile(values.__contains__, unnamed)))
        return tuple(
            dim if isinstance(dim, int) else values.get(self._unnamed(name, axis), values[dim])
            for axis, dim in enumerate(self.axes(name, rank))
        )

    def symbols(self, name: str, axis: int) -> set[str]:
        """Returns the symbols that may stand for an open axis: that of its name, and its own."""
        return {str(self.axes(name)[axis]), self._unnamed(name, axis)}

    @contextmanager
    def explaining(self, sizes: Mapping[str, object]) -> Iterator[None]:
        """If the block refuses these sizes, it names the likely cause: two axes of one name that differ."""
        try:
            yield
        except ShapeError as error:
            setters: dict[str, tuple[str, object]] = {}
            for name, shape in self.shapes(sizes).items():
                for dim, size in zip(self.ports[name].shape or (), shape, strict=False):
                    if isinstance(dim, str) and setters.setdefault(dim, (name, size))[1] != size:
                        conflict = f"input {setters[dim][0]!r} has {dim} = {setters[dim][1]}"
                        cause = str(error).removeprefix(f"{self.model}: ")
                        raise ShapeError(f"{self._mismatch(name, shape)}, and {conflict}.\n{cause}") from None
            raise

    def describe(self, values: Mapping[str, object]) -> str:
        """Returns the inputs' shapes as `--shape` spells them."""
        return listing((f"{name}={shape_text(shape)}" for name, shape in self.shapes(values).items()), most=4)

    def declared(self, name: str) -> str:
        shape = self.ports[name].shape
        return "(any rank)" if shape is None else _tuple_text(shape)

    def _sizes_as_declared(self, shapes: Mapping[str, Sequence[int]]) -> Sizes | None:
        """Returns the sizes if each input has a shape, and all fit their declared sizes and names."""
        if len(shapes) != len(self.ports):
            return None
        sizes: dict[str, int] = {}
        for name, axes in self._declared_axes.items():
            shape = shapes.get(name)
            if shape is None or len(shape) != len(axes):
                return None
            for dim, size in zip(axes, shape, strict=True):
                if size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim):
                    return None
        return sizes

    def _unnamed(self, name: str, axis: int) -> str:
        return f"input{self._positions[name]}_axis{axis}"

    def _check_declared(self, name: str, shape: Sequence[Range]) -> None:
        declared = self.ports[name].shape
        if declared is None or _fits(shape, declared):
            return
        one = Range(1, 1)
        advice = ""
        if _fits([one, *shape], declared):
            advice = f"\nAdd a batch axis: {name}[None], of shape {shape_text([one, *shape])}."
        elif len(shape) == 4 and _fits([shape[k] for k in (0, 3, 1, 2)], declared):
            advice = f"\nPut the channels first: {name}.transpose(0, 3, 1, 2)."
        raise ShapeError(f"{self._mismatch(name, shape)}.{advice}")

    def _mismatch(self, name: str, shape: Sequence[object]) -> str:
        found = f"input {name!r} has shape {_tuple_text(shape)}"
        return f"{self.model}: {found}, but the model takes {self.declared(name)}"


def _fits(shape: Sequence[Range], declared: Sequence[int | str | None]) -> bool:
    return len(shape) == len(declared) and all(
        not isinstance(dim, int) or extent == (dim, dim) for dim, extent in zip(declared, shape, strict=True)
    )
