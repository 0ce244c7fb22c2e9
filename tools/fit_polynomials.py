"""Derives the constants of `glasswork.codegen.maths`, and writes its `coefficients.py`.

    python tools/fit_polynomials.py

Each polynomial has the least greatest error that its degree allows, where the error is weighted by its
effect on the finished function. Coefficients are rounded one at a time, and the later ones are fitted again
to make up for it. The script prints each error in units of the type's epsilon.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parent.parent / "src/glasswork/codegen/maths/coefficients.py"
TYPES = {"f32": np.float32, "f64": np.float64}
POINTS = 400  # even, so that none is 0, where most of the functions below divide 0 by 0
ROUNDS = 200  # of reweighting, which brings the error within about 1% of the least
TURN_BITS = 1280  # enough to reduce the largest float64

mp.mp.dps = 60
LN2 = mp.log(2) * 1.001  # with room for a quotient that was rounded the wrong way
LOG_LIMIT = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001  # the greatest s^2, for s = (m - 1) / (m + 1)


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    degrees: dict[str, int]
    interval: tuple[float, float]
    function: Callable  # what the polynomial stands for
    weight: Callable  # the relative error of the result, per unit of error in the polynomial


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def of_erf_tail(function):
    return lambda t: function(2 * (1 + t) / (1 - t))


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r), for |r| <= ln 2",
        {"f32": 6, "f64": 12},
        (-LN2, LN2),
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
    ),
    Fit(
        "EXPM1",
        "expm1(r) = r + r^2 P(r), for |r| <= ln 2 / 2",
        {"f32": 5, "f64": 10},
        (-LN2 / 2, LN2 / 2),
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
    ),
    Fit(
        "TANH",
        "expm1(2r) / 2 = r + r^2 P(r), for |r| <= ln 2 / 4",
        {"f32": 4, "f64": 10},
        (-LN2 / 4, LN2 / 4),
        lambda r: (mp.expm1(2 * r) / 2 - r) / r**2,
        lambda r: 2 * r**2 / mp.expm1(2 * r),
    ),
    Fit(
        "ERF_EXPONENT",
        "erf(x) = 1 - 2^(x P(x)), for 0 <= x <= 4",
        {"f32": 7},
        (0, 4),
        lambda x: mp.log(mp.erfc(x), 2) / x,
        lambda x: x * mp.log(2) * mp.erfc(x) / mp.erf(x),
    ),
    Fit(
        "EXP2",
        "1 - 2^r = r P(r), for |r| <= 1 / 2",
        {"f32": 5},
        (-0.5, 0.5),
        lambda r: (1 - 2**r) / r,
        lambda r: r / (1 - 2**r),
    ),
    Fit(
        "ERF_CENTRE",
        "erf(x) = x + x P(x^2), for |x| <= 1",
        {"f64": 11},
        (0, 1),
        of_root(lambda x: mp.erf(x) / x - 1),
        of_root(lambda x: x / mp.erf(x)),
    ),
    Fit(
        "ERF_TAIL",
        "erf(x) = 1 - exp(-x^2) P((x - 2) / (x + 2)), for 1 <= x <= 6",
        {"f64": 12},
        (-1 / 3, 1 / 2),
        of_erf_tail(lambda x: mp.erfc(x) * mp.exp(x**2)),
        of_erf_tail(lambda x: mp.exp(-(x**2)) / mp.erf(x)),
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2s + s^3 P(s^2), for |s| <= 3 - 2 sqrt 2",
        {"f32": 2, "f64": 6},
        (0, LOG_LIMIT),
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2,
    ),
    Fit(
        "LONG_LOG",
        "log((1 + s) / (1 - s)) = 2s + 2s^3 / 3 + s^5 P(s^2), for |s| <= 3 - 2 sqrt 2",
        {"f64": 7},
        (0, LOG_LIMIT),
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z**2 / 2,
    ),
    Fit(
        "SIN",
        "sin(r) = r + r^3 P(r^2), for |r| <= 1",
        {"f32": 3, "f64": 6},
        (0, 1),
        of_root(lambda r: (mp.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.sin(r)),
    ),
    Fit(
        "COS",
        "cos(r) = 1 + r^2 P(r^2), for |r| <= 1",
        {"f32": 3, "f64": 7},
        (0, 1),
        of_root(lambda r: (mp.cos(r) - 1) / r**2),
        of_root(lambda r: r**2 / mp.cos(r)),
    ),
    Fit(
        "ATAN",
        "atan(r) = r + r^3 P(r^2), for |r| <= 1",
        {"f32": 7, "f64": 18},
        (0, 1),
        of_root(lambda r: (mp.atan(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.atan(r)),
    ),
]


def minimax(basis, wanted):
    """The mix of the columns whose greatest error is least, by Lawson's reweighted least squares."""
    orthogonal, triangle = np.linalg.qr(basis)
    emphasis = np.ones(len(wanted))
    for _ in range(ROUNDS):
        root = np.sqrt(emphasis)
        mix = np.linalg.lstsq(orthogonal * root[:, None], wanted * root)[0]
        emphasis *= np.abs(orthogonal @ mix - wanted)
        emphasis = emphasis / emphasis.max() + 1e-12
    return np.linalg.solve(triangle, mix)


def solve(fit, degree, float_type):
    """The coefficients, lowest power first, and the greatest weighted error."""
    low, high = fit.interval
    points = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / POINTS / 2) ** 2 for i in range(POINTS)]
    basis = np.array([[fit.weight(x) * x**power for power in range(degree + 1)] for x in points])
    wanted = np.array([fit.weight(x) * fit.function(x) for x in points])
    coefficients = np.array([mp.mpf(0)] * (degree + 1))
    for power in range(degree + 1):
        # Only corrections are found in float64. What they correct is kept in mpmath's precision.
        for _ in range(2):
            error = wanted - basis @ coefficients
            coefficients[power:] += minimax(basis[:, power:].astype(float), error.astype(float))
        coefficients[power] = mp.mpf(float(float_type(float(coefficients[power]))))
    return [float_type(float(c)) for c in coefficients], float(max(abs(wanted - basis @ coefficients)))


def table(fit):
    lines = [f"# {fit.meaning}", f"{fit.name} = {{"]
    for name, degree in fit.degrees.items():
        coefficients, error = solve(fit, degree, TYPES[name])
        print(f"{fit.name:10} {name} degree {degree:2}: {error / np.finfo(TYPES[name]).eps:.2g}")
        lines += [f"    DType.{name}: (", *(f"        {c!s}," for c in coefficients), "    ),"]
    return "\n".join([*lines, "}"])


def fixed_point(name, meaning, value, bits):
    with mp.workprec(bits + 64):
        digits = f"{int(mp.floor(mp.ldexp(value(), bits))):0{bits // 4}x}"
    rows = [f'    "{digits[start : start + 64]}"' for start in range(0, len(digits), 64)]
    return "\n".join([f"# {meaning}", f"{name} = (", *rows, ")"])


def fraction(name, value):
    return f'{name} = Fraction("{mp.nstr(value, 40)}")'


def main():
    sections = [
        '"""Written by tools/fit_polynomials.py: change that, not this. The lowest power comes first."""',
        "from fractions import Fraction",
        "from glasswork.ir.dtype import DType",
        fraction("LN2", mp.log(2)) + "\n" + fraction("PI", +mp.pi),
        fixed_point(
            "TURNS_PER_RADIAN", "1 / 2pi: the hex digits after the point", lambda: 0.5 / mp.pi, TURN_BITS
        ),
        *map(table, FITS),
    ]
    OUTPUT.write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
