"""Reads and writes .npy and .npz files. Nothing is unpickled, and a file is written whole or not at all."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from glasswork.errors import InputError, MissingFileError
from glasswork.ir.dtype import Array
from glasswork.program.source import Port
from glasswork.support.outputs import NPZ, declare_input, writing
from glasswork.support.wording import listing

# All of these come out of `np.load` for one kind of damage or another.
_DAMAGE = (ValueError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """Returns an .npy file's array, or an .npz file's arrays by name. The contents tell which it is."""
    declare_input(path)
    try:
        with path.open("rb") as file:
            if not file.peek(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it starts like neither")
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else {n: _member(loaded, n) for n in loaded}
    except FileNotFoundError:
        raise MissingFileError(f"{path}: there is no such file.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}.") from None
    except _DAMAGE as error:
        reason = "it holds pickled objects" if "pickle" in str(error) else str(error).rstrip(".")
        raise InputError(f"{path}: expected an .npy or .npz file of numbers, but {reason}.") from None


def _member(archive: Mapping[str, object], name: str) -> Array:
    array = archive[name]
    if not isinstance(array, np.ndarray):
        raise ValueError(f"its member {name!r} is not an array")
    return array


def restore_type(array: Array, dtype: np.dtype[Any]) -> Array:
    """Restores bfloat16 or a narrow format, which these files have no name for and keep as plain bytes."""
    is_nameless = dtype.type.__module__ != "numpy"
    return array.view(dtype) if is_nameless and array.dtype == f"V{dtype.itemsize}" else array


def accept_expected(values: Mapping[str, Any], outputs: Sequence[Port], origin: str) -> dict[str, Array]:
    """Checks and returns the expected values of some outputs. `origin` is what messages call them."""
    ports = {port.name: port for port in outputs}
    known = f"The model's outputs are {listing(map(repr, ports))}."
    if not values:
        raise InputError(f"{origin}: it holds no arrays. {known}")
    arrays = {name: np.asarray(value) for name, value in values.items()}
    for name, array in arrays.items():
        if (port := ports.get(name)) is None:
            raise InputError(f"{origin}: there is no output {name!r}. {known}")
        array = arrays[name] = restore_type(array, port.numpy)
        if array.dtype.kind not in "biuf" and array.dtype != port.numpy:
            raise InputError(f"{origin}: expected real numbers for output {name!r}, but found {array.dtype}.")
    return arrays


def _stream(file: BinaryIO) -> Any:
    """Keeps `zipfile` from seeking, which a device such as /dev/null only pretends to do."""
    return SimpleNamespace(write=file.write, flush=file.flush)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes an .npz file. `np.savez` would take some names, such as `file`, for its own arguments."""
    with writing(path, NPZ) as file, zipfile.ZipFile(_stream(file), "w") as archive:
        for name, array in arrays.items():
            if array.dtype.str[1:] == "f1":  # float8_e5m2, under a name that NumPy writes and cannot read
                array = array.view("V1")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
