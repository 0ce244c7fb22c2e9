"""Turns `--input` and `--shape` into the shapes to compile for, and the arrays to run on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from glasswork.engine.arrays import read_arrays, restore_type
from glasswork.engine.feeds import accept, accept_all
from glasswork.engine.seeded import Tables, seeded_inputs
from glasswork.engine.shapes import Inputs, parse_shape
from glasswork.errors import Error, InputError, ShapeError
from glasswork.ir.dtype import Array
from glasswork.program.domain import Box, Range, Sizes, largest, point
from glasswork.program.source import refuse_containers
from glasswork.support.console import log
from glasswork.support.wording import listing, printable, shape_text

# For an axis that nothing gives a size: a batch of one, the usual image, and a length that most models take.
_DEFAULT_IMAGE = (1, 3, 224, 224)
_DEFAULT_LENGTH = 64


@dataclass(frozen=True)
class Workload:
    inputs: Inputs
    box: Box  # to compile for
    sizes: Sizes  # to run at: those of the given arrays, or else the largest
    given: Mapping[str, Array]
    defaulted: Sequence[str]  # the inputs with a dimension that was left to its default

    def feeds(self, tables: Tables) -> dict[str, Array]:
        return seeded_inputs(self.inputs, self.sizes, tables, self.given)

    def say_defaults(self) -> None:
        """Tells the user of any shape that was left to its default."""
        if self.defaulted:
            shapes = self.inputs.shapes(self.box)
            used = listing(f"{name}={shape_text(shapes[name])}" for name in self.defaulted)
            log(printable(f"Using {used} by default. Choose another shape with --shape.\n"))


def read_workload(
    inputs: Inputs,
    input_flags: Sequence[str],
    shape_flags: Sequence[str],
    sample: Mapping[str, Array] | None = None,
) -> Workload:
    """Returns the flags' workload. A `sample` takes the place of the arrays of `--input`."""
    refuse_containers(
        inputs.model, inputs.ports.values(), (), "which a command cannot give. Use `glasswork.load`"
    )
    given = sample or read_inputs(inputs, input_flags)
    shapes = _read_shapes(inputs, shape_flags)
    fixed = inputs.sizes({name: array.shape for name, array in given.items()})
    box = {**point(fixed), **inputs.bind(shapes)}
    for name, array in given.items():
        extents = zip(inputs.shape(name, box), array.shape, strict=False)
        within = all(isinstance(x, int) or x.low <= n <= x.high for x, n in extents)
        if not within or len(shapes.get(name, array.shape)) != array.ndim:
            raise ShapeError(
                f"{inputs.model}: input {name!r} has shape {shape_text(array.shape)}, "
                f"which does not fit --shape {' --shape '.join(shape_flags)}."
            )
    defaulted = []
    for name, port in inputs.ports.items():
        if name in inputs.unsettled(box) and name not in given and name not in shapes:
            if port.shape is None:
                raise ShapeError(
                    f"{inputs.model}: input {name!r} declares no shape. Give it one with --shape."
                )
            defaulted.append(name)
            box = {**_defaults(inputs, name), **box}
    return Workload(inputs, box, {**largest(box), **fixed}, given, defaulted)


def _defaults(inputs: Inputs, name: str) -> Box:
    axes = inputs.axes(name)
    # A decoder's past has four axes too, but its last is fixed.
    is_open = [isinstance(dim, str) for dim in axes]
    is_image = is_open[2:] == [True, True] and (axes[1] in (1, 3) or is_open[1])
    sizes = _DEFAULT_IMAGE if is_image else (1, *[_DEFAULT_LENGTH] * len(axes))
    return point({dim: size for dim, size in zip(axes, sizes, strict=False) if isinstance(dim, str)})


def _read_shapes(inputs: Inputs, flags: Sequence[str]) -> dict[str, tuple[Range, ...]]:
    shapes = {}
    for flag in flags:
        name, equals, spec = flag.rpartition("=")
        if not equals:
            name = _only_input(inputs, f"--shape {flag}", f"--shape NAME={flag}")
        if name in shapes:
            raise InputError(f"--shape is given twice for input {name!r}.")
        shapes[name] = parse_shape(name, spec)
    return shapes


def read_inputs(inputs: Inputs, flags: Sequence[str]) -> dict[str, Array]:
    given = {}
    for flag in flags:
        for name, array in _named_arrays(inputs, flag):
            inputs.check_names([name])
            if name in given:
                raise InputError(f"--input is given twice for input {name!r}.")
            given[name] = accept(inputs, name, restore_type(array, inputs.ports[name].numpy))
    return given


def read_samples(inputs: Inputs, folder: Path) -> dict[str, dict[str, Array]]:
    """Returns the inputs in each .npz file of a folder, by its path. Hidden files are passed over."""
    wanted = "--samples takes a folder with an .npz file of inputs for each sample"
    try:
        paths = sorted(x for x in folder.iterdir() if x.suffix.lower() == ".npz" and x.name[0] != ".")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. {wanted}.") from None
    if not paths:
        raise InputError(f"{folder}: there is no .npz file in it. {wanted}.")
    return {str(path): _read_sample(inputs, path) for path in paths}


def _read_sample(inputs: Inputs, path: Path) -> dict[str, Array]:
    found = read_arrays(path)
    if not isinstance(found, dict):
        raise InputError(
            f"{path}: expected arrays by input name, but found one array. Write it with np.savez."
        )
    try:
        inputs.check_names(found)
        feeds = accept_all(inputs, {x: restore_type(found[x], inputs.ports[x].numpy) for x in found})
        inputs.sizes({name: array.shape for name, array in feeds.items()})
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
    return feeds


def _named_arrays(inputs: Inputs, flag: str) -> Iterator[tuple[str, Array]]:
    # Names and paths may both hold "=", so what exists decides.
    name = next((name for name in inputs.ports if flag.startswith(f"{name}=")), None)
    if name is None and "=" in flag and not os.path.exists(flag):
        inputs.check_names([flag.partition("=")[0]])
    path = Path(os.path.expanduser(flag if name is None else flag[len(name) + 1 :]))
    found = read_arrays(path)
    if not isinstance(found, dict):
        yield name or _only_input(inputs, f"--input {flag}", f"--input NAME={flag}"), found
    elif name is None:
        yield from found.items()
    else:
        raise InputError(f"{path}: expected one array, but found an .npz file. Write --input {path}.")


def _only_input(inputs: Inputs, found: str, expected: str) -> str:
    if len(inputs.ports) != 1:
        names = listing(map(repr, inputs.ports))
        raise InputError(f"{inputs.model}: {found} names no input. Write {expected}; the inputs are {names}.")
    return next(iter(inputs.ports))
