"""The NumPy interpreter that everything else is checked against. Internal.

It is written to be plainly right: one NumPy call per primitive, and sums and functions in float64,
rounded once.
"""

from glasswork.reference.interpreter import evaluate, interpret

__all__ = ["evaluate", "interpret"]
