"""One function per ONNX operator. Importing this package registers those of all its modules.

The first sentence of a module's docstring heads its row in the table of docs/onnx.md.
"""

import importlib
import pkgutil

from glasswork.onnx.operators.registry import OPERATORS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

# Operators that are built from the standard's own definition of them in simpler ones. That comes
# from the installed onnx package, so none belongs here whose meaning differs between its allowed versions.
BY_FUNCTION_BODY = frozenset(
    {
        "CausalConvWithState",
        "CenterCropPad",
        "GeGLU",
        "GroupedMatMul",
        "LinearAttention",
        "MeanVarianceNormalization",
        "NegativeLogLikelihoodLoss",
        "Pack",
        "RotaryEmbedding",
        "Shrink",
        "SoftmaxCrossEntropyLoss",
        "SwiGLU",
        "Unpack",
        "ai.onnx.preview.FlexAttention",
    }
)

__all__ = ["BY_FUNCTION_BODY", "OPERATORS"]
