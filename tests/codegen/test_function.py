"""Index arithmetic as compiled, against Python's own."""

import ctypes

import pytest

from glasswork.codegen.function import LlvmFunction
from glasswork.devices.cpu.llvm import compile_object, load
from glasswork.devices.cpu.targets import find_target
from glasswork.ir.index import Var

FORMULAS = {
    "a sum": lambda a, b: 3 * a - 5 * b + 7,
    "a product": lambda a, b: a * a * b - a,
    "a quotient that rounds down": lambda a, b: a // 7,
    "a remainder that is never negative": lambda a, b: a % 8,
    "a quotient by a variable": lambda a, b: (a + 3) // b,
    "a remainder by a variable": lambda a, b: (2 * a - 1) % b,
    "nested divisions": lambda a, b: (a // 3 + b) % 5 + b // 2,
    "numbers past 32 bits": lambda a, b: (a * 2**33 + b) // 3,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_index_has_the_value_that_python_gives_it(name):
    function, a, b = LlvmFunction(), Var("a", -40, 40), Var("b", 1, 9)
    function.bind(a, "%a")
    function.bind(b, "%b")
    function.line(f"ret i64 {function.index(FORMULAS[name](a.expr, b.expr))}")
    lines = [
        "define i64 @f(i64 %a, i64 %b) {",
        *(text for text, _ in function.scopes[0].lines),
        "}",
        *function.declarations,
    ]
    address = load(compile_object("\n".join(lines), find_target("native")), "f")
    compiled = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(address)
    points = [(x, y) for x in range(-40, 41) for y in range(1, 10)]
    assert [compiled(*point) for point in points] == [FORMULAS[name](*point) for point in points]
