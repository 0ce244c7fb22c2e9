"""Defines the one set of options.

Each is a keyword of `load` and `jit`, a keyword of the `options` context, and a variable `GLASSWORK_<NAME>`,
in that order of precedence. The command line makes its flags from the same table: a new option is one field
below.
"""

import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple, get_args

from glasswork.engine.forcing import parse_forced
from glasswork.errors import OptionError
from glasswork.ir.choices import Answers, Choices, Forms, Layers
from glasswork.ir.devices import GPU_KINDS, gpu_name
from glasswork.support.wording import listing, suggestion

DEVICES = ("cpu", "reference")  # that every machine has
WEIGHT_TYPES = ("float32", "float16", "bfloat16", "int8", "int4")
PRECISIONS = ("float32", "int16", "int8")
_TRUTHS = {"1": True, "true": True, "yes": True, "on": True}
_TRUTHS |= {"0": False, "false": False, "no": False, "off": False}


class Spec(NamedTuple):
    """Says how an option is read and described."""

    parse: Callable[[Any], object]  # takes a Python value, or text; raises OptionError
    metavar: str
    help: str
    flag: Literal["value", "switch", "count", "list"] = "value"


def _device(value: object) -> str:
    name = (value if value in DEVICES else gpu_name(value)) if isinstance(value, str) else None
    if name is None:
        names = listing([*DEVICES, *(f"{kind}[:N]" for kind in GPU_KINDS)])
        raise OptionError(f"there is no device {value!r}. The devices are {names}.")
    return name


def _precision(value: object) -> str:
    name = str(getattr(value, "__name__", value))
    if name not in PRECISIONS:
        raise OptionError(f"there is no precision {value!r}. The precisions are {listing(PRECISIONS)}.")
    return name


def _weight_type(value: object) -> str:
    name = str(getattr(value, "__name__", value))  # NumPy's types and dtypes stand for their names.
    if name not in WEIGHT_TYPES:
        raise OptionError(f"weights cannot be stored as {value!r}. The types are {listing(WEIGHT_TYPES)}.")
    return name


def _target(value: object) -> str:
    from glasswork.devices.cpu.targets import find_target

    names = sorted(_names(value))
    if not names:
        raise OptionError(f"expected the name of a target, but found {value!r}.")
    for name in names:
        if name != "native":
            find_target(name)
    return ",".join(names)


def _at_least(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        with suppress(TypeError, ValueError):
            number = int(value) if isinstance(value, str) else operator.index(value)
            if number >= least:
                return number
        raise OptionError(f"expected a whole number of at least {least}, but found {value!r}.")

    return parse


def _seconds(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
    raise OptionError(f"expected a number of seconds from 0 up, but found {value!r}.")


def _truth(value: object) -> bool:
    if str(value).lower() not in _TRUTHS:
        raise OptionError(f"expected true or false (or 1 or 0), but found {value!r}.")
    return _TRUTHS[str(value).lower()]


def _path(value: Any) -> Path:
    with suppress(TypeError):
        if (text := os.fsdecode(value)) and "\0" not in text:
            return Path(os.path.expanduser(text))
    raise OptionError(f"expected a path, but found {value!r}.")


def _names(value: object) -> frozenset[str]:
    items: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in items):
        raise OptionError(f"expected a list of names, but found {value!r}.")
    return frozenset(",".join(items).replace(",", " ").split())


def _forced(value: object) -> tuple[str, ...]:
    items: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in items):
        raise OptionError(f"expected a list of LAYER:CHOICE=VALUE, but found {value!r}.")
    lines = tuple(line for item in items for line in item.split("\n") if line.strip())
    for line in lines:
        parse_forced(line)
    return lines


