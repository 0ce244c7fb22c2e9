"""Puts `glasswork.onnx` in the place of the module `onnxruntime`, for the rest of the process.

| name | what importing it gives |
| --- | --- |
| `onnxruntime`, `.capi` and the modules in it, `.backend` | Glasswork's |
| `.quantization`, `.transformers`, `.tools`, `.datasets` | ONNX Runtime's own, if it is installed |

The latter are tools in plain Python that edit files. Any session that they make is Glasswork's.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from glasswork.onnx.standin import api, capi
from glasswork.support.console import warn

_NAME = "onnxruntime"
_TOOLS = ("quantization", "transformers", "tools", "datasets")


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give `glasswork.onnx`, whether or not ONNX Runtime is installed.

    Call it before importing the packages that use ONNX Runtime. A second call does nothing.
    """
    ours, current = sys.modules["glasswork.onnx"], sys.modules.get(_NAME)
    if current is ours:
        return
    if current is not None:
        warn(
            "onnxruntime was imported before replace_onnxruntime(), and the modules that did so still use it."
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    sys.modules[_NAME] = ours
    sys.modules.update({f"{_NAME}.capi": capi} | {f"{_NAME}.capi.{name}": capi for name in capi.MODULES})
    sys.meta_path.insert(0, _Finder())


def import_tool(name: str) -> ModuleType | None:
    """Returns the package of tools that has this name, or None if there is none."""
    return import_module(f"{_NAME}.{name}") if name in _TOOLS and find_spec(f"{_NAME}.{name}") else None


class _Finder:
    """Finds the submodules, and answers `importlib.metadata`, by which packages ask what is installed."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != _NAME:
            return None
        if rest == "backend":
            return ModuleSpec(name, _Alias("glasswork.onnx.backend"))
        if folders := _installed_folders():
            return PathFinder.find_spec(name, folders) if rest in _TOOLS else None
        if rest == "transformers":
            return ModuleSpec(name, None, is_package=True)
        if rest == "transformers.io_binding_helper":
            return ModuleSpec(name, _Alias("glasswork.onnx.standin.io_binding_helper"))
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Yields the stand-in when it is asked for, and in a list of all if that would lack the name."""
        from importlib.metadata import Distribution  # It is slow to import, and the caller has done so.

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                metadata = f"Name: {_NAME}\nVersion: {api.__version__}\nSummary: {api.get_build_info()}\n"
                return {"METADATA": metadata, "top_level.txt": _NAME}.get(filename)

            def locate_file(self, path: Any) -> Any:
                return Path(path)

        wanted = getattr(context, "name", None)
        if wanted.lower() == _NAME if wanted else not _installed_folders():
            yield StandIn()


class _Alias(Loader):
    """Loads a module of Glasswork's under another name."""

    def __init__(self, original: str) -> None:
        self._original = original

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._original)


def _installed_folders() -> list[str]:
    """Returns the folders of the real package. A stray folder of that name has no origin, and is not it."""
    spec = PathFinder.find_spec(_NAME)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []
