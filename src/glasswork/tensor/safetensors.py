"""Safetensors files. Loading holds them open, and a tensor's bytes are read only when they are needed.

The header is checked here, since the format's own reader copies each tensor and does not say where it lies.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from glasswork.errors import DTypeError, Error, InputError, MissingFileError, ModelError
from glasswork.ir.devices import FILE
from glasswork.ir.dtype import Array, DType
from glasswork.ir.types import Type
from glasswork.program.source import Span
from glasswork.support import hub
from glasswork.support.console import warn
from glasswork.support.outputs import SAFETENSORS, writing
from glasswork.support.reading import HeldFile, beside, stays_inside
from glasswork.support.wording import count
from glasswork.tensor.creation import realize
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.dtypes import to_numpy
from glasswork.tensor.lazy.host import as_device
from glasswork.tensor.lazy.stored import FileArray
from glasswork.tensor.lazy.values import ArrayOrigin, Value
from glasswork.tensor.ops.building import adopt, as_tensor, dtype_of
from glasswork.tensor.tensor import Tensor, computed

_DTYPES = {dtype.name.upper(): dtype for dtype in DType}
# By their names in the ml_dtypes package. They are loaded as bfloat16, which holds all their values exactly.
_FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_USUAL_FILES = ("model.safetensors", "model.safetensors.index.json")
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # the format's limit
_ALIGNMENT = 64  # The header is padded to this, so that the data starts on a cache line.


def load_safetensors(path: str | os.PathLike[str], *, device: str | None = None) -> dict[str, Tensor]:
    """Returns the tensors in a file, or in the shards that an index lists, by name.

    A folder, or `"hf:OWNER/NAME[@REVISION]"` with no file, means its model.safetensors or else the index of
    that.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"expected the path of a safetensors file, but found a {type(path).__name__}")
    name, device = os.fspath(path), as_device(device)
    with _naming(name):
        file, locate = hub.find(name, _USUAL_FILES) if name.startswith(hub.PREFIX) else _find(Path(name))
        values = _read_shards(file, locate) if file.suffix.lower() == ".json" else _read_file(file)
    if lacking := [key for key, value in values.items() if value is None]:
        warn(
            f"{name}: left out {count(len(lacking), 'tensor')} with an element type that Glasswork lacks, "
            f"such as {lacking[0]!r}"
        )
    loaded = {key: value for key, value in values.items() if value is not None}
    for value in loaded.values():
        value.device = device
    return {key: adopt(value) for key, value in loaded.items()}


def save_safetensors(
    path: str | os.PathLike[str], tensors: Any, *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a dict of tensors. Nested containers get names such as `blocks.0.weight`.

    The file appears whole or not at all, and tensors that were loaded from an older one keep their values.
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
        with writing(Path(path), SAFETENSORS) as file:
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


def _read_shards(index: Path, locate: Callable[[str], Path]) -> dict[str, Value | None]:
    file = HeldFile(index, "the index")
    homes = _parse(file.read(0, len(file)).tobytes(), "the index").get("weight_map")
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


def _read_file(path: Path) -> dict[str, Value | None]:
    """Returns the file's tensors by name, with None for each whose element type Glasswork lacks."""
    file = HeldFile(path, "the file")
    with file.unchanged():
        header, start = _read_header(file)
    values, spans = {}, []
    for name, entry in header.items():
        with _naming(f"tensor {name!r}"):
            dtype, shape, span = _entry(entry, start)
            file.check_reaches(span.offset + span.size)
            is_known = dtype in _DTYPES or dtype in _FLOAT8
            values[name] = _value(file, name, dtype, shape, span) if is_known else None
            spans.append(span)
    _check_tiling(spans, start, len(file))
    return values


def _read_header(file: HeldFile) -> tuple[dict[str, Any], int]:
    """Returns the tensors' entries, and the offset at which their bytes start."""
    length = int.from_bytes(file[:_LENGTH_BYTES], "little")
    start = _LENGTH_BYTES + length
    if length > _LONGEST_HEADER or file[_LENGTH_BYTES : _LENGTH_BYTES + 1] != b"{":
        raise ModelError("expected a safetensors file, but this does not start like one")
    if start > len(file):
        raise ModelError(f"the file is cut short: it has {len(file)} bytes, but its header ends at {start}")
    header = _parse(file[_LENGTH_BYTES:start], "its header")
    header.pop(_METADATA, None)
    return header, start


def _check_tiling(spans: list[Span], start: int, end: int) -> None:
    """Checks that the tensors have no gap or overlap. A stray byte, as from a text transfer, shifts them."""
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


def _entry(entry: Any, start: int) -> tuple[str, tuple[int, ...], Span]:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [first, end]} if (
            all(type(n) is int and n >= 0 for n in (*shape, first, end)) and first <= end
        ):
            return dtype, tuple(shape), Span("", start + first, end - first)
    raise ModelError("expected a dtype, a shape and two data_offsets in the header")


def _value(file: HeldFile, name: str, dtype: str, shape: tuple[int, ...], span: Span) -> Value:
    held = DType.bf16 if dtype in _FLOAT8 else _DTYPES[dtype]
    stored = _float8(dtype) if dtype in _FLOAT8 else to_numpy(held)
    if (size := math.prod(shape) * stored.itemsize) != span.size:
        raise ModelError(f"{dtype} of shape {shape} takes {size} bytes, but the header gives it {span.size}")
    try:
        np.broadcast_to(np.zeros((), stored), shape)
    except ValueError as error:
        raise ModelError(f"no array can have the shape {shape}: {error}") from None
    # Kernels rely on a bool's being 0 or 1.
    if held is DType.bool and size and file.read(span.offset, size).max() > 1:
        raise ModelError("it holds bools that are neither 0 nor 1")

    def read() -> Array:
        with _naming(str(file.path)):
            return file.read(span.offset, size).view(stored).reshape(shape).astype(to_numpy(held), copy=False)

    value = Value(Type(held, shape), FileArray(math.prod(shape) * held.itemsize, read))
    value.origin = ArrayOrigin(FILE, f"{name} in {file.path.name}")
    return value


def _float8(dtype: str) -> np.dtype[Any]:
    import ml_dtypes  # slow to import, and few files need it

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _FLOAT8[dtype]))
    return found
