import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from glasswork.devices.cpu.llvm import assembly, compile_object, link, load
from glasswork.devices.cpu.targets import find_target
from tests.support.forks import in_forked_child

MULTIPLY_ADD = """
define <16 x float> @f(<16 x float> %a, <16 x float> %b, <16 x float> %c) {
  %result = call <16 x float> @llvm.fmuladd(<16 x float> %a, <16 x float> %b, <16 x float> %c)
  ret <16 x float> %result
}
"""


def adder(number):
    """Reads its number from the object's data, which takes a relocation."""
    source = f"""
    @number = internal global i64 {number}
    define i64 @f(i64 %x) {{
      %number = load volatile i64, ptr @number
      %sum = add i64 %x, %number
      ret i64 %sum
    }}"""
    return compile_object(source, find_target("native"))


def function(object_code):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(load(object_code, "f"))


def test_objects_with_the_same_symbol_stay_apart_and_stay_loaded():
    functions = [function(adder(number)) for number in range(20)]
    gc.collect()
    assert [f(100) for f in functions] == list(range(100, 120))


def test_the_same_source_is_linked_once():
    assert load(adder(5), "f") == load(adder(5), "f")


def test_code_may_call_the_c_library():
    source = """
    declare i64 @labs(i64)
    define i64 @f(i64 %x) {
      %size = call i64 @labs(i64 %x) nobuiltin
      ret i64 %size
    }"""
    assert function(compile_object(source, find_target("native")))(-7) == 7


@pytest.mark.parametrize(
    ("name", "elf_machine", "present", "absent"),
    [
        ("x86-64", 62, ["mulps", "xmm"], ["vmulps", "fmadd"]),
        ("x86-64-v3", 62, ["vfmadd", "ymm"], ["zmm"]),
        ("x86-64-v4", 62, ["vfmadd", "zmm"], ["ymm"]),
        ("armv8-a", 183, ["fmla", ".4s"], ["fmul"]),
    ],
)
def test_each_level_gets_its_own_instructions(name, elf_machine, present, absent):
    text = assembly(MULTIPLY_ADD, find_target(name))
    assert [word for word in present + absent if word in text] == present
    assert int.from_bytes(compile_object(MULTIPLY_ADD, find_target(name))[18:20], "little") == elf_machine


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("not LLVM", "expected top-level entity"),
        ("define i64 @f() {\n%a = add i64 %b, 1\n%b = add i64 1, 1\nret i64 %a\n}", "does not dominate"),
    ],
)
def test_bad_source_raises_and_does_not_abort(source, message):
    with pytest.raises(RuntimeError, match=message):
        compile_object(source, find_target("native"))


def test_a_failed_load_does_not_spoil_the_next():
    code = adder(1234)
    for object_code, symbol in ((b"not an object", "f"), (code, "absent")):
        with pytest.raises(RuntimeError):
            load(object_code, symbol)
    assert function(code)(1) == 1235


def test_many_threads_compile_at_once():
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(lambda number: function(adder(number))(0), range(200, 264)))
    assert results == list(range(200, 264))


def test_the_child_of_a_fork_compiles_though_the_parent_was_compiling():
    inherited, stop = function(adder(1)), threading.Event()

    def keep_compiling():
        while not stop.wait(0.001):
            adder(2)

    def check():
        assert (inherited(0), function(adder(3000))(0)) == (1, 3000)

    with ThreadPoolExecutor(1) as executor:
        executor.submit(keep_compiling)
        try:
            for _ in range(5):
                in_forked_child(check)
        finally:
            stop.set()


def mapped_code():
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def test_code_is_unmapped_with_the_last_reference_to_it_and_can_be_linked_again():
    code = adder(777)
    first, second = link(code, "f"), link(code, "f")
    address = first.address
    del first
    assert any(address in span for span in mapped_code())
    del second
    assert not any(address in span for span in mapped_code())
    assert function(code)(1) == 778
