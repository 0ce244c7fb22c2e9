"""Glasswork: a tensor compiler that you can see through.

The names that `dir` lists and the classes in `glasswork.errors` are public, and all else is internal.
Importing the package loads neither NumPy nor LLVM: the first use of a name that needs them does.
"""

from importlib import import_module as _import
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING

from glasswork.errors import Error as Error
from glasswork.errors import GlassworkWarning as GlassworkWarning
from glasswork.version import __version__ as __version__

if TYPE_CHECKING:
    from glasswork import debug as debug
    from glasswork import nn as nn
    from glasswork import optim as optim
    from glasswork import random as random
    from glasswork.engine.model import Model as Model
    from glasswork.engine.options import options as options
    from glasswork.engine.recording.switch import record as record
    from glasswork.engine.state import State as State
    from glasswork.loading import load as load
    from glasswork.support.counter import compile_count as compile_count
    from glasswork.tensor.api import *  # noqa: F403
    from glasswork.tuner.results import Tuning as Tuning
    from glasswork.tuning import tune as tune
else:
    _HOMES = {
        "load": "loading",
        "compile_count": "support.counter",
        "Model": "engine.model",
        "State": "engine.state",
        "options": "engine.options",
        "record": "engine.recording.switch",
        "tune": "tuning",
        "Tuning": "tuner.results",
    }
    _MODULES = ["debug", "nn", "optim", "random"]

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name in _HOMES:
            value = getattr(_import(f"glasswork.{_HOMES[name]}"), name)
        elif name.isidentifier() and not name.startswith("_") and _find_spec(f"glasswork.{name}"):
            value = _import(f"glasswork.{name}")
        elif name.startswith("__array_") or not name.startswith("_"):
            tensors = _import("glasswork.tensor.api")
            value = getattr(tensors, name) if name in tensors.__all__ else _refuse(name)
        else:
            _refuse(name)
        globals()[name] = value
        return value

    def _refuse(name: str) -> None:
        raise AttributeError(f"module 'glasswork' has no attribute {name!r}")

    def __dir__() -> list[str]:
        tensors = _import("glasswork.tensor.api").__all__
        return ["Error", "GlassworkWarning", "__version__", *_HOMES, *_MODULES, *tensors]
