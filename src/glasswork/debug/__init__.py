"""Finds what changed, and what broke a result. Each function does what the command of its name does.

The names in `__all__` are public, and the modules in this package are internal. Each is imported when it is
first used, so that reading files starts no compiler.
"""

from importlib import import_module as _import
from typing import TYPE_CHECKING

__all__ = ["bisect", "diff", "diff_tactics", "reduce", "replay"]

if TYPE_CHECKING:
    from glasswork.debug.bisection import bisect
    from glasswork.debug.comparing import diff
    from glasswork.debug.reduction import reduce
    from glasswork.debug.replaying import replay
    from glasswork.debug.suspects import diff_tactics
else:
    _HOMES = {
        "bisect": "bisection",
        "diff": "comparing",
        "diff_tactics": "suspects",
        "reduce": "reduction",
        "replay": "replaying",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
