"""Glasswork: a tensor compiler that you can see through.

The names in `__all__` and the classes in `glasswork.errors` are public, and all else is internal. Importing
the package loads neither NumPy nor LLVM: the first use of a name that needs them does.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from glasswork.errors import Error, GlassworkWarning
from glasswork.version import __version__

__all__ = ["Error", "GlassworkWarning", "Model", "__version__", "compile_count", "load", "options"]

if TYPE_CHECKING:
    from glasswork.loading import load
    from glasswork.runtime.counter import compile_count
    from glasswork.runtime.model import Model
    from glasswork.runtime.options import options
else:
    _HOMES = {
        "load": "loading",
        "compile_count": "runtime.counter",
        "Model": "runtime.model",
        "options": "runtime.options",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'glasswork' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"glasswork.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
