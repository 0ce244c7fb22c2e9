"""Safetensors files. Loading maps them, so a tensor's bytes are read only when a plan needs them.

The header is checked here, since the format's own reader copies each tensor and does not say where it lies.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glasswork.errors import DTypeError, Error, InputError, MissingFileError, ModelError
from glasswork.ir.devices import FILE
from glasswork.ir.dtype import DType
from glasswork.ir.types import Type
from glasswork.onnx import hub
from glasswork.onnx.files import Files, beside, map_file, nowhere, stays_inside
from glasswork.program.source import Span
from glasswork.support.files import replacing
from glasswork.tensor.creation import realize
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.dtypes import to_numpy
from glasswork.tensor.lazy.host import as_device
from glasswork.tensor.lazy.values import Origin, Value
from glasswork.tensor.ops.building import adopt, as_tensor, dtype_of
from glasswork.tensor.tensor import Tensor, computed

_DTYPES = {dtype.name.upper(): dtype for dtype in DType}
_USUAL_FILES = ("model.safetensors", "model.safetensors.index.json")
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # the format's limit
_ALIGNMENT = 64


def load_safetensors(path: str | os.PathLike[str], *, device: str | None = None) -> dict[str, Tensor]:
    """The tensors in a file, or in the shards that an index lists, by name.

    A folder, or `"hf:OWNER/NAME[@REVISION]"` with no file, means its model.safetensors or else the index of
    that.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"expected the path of a safetensors file, but found a {type(path).__name__}")
    name, device = os.fspath(path), as_device(device)
    with _naming(name):
        file, locate = hub.find(name, _USUAL_FILES) if name.startswith(hub.PREFIX) else _find(Path(name))
        values = _read_shards(file, locate) if file.suffix.lower() == ".json" else _read_file(file)
    for value in values.values():
        value.device = device
    return {key: adopt(value) for key, value in values.items()}


def save_safetensors(
    path: str | os.PathLike[str], tensors: Any, *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a dict of tensors. Nested containers get names such as `blocks.0.weight`.

    The file appears whole or not at all, and tensors that are mapped from an older one keep their values.
    """
    if not isinstance(path, str | os.PathLike) or tree.children(tensors) is None:
        raise DTypeError("save_safetensors takes a path, and then a dict of tensors")
    if not all(isinstance(text, str) for pair in (metadata or {}).items() for text in pair):
        raise DTypeError(f"metadata must map strings to strings, but is {metadata!r}")
    named: dict[str, Tensor] = {}
    for name, leaf in tree.named_leaves(tensors):
        if name in named or name == _METADATA:
            raise InputError(f"the name {name!r} is taken, so no tensor can be saved under it")
        with _naming(name):
            named[name] = as_tensor(leaf)
    realize(named)
    # The widest go first, which aligns all of them: the format allows no gaps.
    order = sorted(named, key=lambda name: -dtype_of(named[name]).itemsize)
    try:
        with replacing(Path(path)) as file:
            file.write(_header(named, order, metadata))
            for name in order:
                file.write(computed(named[name]).reshape(-1).view(np.uint8).data)
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else InputError
        raise kind(f"{os.fspath(path)}: cannot be written: {error.strerror}") from None


def _header(named: Mapping[str, Tensor], order: list[str], metadata: Mapping[str, str] | None) -> bytes:
    header: dict[str, Any] = ({_METADATA: dict(metadata)} if metadata else {}) | dict.fromkeys(named)
    end = 0
    for name in order:
        tensor, start = named[name], end
        end += tensor.size * dtype_of(tensor).itemsize
        header[name] = {
            "dtype": dtype_of(tensor).name.upper(),
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + _LENGTH_BYTES) % _ALIGNMENT)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{name}: {error}") from None


def _find(path: Path) -> tuple[Path, Callable[[str], Path]]:
    if path.is_dir():
        path = next((path / name for name in _USUAL_FILES if (path / name).exists()), path)
        if path.is_dir():
            raise MissingFileError(f"the folder has no {' or '.join(_USUAL_FILES)}")
    return path, beside(path)


def _read_shards(index: Path, locate: Callable[[str], Path]) -> dict[str, Value]:
    homes = _parse(map_file(index, "the index")[:], "the index").get("weight_map")
    if not isinstance(homes, dict) or not all(isinstance(home, str) for home in homes.values()):
        raise ModelError('expected an index with a "weight_map" from tensors to files')
    shards = {}
    for home in dict.fromkeys(homes.values()):
        with _naming(f"shard {home!r}"):
            if not stays_inside(home):
                raise ModelError("it lies outside the folder of the index")
            shards[home] = _read_file(locate(home))
    for name, home in homes.items():
        if name not in shards[home]:
            raise ModelError(f"the index puts the tensor {name!r} in {home!r}, but it is not there")
    return {name: shards[home][name] for name, home in homes.items()}


def _read_file(path: Path) -> dict[str, Value]:
    contents = map_file(path, "the file")
    length = int.from_bytes(contents[:_LENGTH_BYTES], "little")
    start = _LENGTH_BYTES + length
    if length > _LONGEST_HEADER or contents[_LENGTH_BYTES : _LENGTH_BYTES + 1] != b"{":
        raise ModelError("expected a safetensors file, but this does not start like one")
    if start > len(contents):
        raise ModelError(
            f"the file is cut short: it has {len(contents)} bytes, but its header ends at {start}"
        )
    header = _parse(contents[_LENGTH_BYTES:start], "its header")
    header.pop(_METADATA, None)
    files, values, spans = Files(contents, nowhere), {}, []
    for name, entry in header.items():
        with _naming(f"tensor {name!r}"):
            type, span = _entry(entry, start)
            values[name] = Value(type, _view(files, span, type))
            values[name].origin = Origin(FILE, f"{name} in {path.name}", partial(files.release, span))
            spans.append(span)
    _check_tiling(spans, start, len(contents))
    return values


def _check_tiling(spans: list[Span], start: int, end: int) -> None:
    """The format allows no gap or overlap. A spare byte, as from a transfer as text, shifts all after it."""
    edges = [start]
    for first, size in sorted((span.offset, span.size) for span in spans):
        edges += (first, first + size)
    for wanted, found in zip(edges[::2], [*edges[1::2], end], strict=True):
        if found != wanted:
            raise ModelError(
                f"the file is damaged: expected a tensor or the end at byte {wanted}, but it is at {found}"
            )


def _parse(text: bytes, subject: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{subject} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise ModelError(f"{subject} is not a JSON object")
    return found


def _entry(entry: Any, start: int) -> tuple[Type, Span]:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [first, end]} if all(
            type(n) is int and n >= 0 for n in (*shape, first, end)
        ):
            if dtype not in _DTYPES:
                raise DTypeError(f"Glasswork has no element type for {dtype}")
            found = Type(_DTYPES[dtype], tuple(shape))
            if math.prod(shape) * found.dtype.itemsize != end - first:
                raise ModelError(f"{found} takes {found.nbytes} bytes, but the header gives it {end - first}")
            return found, Span("", start + first, end - first)
    raise ModelError("expected a dtype, a shape and two data_offsets in the header")


def _view(files: Files, span: Span, type: Any) -> Any:
    raw = files.read(span)
    if type.dtype is DType.bool and raw.size and raw.max() > 1:  # Kernels rely on a bool's being 0 or 1.
        raise ModelError("it holds bools that are neither 0 nor 1")
    try:
        return raw.view(to_numpy(type.dtype)).reshape(type.shape)
    except ValueError as error:
        raise ModelError(f"no array can have the shape {type.shape}: {error}") from None
