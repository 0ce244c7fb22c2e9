"""The true values of the maths functions, arguments to try them on, and errors in units in the last place."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import mpmath
import numpy as np

from glasswork.ir.dtype import Array, DType
from glasswork.ir.op import Op

PRECISION = 100  # bits, for mpmath


def erf(x: Array) -> Array:
    """NumPy has none, and Python's is slow. At both ends, where most floats are, a formula is as exact."""
    result = np.clip(x * (2 / math.sqrt(math.pi)), -1, 1)
    middle = (abs(x) > 1e-9) & (abs(x) < 6)
    result[middle] = list(map(math.erf, x[middle].tolist()))
    return result


class Function(NamedTuple):
    in_float64: Callable[..., Array]
    in_mpmath: Callable[..., Any]


FUNCTIONS = {
    Op.EXP: Function(np.exp, mpmath.exp),
    Op.EXPM1: Function(np.expm1, lambda x: mpmath.expm1(max(x, -1000))),
    Op.LOG: Function(np.log, mpmath.log),
    Op.LOG1P: Function(np.log1p, mpmath.log1p),
    Op.SIN: Function(np.sin, mpmath.sin),
    Op.COS: Function(np.cos, mpmath.cos),
    Op.ATAN: Function(np.arctan, mpmath.atan),
    Op.TANH: Function(np.tanh, mpmath.tanh),
    Op.ERF: Function(erf, mpmath.erf),
    Op.POW: Function(np.power, mpmath.power),
}


class Truth:
    """A function's values, as `value + rest * ulp`. Float64 alone is exact enough to judge float32."""

    def __init__(self, op: Op, arguments: Sequence[Array]) -> None:
        function, limits = FUNCTIONS[op], np.finfo(arguments[0].dtype)
        with np.errstate(all="ignore"):
            self.value = function.in_float64(*(x.astype(np.float64) for x in arguments))
            self.rounded = self.value.astype(limits.dtype)
        self.ulp = np.ldexp(float(limits.eps), np.frexp(self.value)[1] - 1)
        self.ulp[abs(self.value) < limits.smallest_normal] = limits.smallest_subnormal
        self.rest = np.zeros_like(self.value)
        if limits.dtype == np.float64:
            is_ordinary = np.isfinite([self.value, *arguments]).all(axis=0) & (self.value != 0)
            with mpmath.workprec(PRECISION):
                for i in np.flatnonzero(is_ordinary):
                    exact = function.in_mpmath(*(float(x[i]) for x in arguments))
                    # Anew, since `value` may have been rounded across a power of two.
                    self.ulp[i] = max(math.ldexp(limits.eps, mpmath.frexp(exact)[1] - 1), math.ulp(0))
                    self.rest[i] = (exact - mpmath.mpf(self.value[i])) / mpmath.mpf(self.ulp[i])

    def errors(self, got: Array) -> Array:
        """In ulps. A NaN, an infinity or a sign is either right, or infinitely wrong."""
        with np.errstate(all="ignore"):
            distance = abs((got - self.value) / self.ulp - self.rest)
        signs_agree = np.signbit(got) == np.signbit(self.rounded)
        same = ((got == self.rounded) & signs_agree) | (np.isnan(got) & np.isnan(self.rounded))
        measurable = np.isfinite(got) & np.isfinite(self.rounded) & signs_agree
        return np.where(measurable, distance, np.where(same, 0, np.inf))


def sample(op: Op, dtype: DType, count: int) -> list[Array]:
    """Seeded arguments, a quarter each: any bits, ordinary sizes, exp's whole range, and close to 0 or 1."""
    rng, limits, part = np.random.default_rng(0), np.finfo(dtype.numpy), count // 4
    any_bits = np.frombuffer(rng.bytes((count - 3 * part) * dtype.itemsize), dtype.numpy)
    reach = -1.01 * math.log(limits.smallest_subnormal)
    tiny = rng.choice([-1, 1], part) * 2 ** rng.uniform(-limits.nmant - 2, 0, part)
    others = [rng.uniform(-4, 4, part), rng.uniform(-reach, reach, part), rng.integers(0, 2, part) + tiny]
    x = np.concatenate([any_bits, *others], dtype=dtype.numpy)
    if op is not Op.POW:
        return [x]
    with np.errstate(all="ignore"):  # Exponents that spread the results over the type's range.
        y = rng.uniform(-reach, reach, count) / np.log(abs(x))
        return [x, np.where(x < 0, np.rint(y), y).astype(dtype.numpy)]


def every_float32(batch: int) -> Iterator[list[Array]]:
    first = np.arange(batch, dtype=np.uint32)
    return ([(first + start).view(np.float32)] for start in range(0, 1 << 32, batch))
