"""One function per ONNX operator. Importing this package registers them all."""

from glasswork.onnx.operators import elementwise, indexing, neural, reductions, resize, shapes, windows
from glasswork.onnx.operators.registry import OPERATORS

# Operators that are built from the standard's own definition of them in simpler ones.
BY_FUNCTION_BODY = frozenset(
    {
        "Attention",
        "CenterCropPad",
        "GeGLU",
        "MeanVarianceNormalization",
        "RotaryEmbedding",
        "Shrink",
        "SwiGLU",
    }
)

__all__ = [
    "BY_FUNCTION_BODY",
    "OPERATORS",
    "elementwise",
    "indexing",
    "neural",
    "reductions",
    "resize",
    "shapes",
    "windows",
]
