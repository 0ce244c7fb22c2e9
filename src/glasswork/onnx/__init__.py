"""The ONNX front end. Only `backend` and the names that stand in for ONNX Runtime's are public."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glasswork.onnx.standin.api import *  # noqa: F403
    from glasswork.onnx.standin.replacing import replace_onnxruntime as replace_onnxruntime
else:
    import sys as _sys
    from importlib import import_module as _import
    from importlib.util import find_spec as _find_spec

    def __getattr__(name: str) -> object:
        """Imports each name on first use, since loading a model needs none and `backend` loads slowly."""
        if name == "backend":
            return _import(f"{__name__}.backend")
        if name == "capi":
            return _import(f"{__name__}.standin.capi")
        if name == "replace_onnxruntime":
            return _import(f"{__name__}.standin.replacing").replace_onnxruntime
        # `from onnxruntime import quantization` comes here, and not to the import system.
        stands_in = _sys.modules.get("onnxruntime") is _sys.modules[__name__]
        if stands_in and (tool := _import(f"{__name__}.standin.replacing").import_tool(name)):
            return tool
        # The import system asks for each of the front end's own modules before it loads it.
        if name.isidentifier() and not _find_spec(f"{__name__}.{name}"):
            api = _import(f"{__name__}.standin.api")
            if name == "__all__" or name in api.__all__:
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module {__name__!r} (the stand-in for ONNX Runtime) has no attribute {name!r}")

    def __dir__() -> list[str]:
        return ["backend", "replace_onnxruntime", *__getattr__("__all__")]
