"""The ATen operators that Glasswork compiles, one function each. Importing a module registers its own."""

from glasswork.torch.operators import elementwise, indexing, neural, reductions, shapes, windows
from glasswork.torch.operators.registry import OPERATORS

__all__ = ["OPERATORS", "elementwise", "indexing", "neural", "reductions", "shapes", "windows"]
