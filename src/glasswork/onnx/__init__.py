"""The ONNX front end. `InferenceSession` and `backend` are public, and all else is internal."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glasswork.onnx.session import InferenceSession as InferenceSession
else:

    def __getattr__(name: str) -> object:
        """Imports each name on first use, because `backend` needs the onnx package, which loads slowly."""
        from importlib import import_module

        if name == "InferenceSession":
            return import_module(f"{__name__}.session").InferenceSession
        if name == "backend":
            return import_module(f"{__name__}.backend")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
