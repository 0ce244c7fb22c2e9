"""Prints each launch of Loops as a C kernel, one statement at a time."""

from __future__ import annotations

from collections.abc import Iterable

from glasswork.codegen.arithmetic import lanes_of
from glasswork.codegen.gpu_c.expressions import Expressions
from glasswork.codegen.gpu_c.indices import index_type
from glasswork.codegen.gpu_c.memory import ALIGNMENT, IMAGE_TYPE, Accesses, CBuffer, stored_type
from glasswork.codegen.gpu_c.source import Body, CSource, Line, grouped, joined_if_short
from glasswork.ir.dtype import DType
from glasswork.ir.index import substitute
from glasswork.ir.node import Node
from glasswork.ir.target import Target
from glasswork.kernel.kernel import Buffer, Role
from glasswork.kernel.loops import (
    Barrier,
    Compute,
    Exchange,
    Fail,
    Let,
    Load,
    Loop,
    Loops,
    MemorySpace,
    Spread,
    Statement,
    Store,
    When,
)
from glasswork.program.program import entry


def print_lines(loops: Loops, target: Target) -> list[Line]:
    source = CSource(target)
    return source.lines([_Printer(launch, source).run(k) for k, launch in enumerate(loops.launches)])


class _Printer:
    def __init__(self, loops: Loops, source: CSource) -> None:
        self.loops, self.source, self.dialect = loops, source, source.dialect
        self.body = Body(source, ("failure", "step", *MemorySpace))
        self.expressions = Expressions(self.body)
        self.indices, self.accesses = self.expressions.indices, Accesses(self.expressions)

    def run(self, number: int) -> list[Line]:
        long, space = self.source.type(DType.i64), self.dialect.global_space
        parameters = [self._parameter(buffer) for buffer in self.loops.parameters]
        # A symbol's name is the model's, and would keep two models from sharing a kernel.
        sizes = [self.body.name(f"size{k}") for k in range(len(self.loops.symbols))]
        parameters += [f"{long} {size}" for size in sizes]
        self.body.line(f"{self.dialect.kernel.format(threads=self.loops.threads)} {entry(number)}(")
        for parameter in parameters:
            self.body.line(f"    {parameter},")
        with self.body.block(f"    {space}char *{MemorySpace.SCRATCH}, {space}int *failure, {long} step)"):
            self._bind_variables(sizes)
            self._declare_temporaries()
            self._statements(self.loops.body)
        return self.body.lines

    def _parameter(self, buffer: Buffer) -> str:
        name, dtype, space = self.body.name(buffer.name), stored_type(buffer.dtype), self.dialect.global_space
        self.accesses.places[buffer.name] = CBuffer(
            name, dtype, space, buffer.image[0] if buffer.image else 0
        )
        if buffer.image:
            return f"{IMAGE_TYPE} {name}"
        if buffer.role is Role.OUTPUT:
            return f"{space}{self.source.type(dtype)} *{name}"
        # An input may lie in the output's buffer, but no element of it is written while the kernel runs.
        return f"{space}const {self.source.type(dtype)} *{self.dialect.restrict} {name}"

    def _bind_variables(self, sizes: Iterable[str]) -> None:
        for k, (symbol, size) in enumerate(zip(self.loops.symbols, sizes, strict=True)):
            self.body.known[symbol] = [self.body.define(self.indices.type(symbol.expr), f"n{k}", size)]
        assert self.loops.thread is not None
        self.indices.bind(self.loops.task, self.dialect.group)
        self.indices.bind(self.loops.thread, self.dialect.thread)

    def _declare_temporaries(self) -> None:
        dialect = self.dialect
        if any(x.memory is MemorySpace.SHARED for x in self.loops.temporaries.values()):
            aligned, size = dialect.aligned.format(bytes=ALIGNMENT), max(self.loops.shared_bytes, 1)
            self.body.line(f"{dialect.shared_array}{aligned} char {MemorySpace.SHARED}[{size}];")
        for name, (dtype, offset, memory) in self.loops.temporaries.items():
            space = dialect.shared_space if memory is MemorySpace.SHARED else dialect.global_space
            place = self.accesses.places[name] = CBuffer(self.body.name(name), stored_type(dtype), space)
            pointer, start = f"{space}{self.source.type(place.dtype)} *", grouped(self.indices.text(offset))
            self.body.line(f"{pointer}const {place.name} = ({pointer})({memory} + {start});")

    def _statements(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self.body.statement = statement
            match statement:
                case Compute(value):
                    self.expressions.names(value)
                case Spread(value, index, lanes):
                    each = (substitute(index, {lanes.var: k}) for k in range(lanes.width))
                    self.expressions.bind(value, [self.indices.shared_text(x) for x in each])
                case Load():
                    self.accesses.load(statement)
                case Store():
                    self.accesses.store(statement)
                case Loop():
                    self._loop(statement)
                case When(positive, body):
                    with self.body.block(
                        f"if ({' && '.join(map(self.indices.is_positive, positive)) or 'true'})"
                    ):
                        self._statements(body)
                case Let():
                    self._let(statement)
                case Fail():
                    self._fail(statement)
                case Barrier():
                    self.body.line(f"{self.dialect.barrier};")
                case Exchange(value, given, distance):
                    (text,) = self.expressions.names(given)
                    self.expressions.bind(
                        value, [self.dialect.exchange.format(value=text, distance=distance)]
                    )

    def _let(self, let: Let) -> None:
        if len(let.least_of) == 1 and not isinstance(let.least_of[0], Node):
            self.indices.bind_index(let.var, let.least_of[0])
            return
        least, *others = (
            self.expressions.names(x)[0] if isinstance(x, Node) else self.indices.text(x)
            for x in let.least_of
        )
        for other in others:
            least = f"{grouped(other)} < {grouped(least)} ? {other} : {grouped(least)}"
        self.indices.bind(let.var, least)

    def _loop(self, loop: Loop) -> None:
        for value, first, _ in loop.carried:
            self.expressions.bind(value, self.expressions.texts(first, lanes_of(value)), mutable=True)
        counter, trips = self.body.name(loop.var.name), self.indices.text(loop.count)
        # The counter passes its last value, and so may need more bits than the variable has.
        type = self.source.type(index_type(loop.var.expr + 1))
        if self.dialect.unroll and isinstance(loop.count, int) and self._only_reads_shared(loop):
            self.body.line(self.dialect.unroll)
        with self.body.block(f"for ({type} {counter} = 0; {counter} < {trips}; ++{counter})"):
            self.body.known[loop.var] = [counter]
            self._statements(loop.body)
            self.body.statement = loop
            self._carry(loop)

    def _only_reads_shared(self, loop: Loop) -> bool:
        """Tells whether the loop's only accesses are loads of shared memory, as in a product's innermost."""
        shared = {name for name, x in self.loops.temporaries.items() if x.memory is MemorySpace.SHARED}
        effects = [x for x in loop.body if not isinstance(x, Compute | Let)]
        return bool(effects) and all(isinstance(x, Load) and x.access.buffer in shared for x in effects)

    def _carry(self, loop: Loop) -> None:
        """Updates the carried values all at once, by first copying any that another takes over."""
        carried = {name for x in loop.carried for name in self.body.known[x.value]}
        assignments = []
        for value, _, following in loop.carried:
            texts = self.expressions.names(following, lanes_of(value))
            if carried.intersection(texts):
                texts = self.body.define_lanes(value.dtype, self.body.numbered("v"), texts)
            pairs = zip(self.body.known[value], texts, strict=True)
            assignments += joined_if_short([f"{name} = {text};" for name, text in pairs], " ")
        for assignment in assignments:
            self.body.line(assignment)

    def _fail(self, fail: Fail) -> None:
        long, space = self.source.type(DType.i64), self.dialect.global_space
        lines = [
            f"if ({self.dialect.compare_and_swap}(failure, 0, (int)step + 1) != 0) return;",
            "failure[1] = code;",
            f"*({space}{long} *)&failure[2] = detail;",
        ]
        parameters = f"{space}int *failure, {long} step, int code, {long} detail"
        report = self.source.helper("void", "report_failure", parameters, lambda: lines)
        conditions = self.expressions.texts(fail.condition)
        for condition, detail in zip(
            conditions, self.expressions.names(fail.detail, len(conditions)), strict=True
        ):
            self.body.line(f"if ({condition}) {report}(failure, step, {fail.code}, {detail});")
