"""The guarded runner catches each kind of stray access, shown on kernels that are written to make one."""

import numpy as np
import pytest

from glasswork.devices.cpu.llvm import compile_object
from glasswork.devices.cpu.targets import find_target
from glasswork.ir.dtype import DType
from glasswork.ir.types import Type
from glasswork.program.program import KernelStep, Program, Routine
from glasswork.program.slots import Home, Slot
from tests.support.guarded import GuardError, run_guarded

TYPE = Type(DType.u8, (1,))
SLOTS = {home: Slot(home, home.value, 1) for home in (Home.INPUT, Home.OUTPUT, Home.WEIGHT, Home.ARENA)}
SIZES = {home.value: 1 for home in SLOTS} | {"scratch": 64}
COPY = "%x = load i8, ptr %input\n store i8 %x, ptr %output"


def run(body):
    arguments = (
        f"%at{k} = getelementptr ptr, ptr %args, i64 {k}\n %{home} = load ptr, ptr %at{k}"
        for k, home in enumerate(SLOTS)
    )
    lines = ["define i32 @kernel(ptr %args, ptr %scratch, i64 %task) {", *arguments, body, "ret i32 0", "}"]
    step = KernelStep(
        slots=tuple(SLOTS.values()),
        layers=("stray",),
        type=TYPE,
        kernel="code",
        tasks=2,
        scratch=SIZES["scratch"],
        symbols=(),
        checks=(),
        flops=0,
        traffic=0,
        stored=(),
        grids=(),
    )
    code = compile_object("\n".join(lines), find_target("native"))
    program = Program(Routine((step,), {"output": TYPE}, {}), {}, {"code": code}, b"")
    return run_guarded(program, {"input": np.uint8([7]), "weight": np.uint8([9])})["output"]


def test_a_kernel_that_keeps_to_its_buffers_passes():
    assert run(f"{COPY}\n store i8 1, ptr %arena\n store i64 1, ptr %scratch").tolist() == [7]


@pytest.mark.parametrize("access", ["load volatile i8, ptr %p", "store i8 1, ptr %p"])
@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("buffer", SIZES)
def test_one_byte_outside_any_buffer_is_caught(buffer, side, access):
    offset = -1 if side == "before" else SIZES[buffer]
    with pytest.raises(GuardError, match=r"SIG(SEGV|BUS) in the step of layer 'stray'"):
        run(f"{COPY}\n %p = getelementptr i8, ptr %{buffer}, i64 {offset}\n {access}")


def test_a_store_that_misses_the_inaccessible_pages_is_caught_by_the_guard_bytes():
    flipped = "%a = ptrtoint ptr %arena to i64\n %b = xor i64 %a, 16\n %p = inttoptr i64 %b to ptr"
    with pytest.raises(GuardError, match="guard bytes of arena 'arena'"):
        run(f"{COPY}\n {flipped}\n store i8 1, ptr %p")


@pytest.mark.parametrize("buffer", ["input", "weight"])
def test_a_store_to_what_may_only_be_read_is_caught(buffer):
    with pytest.raises(GuardError, match=r"SIG(SEGV|BUS)"):
        run(f"{COPY}\n store i8 1, ptr %{buffer}")


@pytest.mark.parametrize(
    "body",
    [
        "",
        COPY.replace("%input", "%arena"),
        COPY.replace("%input", "%scratch") + "\n store i8 1, ptr %scratch",
        "%x = trunc i64 %task to i8\n store i8 %x, ptr %output",
    ],
    ids=["never written", "from the arena", "from another task's scratch", "written by two tasks"],
)
def test_a_result_that_is_left_to_chance_is_caught(body):
    with pytest.raises(GuardError, match="depends on unwritten memory, or on the order"):
        run(body)
