"""Prints Loops as LLVM IR, one statement at a time, for any CPU.

The result defines `i32 @kernel(ptr %args, ptr %scratch, i64 %task)`. `%args` holds the parameters' addresses
and then the symbols' values. The kernel returns 0, or a failure's code after storing its detail at
`%scratch`. No alignment is assumed, since a weight may lie anywhere in a mapped file.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from glasswork.codegen.arithmetic import Arithmetic, lanes_of, scalar_type, type_of, vector_of
from glasswork.codegen.function import LlvmFunction
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import bounds, grain, substitute, variables
from glasswork.ir.node import Node
from glasswork.ir.target import Target
from glasswork.kernel.kernel import Role
from glasswork.kernel.loops import (
    Access,
    Compute,
    Fail,
    Interleave,
    Lanes,
    Let,
    Load,
    Loop,
    Loops,
    Prefetch,
    Spread,
    Statement,
    Store,
)

ENTRY = "kernel"
_NARROWEST_STREAM = 16  # bytes that a vector unit can store past the caches


class _Printed(NamedTuple):
    source: str
    statements: list[Statement | None]


def print_llvm(loops: Loops, target: Target) -> str:
    return _Printer(loops, target).run().source


def statement_of_each_line(loops: Loops, target: Target) -> list[Statement | None]:
    """Returns the statement behind each line of `print_llvm`. Shared arithmetic goes to its first user."""
    return _Printer(loops, target).run().statements


class _Printer:
    def __init__(self, loops: Loops, target: Target) -> None:
        self.loops, self.target = loops, target
        self.function = LlvmFunction()
        self.arithmetic = Arithmetic(self.function, target)
        self.buffers: dict[str, tuple[str, str]] = {}  # the address, and the element's type in memory
        self.has_streamed = False

    def run(self) -> _Printed:
        self._prologue()
        self._statements(self.loops.body)
        if self.has_streamed:  # Other threads could otherwise see the task end before its stores.
            self.function.line("fence seq_cst")
        # Without these LLVM splits wide vectors in two for CPUs that are tuned to prefer narrow ones.
        bits = 8 * self.target.vector_bytes
        attributes = f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        if self.target.name == self.target.cpu == "x86-64-v3":
            # LLVM would schedule for Haswell, but most servers that stop at this level are Zen 2 or 3.
            attributes += ' "tune-cpu"="znver2"'
        header = f"define i32 @{ENTRY}(ptr %args, ptr %scratch, i64 %task) {attributes} {{"
        body, statements = zip(*self.function.scopes[0].lines, strict=True)
        head, tail = [header, "entry:"], ["  ret i32 0", "}", "", *self.function.declarations]
        source = "\n".join([*head, *body, *tail, ""])
        return _Printed(source, [*[None] * len(head), *statements, *[None] * len(tail)])

    def _prologue(self) -> None:
        function, loops = self.function, self.loops
        function.bind(loops.task, "%task")
        for number, buffer in enumerate(loops.parameters):
            function.line(f"%{buffer.name} = load ptr, ptr {function.address('%args', 'i64', number)}")
            self.buffers[buffer.name] = f"%{buffer.name}", _stored_type(buffer.dtype)
        for number, symbol in enumerate(loops.symbols, len(loops.parameters)):
            function.bind(
                symbol, function.assign(f"load i64, ptr {function.address('%args', 'i64', number)}")
            )
        for name, (dtype, offset, _) in loops.temporaries.items():
            function.line(f"%{name} = getelementptr i8, ptr %scratch, i64 {function.index(offset)}")
            self.buffers[name] = f"%{name}", _stored_type(dtype)

    def _statements(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self.function.statement = statement
            match statement:
                case Compute(value):
                    self.arithmetic.value(value)
                case Interleave(values):
                    self.arithmetic.interleave(values)
                case Spread(value, index, lanes):
                    self.arithmetic.bind(value, self.function.index(index, lanes.var))
                case Load():
                    self._load(statement)
                case Store():
                    self._store(statement)
                case Loop():
                    self._loop(statement)
                case Let():
                    self._let(statement)
                case Prefetch(access):
                    self._prefetch(access)
                case Fail():
                    self._fail(statement)

    def _let(self, let: Let) -> None:
        value, index = self.arithmetic.value, self.function.index
        least, *others = (value(x) if isinstance(x, Node) else index(x) for x in let.least_of)
        for other in others:
            least = self.function.assign(self.function.call("i64", "smin", ("i64", least), ("i64", other)))
        self.function.bind(let.var, least)

    def _loop(self, loop: Loop) -> None:
        """Emits a loop with its test at the bottom, and one before it too if it may not run at all."""
        function, value = self.function, self.arithmetic.value
        head = function.name(f"{loop.var.name}.loop")
        trips, counter, may_skip = function.index(loop.count), f"%{head}.at", bounds(loop.count)[0] < 1
        firsts = [value(carried.first) for carried in loop.carried]
        function.open_scope(head)
        function.bind(loop.var, counter)
        for carried in loop.carried:
            self.arithmetic.bind(carried.value, f"%{carried.value.attrs['name']}")
        self._statements(loop.body)
        function.statement = loop
        lasts = [value(carried.following) for carried in loop.carried]
        following = function.assign(f"add nuw nsw i64 {counter}, 1")
        function.line(f"br i1 {function.assign(f'icmp ne i64 {following}, {trips}')}, {_either(head)}")
        body, before = function.scopes.pop(), function.scopes[-1].label

        def phi(type: str, first: str, last: str) -> str:
            return f"phi {type} [{first}, %{before}], [{last}, %{body.label}]"

        phis = [phi(type_of(c.value), *ends) for c, *ends in zip(loop.carried, firsts, lasts, strict=True)]
        enters = function.assign(f"icmp sgt i64 {trips}, 0") if may_skip else None
        function.line(f"br i1 {enters}, {_either(head)}" if enters else f"br label %{head}")
        function.block(head)
        function.line(f"{counter} = {phi('i64', '0', following)}")
        for carried, text in zip(loop.carried, phis, strict=True):
            function.line(f"%{carried.value.attrs['name']} = {text}")
        function.scopes[-1].lines += body.lines
        function.block(f"{head}.done")
        for carried, text, last in zip(loop.carried, phis, lasts, strict=True):
            self.arithmetic.bind(carried.value, function.assign(text) if may_skip else last)

    def _load(self, load: Load) -> None:
        function, access, lanes = self.function, load.access, lanes_of(load.value)
        element, pointer = _stored_type(load.value.dtype), self._pointer(access)
        type = vector_of(element, lanes)
        if access.lanes is None or (access.lanes.active is None and pointer[0] == "ptr"):
            value = function.assign(f"load {type}, ptr {pointer[1]}, align 1")
        elif count := self._short_length(access.lanes, pointer[0], load.value.dtype):
            short = function.assign(f"load <{count} x {element}>, ptr {pointer[1]}, align 1")
            value = self._resize(short, element, count, lanes)
        else:
            how = "masked.load" if pointer[0] == "ptr" else "masked.gather"
            mask = self._mask(access.lanes)
            value = function.assign(function.call(type, how, pointer, mask, (type, "zeroinitializer")))
        if load.value.dtype is DType.bool:
            value = function.assign(f"icmp ne {type} {value}, zeroinitializer")
        self.arithmetic.bind(load.value, value)

    def _store(self, store: Store) -> None:
        function, access = self.function, store.access
        lanes = access.lanes.width if access.lanes else 1
        stored = ops.cast(store.value, DType.u8) if store.value.dtype is DType.bool else store.value
        element, pointer = scalar_type(stored.dtype), self._pointer(access)
        type, value = vector_of(element, lanes), self.arithmetic.value(stored, lanes)
        if access.lanes is None or (access.lanes.active is None and pointer[0] == "ptr"):
            instruction, nbytes = f"store {type} {value}, ptr {pointer[1]}", lanes * stored.dtype.itemsize
            if store.streamed and nbytes >= _NARROWEST_STREAM and _starts_a_vector(access):
                self._stream(instruction, access.buffer, nbytes)
            else:
                function.line(f"{instruction}, align 1")
        elif count := self._short_length(access.lanes, pointer[0], stored.dtype):
            short = self._resize(value, element, lanes, count)
            function.line(f"store <{count} x {element}> {short}, ptr {pointer[1]}, align 1")
        else:
            how = "masked.store" if pointer[0] == "ptr" else "masked.scatter"
            function.line(function.call("void", how, (type, value), pointer, self._mask(access.lanes)))

    def _stream(self, instruction: str, buffer: str, alignment: int) -> None:
        """Emits a non-temporal store behind a run-time test of alignment, without which it would fault."""
        function, label = self.function, self.function.name("stream")
        start = function.pure(f"ptrtoint ptr {self.buffers[buffer][0]} to i64", 0)
        excess = function.pure(f"and i64 {start}, {alignment - 1}", 0)
        is_aligned = function.assign(f"icmp eq i64 {excess}, 0")
        function.line(f"br i1 {is_aligned}, label %{label}, label %{label}.plain")
        for block, manner in ((label, f"{alignment}, !nontemporal !{{i32 1}}"), (f"{label}.plain", "1")):
            function.block(block)
            function.line(f"{instruction}, align {manner}")
            function.line(f"br label %{label}.done")
        function.block(f"{label}.done")
        self.has_streamed = True

    def _short_length(self, lanes: Lanes, pointer_type: str, dtype: DType) -> int | None:
        """Returns the number of active lanes, if they move better as a shorter vector than under a mask.

        Only wide vector units have masks, and LLVM 22 stores too much under a constant one on 16-bit lanes.
        """
        has_masks = self.target.vector_bytes >= 32 and dtype.itemsize >= 4
        is_short = pointer_type == "ptr" and not has_masks
        return lanes.active if is_short and isinstance(lanes.active, int) else None

    def _resize(self, value: str, element: str, old: int, new: int) -> str:
        """Cuts a vector short, or lengthens it with zeros."""
        type, picks = f"<{old} x {element}>", ", ".join(f"i32 {min(k, old)}" for k in range(new))
        return self.function.assign(
            f"shufflevector {type} {value}, {type} zeroinitializer, <{new} x i32> <{picks}>"
        )

    def _pointer(self, access: Access) -> tuple[str, str]:
        """Returns the type and value of one address for adjacent lanes, or else of an address for each."""
        function, (base, element) = self.function, self.buffers[access.buffer]
        first, steps = access.index, []
        if access.offset is not None:
            steps.append((type_of(access.offset), self.arithmetic.value(access.offset)))
        if lanes := access.lanes:
            is_dense = lanes.var not in variables(first := first - lanes.var.expr * access.word)
            if not is_dense:
                first = substitute(access.index, {lanes.var: 0})
            if not is_dense or (access.offset is not None and lanes_of(access.offset) > 1):
                steps.append((vector_of("i64", lanes.width), function.index(access.index - first, lanes.var)))
        type, pointer = "ptr", function.address(base, element, first)
        for step_type, step in steps:
            pointer = function.assign(f"getelementptr {element}, {type} {pointer}, {step_type} {step}")
            type = step_type.replace("i64", "ptr")
        return type, pointer

    def _mask(self, lanes: Lanes) -> tuple[str, str]:
        function, type = self.function, vector_of("i1", lanes.width)
        active = lanes.width if lanes.active is None else lanes.active
        if isinstance(active, int):
            return type, f"<{', '.join(f'i1 {int(k < active)}' for k in range(lanes.width))}>"
        # What is left of a tile is a small number, and narrow lanes compare faster.
        depth = function.depth(active)
        limit = function.pure(f"trunc i64 {function.index(active)} to i32", depth)
        numbers = f"<{lanes.width} x i32> <{', '.join(f'i32 {k}' for k in range(lanes.width))}>"
        limits = function.splat(limit, "i32", lanes.width, depth)
        return type, function.pure(f"icmp slt {numbers}, {limits}", depth)

    def _prefetch(self, access: Access) -> None:
        """Emits a prefetch, for writing if it is of an output, so that other cores give the line up."""
        is_output = any(x.name == access.buffer and x.role is Role.OUTPUT for x in self.loops.parameters)
        for_writing, into_l2, data = ("i32", str(int(is_output))), ("i32", "2"), ("i32", "1")
        pointer = self._pointer(access)
        self.function.line(self.function.call("void", "prefetch", pointer, for_writing, into_l2, data))

    def _fail(self, fail: Fail) -> None:
        function, lanes = self.function, lanes_of(fail.condition)
        condition, detail = self.arithmetic.value(fail.condition), self.arithmetic.value(fail.detail, lanes)
        bits = function.assign(f"bitcast {type_of(fail.condition)} {condition} to i{lanes}")
        label = function.name("fail")
        function.line(f"br i1 {function.assign(f'icmp ne i{lanes} {bits}, 0')}, {_either(label)}")
        function.block(label)
        if lanes > 1:
            first = function.assign(function.call(f"i{lanes}", "cttz", (f"i{lanes}", bits), ("i1", "true")))
            detail = function.assign(f"extractelement <{lanes} x i64> {detail}, i{lanes} {first}")
        function.line(f"store i64 {detail}, ptr %scratch")
        function.line(f"ret i32 {fail.code}")
        function.block(f"{label}.done")


def _starts_a_vector(access: Access) -> bool:
    """Tells whether the access is sure to lie a whole number of vectors into its buffer."""
    if access.lanes is None or access.offset is not None:
        return False
    return grain(access.index - access.lanes.var.expr) % access.lanes.width == 0


def _either(label: str) -> str:
    return f"label %{label}, label %{label}.done"


def _stored_type(dtype: DType) -> str:
    return "i8" if dtype is DType.bool else scalar_type(dtype)