@dataclass(frozen=True)
class Options:
    device: Annotated[
        str, Spec(_device, "NAME", "Where to run: cpu (the default), opencl[:N], cuda[:N] or reference.")
    ] = "cpu"
    threads: Annotated[int | None, Spec(_at_least(1), "N", "CPU threads. By default, one per core.")] = None
    target: Annotated[
        str,
        Spec(_target, "NAME,...", "The CPUs to compile for: native (the default), or levels like x86-64-v3."),
    ] = "native"
    tactics: Annotated[Path | None, Spec(_path, "FILE", "A tactics file to follow.")] = None
    force: Annotated[
        tuple[str, ...],
        Spec(_forced, "LAYER:CHOICE=VALUE", "A choice to make so, as `explain` shows it.", flag="list"),
    ] = ()
    strict: Annotated[
        bool, Spec(_truth, "", "Make a stale choice, or compiling after load, an error.", flag="switch")
    ] = False
    disable: Annotated[
        frozenset[str], Spec(_names, "NAME,...", "Rules, fusions and algorithms to leave off.", flag="list")
    ] = frozenset()
    weights: Annotated[
        str,
        Spec(
            _weight_type,
            "TYPE",
            "Store float32 weights as float32 (the default), float16, bfloat16, int8 or int4.",
        ),
    ] = "float32"
    precision: Annotated[
        str,
        Spec(_precision, "TYPE", "Multiply float32 layers in float32 (the default), int16 or int8."),
    ] = "float32"
    tune: Annotated[float, Spec(_seconds, "SECONDS", "Time to tune each plan that is compiled.")] = 0.0
    tuned: Annotated[bool, Spec(_truth, "", "Use the tuning database (the default).", flag="switch")] = True
    cache: Annotated[Path | None, Spec(_path, "FOLDER", "The folder for compiled code and tuning.")] = None
    cache_limit: Annotated[
        int, Spec(_at_least(1), "MIB", "The most compiled code to keep in that folder. By default, 2048.")
    ] = 2048
    trace: Annotated[
        Path | None, Spec(_path, "FILE", "Record a trace in this file, or in a new one in this folder.")
    ] = None
    verbose: Annotated[
        int, Spec(_at_least(0), "", "Log a line per step; -vv adds its IR, -vvv its source.", flag="count")
    ] = 0

    @property
    def defaults(self) -> dict[str, str]:
        """Returns the choices that options make for every layer, by name."""
        return {"weights": self.weights, "precision": self.precision}

    @property
    def forced_by(self) -> str:
        """Names, for a message, where the forced choices come from."""
        return " and ".join([str(self.tactics)] * bool(self.tactics) + ["option 'force'"] * bool(self.force))

    def gate(
        self,
        forced: Layers | None = None,
        seed: int | None = None,
        tuned: Answers | None = None,
        held: Forms = frozenset(),
    ) -> Choices:
        """Returns the gate for one compilation under these options."""
        return Choices(forced, self.disable, seed, tuned, self.defaults, held)

    def cache_folder(self) -> Path | None:
        """Returns the cache's folder, or None if none was named and the user has no home to hold one."""
        if self.cache is not None:
            return self.cache
        from platformdirs import user_cache_path

        with suppress(OSError, RuntimeError):
            folder, home = user_cache_path("glasswork"), Path(os.path.expanduser("~"))
            if folder.is_absolute() and (home.is_dir() or not folder.is_relative_to(home)):
                return folder
        return None


SPECS: dict[str, Spec] = {option.name: get_args(option.type)[1] for option in fields(Options)}

_context: ContextVar[Mapping[str, Any]] = ContextVar("glasswork.options", default=MappingProxyType({}))


@contextmanager
def options(**values: Any) -> Iterator[None]:
    """Sets options for what this thread or task loads or computes inside the block. Blocks nest."""
    token = _context.set({**_context.get(), **_parse_keywords(values)})
    try:
        yield
    finally:
        _context.reset(token)


def in_context() -> Mapping[str, Any]:
    """Returns what the enclosing `options` blocks set, as one object until a block is entered or left."""
    return _context.get()


def resolve(keywords: Mapping[str, object]) -> Options:
    """Returns the options in force. A keyword that is None, like an empty variable, is not set."""
    values = {**_context.get(), **_parse_keywords(keywords)}
    for name in SPECS:
        variable = f"GLASSWORK_{name.upper()}"
        if name not in values and (text := os.environ.get(variable, "").strip()):
            values[name] = _parse(name, text, variable)
    return Options(**values)


def _parse_keywords(keywords: Mapping[str, object]) -> dict[str, Any]:
    for name in keywords:
        if name not in SPECS:
            known = f"The options are {listing(SPECS)}.{suggestion(name, SPECS)}"
            raise OptionError(f"there is no option {name!r}. {known}")
    return {
        name: _parse(name, value, f"option {name!r}") for name, value in keywords.items() if value is not None
    }


def _parse(name: str, value: object, origin: str) -> Any:
    try:
        return SPECS[name].parse(value)
    except OptionError as error:
        raise OptionError(f"{origin}: {error}") from None
