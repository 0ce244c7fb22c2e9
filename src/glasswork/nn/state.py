"""Matches named tensors with those that they are meant for. Loading changes all of these or none."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import TypeAlias

from glasswork.errors import DTypeError, InputError, ShapeError
from glasswork.tensor import api as gw
from glasswork.tensor.tensor import Tensor, TensorLike, assign, read

Source: TypeAlias = "str | os.PathLike[str] | Mapping[str, TensorLike]"

_LISTED = 5  # names in a message, out of what may be hundreds


def restore(targets: Mapping[str, Tensor], source: Source) -> None:
    """Gives each target the source's elements and float type, and copies only a shared array."""
    if isinstance(source, Mapping):
        subject, found = "the weights", {name: gw.asarray(x, copy=None) for name, x in source.items()}
    else:
        found = gw.load_safetensors(source)
        subject = os.fspath(source)
    check_fit(subject, found, targets)
    # All are read first, since a source may be among the targets.
    for name, value in {name: read(x.copy()) for name, x in found.items()}.items():
        assign(targets[name], value)


def check_fit(subject: str, found: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> None:
    """Checks that both have the same names and shapes. Any float type may stand for another."""
    faults = [
        f"{fault} {_some(names)}"
        for fault, names in (
            ("missing", [repr(name) for name in wanted if name not in found]),
            ("unexpected", [repr(name) for name in found if name not in wanted]),
        )
        if names
    ]
    if faults:
        raise InputError(f"{subject}: {'; '.join(faults)}")
    pairs = [(name, found[name], want) for name, want in wanted.items()]
    if faults := [f"{name!r} is {x.shape}, not {y.shape}" for name, x, y in pairs if x.shape != y.shape]:
        raise ShapeError(f"{subject}: {_some(faults)}")
    if faults := [f"{name!r} is {x.dtype}, not {y.dtype}" for name, x, y in pairs if not _is_like(x, y)]:
        raise DTypeError(f"{subject}: {_some(faults)}")


def is_float(x: Tensor) -> bool:
    """Says whether it holds floats. This also works on a finished trace's tensors, which `jit` may return."""
    return x.held.type.dtype.is_float


def widened(x: TensorLike) -> Tensor:
    """Returns `x` in float32 at least."""
    x = gw.asarray(x)
    return x.astype(gw.result_type(x, gw.float32))


def _is_like(x: Tensor, y: Tensor) -> bool:
    return x.dtype == y.dtype or (is_float(x) and is_float(y))


def _some(items: Collection[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(list(items)[:_LISTED]) + more
