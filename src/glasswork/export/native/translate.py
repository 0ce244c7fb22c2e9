"""Prints the runtime's functions and an export's tables as LLVM IR. `language.py` has the rules.

    def twice(x):        define internal i64 @twice(i64 %x.given) {
        return 2 * x       ... %v1 = load i64, ptr %x.variable   %v2 = mul i64 2, %v1   ret i64 %v2

Variables live in memory, so the result needs LLVM's optimiser.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from itertools import count
from typing import Any, TypeAlias

from glasswork.export.native.language import FIELD_NUMBERS, StaticWords, Symbol, stack_words

NativeFunction: TypeAlias = Callable[..., Any]

_ARITHMETIC: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.RShift: "lshr"}
_ARITHMETIC |= {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_RELATIONS: dict[type, str] = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle"}
_RELATIONS |= {ast.Gt: "sgt", ast.GtE: "sge"}


def print_functions(name: str, public: Mapping[str, NativeFunction], constants: Mapping[str, int]) -> str:
    """Returns these functions, each as `name_KEY`, and all that they use. `constants` override modules'."""
    module = _Module(name, constants, {function: f"{name}_{key}" for key, function in public.items()})
    for function in public.values():
        module.address(function)
    return module.text()


def print_record(name: str, symbol: Symbol, value: Any) -> str:
    """Returns a constant record, and all that it refers to."""
    module = _Module(name, {}, {})
    module.lines[symbol] = f"{module.own(symbol)} = hidden alias i64, ptr {module.address(value)}"
    return module.text()


class _Module:
    def __init__(self, name: str, constants: Mapping[str, int], public: Mapping[Any, str]) -> None:
        self.name, self.constants, self.public = name, constants, public
        self.lines: dict[object, str] = {}  # by what each defines
        self._data: dict[str, str] = {}  # each constant's name, by its text

    def text(self) -> str:
        data = (f"{name} = private constant {text}" for text, name in self._data.items())
        return "\n".join([*data, *self.lines.values(), ""])

    def own(self, symbol: Symbol) -> str:
        return f'@"{self.name}.{symbol.name}"'

    def word(self, value: Any) -> str:
        return str(int(value)) if isinstance(value, int) else f"ptrtoint (ptr {self.address(value)} to i64)"

    def address(self, value: Any) -> str:
        match value:
            case str():
                text = "".join(f"\\{byte:02x}" for byte in value.encode(errors="backslashreplace") + b"\0")
                return self._constant(f'[{len(text) // 3} x i8] c"{text}"')
            case list():
                return f"getelementptr (i64, ptr {self._words([len(value), *value])}, i64 1)"
            case Symbol():
                # Linux passes words to any C function as it does to one with variable arguments.
                name = self.own(value) if value.is_own else f"@{value.name}"
                self.lines[value] = f"declare {'hidden ' * value.is_own}i64 {name}(...)"
            case StaticWords():
                name, kind = f"@.{value.name}", "thread_local " * value.is_per_thread
                self.lines[value] = f"{name} = internal {kind}global [{value.count} x i64] zeroinitializer"
            case _ if is_dataclass(value):
                return self._words([getattr(value, field.name) for field in fields(value)])
            case _:
                name = f"@{self.public.get(value) or f'{value.__module__}.{value.__name__}'}"
                if value not in self.lines:
                    self.lines[value] = ""  # It may call itself.
                    self.lines[value] = _Function(self, value).text(name)
        return name

    def _words(self, values: Sequence[Any]) -> str:
        return self._constant(f"[{len(values)} x i64] [{', '.join(f'i64 {self.word(x)}' for x in values)}]")

    def _constant(self, text: str) -> str:
        return self._data.setdefault(text, f"@.{len(self._data)}")


class _Function:
    def __init__(self, module: _Module, function: NativeFunction) -> None:
        (tree,) = ast.parse(inspect.getsource(function)).body
        assert isinstance(tree, ast.FunctionDef)
        self._module, self._function, self._tree = module, function, tree
        self._numbers, self._lines = count(), list[str]()
        self._stack: dict[str, int] = {}  # the words of each variable

    def text(self, name: str) -> str:
        parameters = self._tree.args.args
        for parameter in parameters:
            given, is_narrow = f"%{parameter.arg}.given", ast.unparse(parameter).endswith("CInt")
            self._store(self._variable(parameter.arg), self._widened(given) if is_narrow else given)
        self._statements(self._tree.body[bool(ast.get_docstring(self._tree)) :])
        linkage = "" if self._function in self._module.public else "internal "
        head = (
            f"define {linkage}i64 {name}({', '.join(f'i64 %{x.arg}.given' for x in parameters)}) nounwind {{"
        )
        stack = (f"{variable} = alloca [{words} x i64]" for variable, words in self._stack.items())
        return "\n  ".join([head, *stack, *self._lines, "ret i64 0\n}"])

    def _statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            match node:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    word = self._value(value)
                    self._store(self._place(target), word)
                case ast.AugAssign(target, operator, value):
                    word = self._arithmetic(operator, self._value(target), self._value(value))
                    self._store(self._place(target), word)
                case ast.Expr(value):
                    self._value(value)
                case ast.Return(result):
                    self._lines += [f"ret i64 {self._value(result) if result else 0}", f"{self._fresh()}:"]
                case ast.If(test, body, otherwise):
                    self._if(self._value(test), body, otherwise)
                case ast.While(test, body, []):
                    start = self._start_loop()
                    self._if(self._value(test), body, [], again=start)
                case ast.For(target, items, body, []):
                    self._for(target, items, body)
                case ast.Pass():
                    pass
                case _:
                    raise self._unknown(node)

    def _if(
        self, test: str, body: Sequence[ast.stmt], otherwise: Sequence[ast.stmt], again: str = ""
    ) -> None:
        yes, no, done = self._branch(test)
        for label, statements, following in ((yes, body, again or done), (no, otherwise, done)):
            self._lines.append(f"{label}:")
            self._statements(statements)
            self._lines.append(f"br label %{following}")
        self._lines.append(f"{done}:")

    def _for(self, target: ast.expr, items: ast.expr, body: Sequence[ast.stmt]) -> None:
        """Prints `position = first; while position < end: target = ...; position += step; body`."""
        names = position, end, step, sequence = [self._fresh() for _ in range(4)]
        match items:
            case ast.Call(ast.Name("range"), arguments):
                given, item = list(map(self._value, arguments)), position
                words = [*(["0", *given] if len(given) == 1 else given), "1"][:3]
            case _:
                address, item = self._value(items), f"{sequence}[{position}]"
                words = ["0", self._load(self._item(address, "-1")), "1", address]
        for name, word in zip(names, words, strict=False):
            self._store(self._variable(name), word)
        head = ast.parse(f"{ast.unparse(target)} = {item}; {position} += {step}").body
        self._statements([ast.While(ast.parse(f"{position} < {end}", mode="eval").body, [*head, *body], [])])

    def _value(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if f"%{name}.variable" in self._stack:
                return self._load(self._place(node))
            case ast.Constant() | ast.Name():
                return self._module.word(self._constant(node))
            case ast.Attribute(ast.Name(name)) if isinstance(self._function.__globals__.get(name), type):
                return self._module.word(self._constant(node))  # a member of an enum
            case ast.Attribute() | ast.Subscript():
                return self._load(self._place(node))
            case ast.NamedExpr(target, value):
                self._store(self._place(target), word := self._value(value))
                return word
            case ast.BinOp(left, operator, right):
                return self._arithmetic(operator, self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self._assign(f"sub i64 0, {self._value(operand)}")
            case ast.UnaryOp(ast.Not(), operand):
                return self._compare("eq", self._value(operand), "0")
            case ast.Compare(left, [relation], [right]):
                return self._compare(_RELATIONS[type(relation)], self._value(left), self._value(right))
            case ast.IfExp(test, yes, no):
                result = ast.Name(self._fresh())
                self._if(self._value(test), [ast.Assign([result], yes)], [ast.Assign([result], no)])
                return self._value(result)
            case ast.BoolOp(operator, [first, *rest]):
                kept, later = ast.Name(self._fresh()), ast.BoolOp(operator, rest) if rest[1:] else rest[0]
                either = (kept, later) if isinstance(operator, ast.Or) else (later, kept)
                return self._value(ast.IfExp(ast.NamedExpr(kept, first), *either))
            case ast.Call(callee, arguments, []):
                return self._call(self._constant(callee), list(map(self._value, arguments)))
        raise self._unknown(node)

    def _call(self, callee: Any, words: list[str]) -> str:
        if callee is len:
            return self._load(self._item(words[0], "-1"))
        if callee is stack_words:
            return self._assign(f"ptrtoint ptr {self._variable(self._fresh(), int(words[0]))} to i64")
        if callee in (min, max):
            intrinsic = f"@llvm.s{callee.__name__}.i64"
            self._module.lines[callee] = f"declare i64 {intrinsic}(i64, i64)"
            return self._assign(f"call i64 {intrinsic}({_listed(words)})")
        if isinstance(callee, Symbol):
            result = self._assign(f"call i64 (...) {self._module.address(callee)}({_listed(words)})")
            return self._widened(result) if callee.returns_int else result
        left_out = list(inspect.signature(callee).parameters.values())[len(words) :]
        words += [self._module.word(parameter.default) for parameter in left_out]
        return self._assign(f"call i64 {self._module.address(callee)}({_listed(words)})")

    def _arithmetic(self, operator: ast.operator, left: str, right: str) -> str:
        if not isinstance(operator, ast.FloorDiv | ast.Mod):
            return self._assign(f"{_ARITHMETIC[type(operator)]} i64 {left}, {right}")
        # LLVM rounds towards zero, and Python down.
        remainder = self._assign(f"srem i64 {left}, {right}")
        borrow = self._assign(f"ashr i64 {remainder}, 63")
        if isinstance(operator, ast.Mod):
            return self._assign(f"add i64 {remainder}, {self._assign(f'and i64 {borrow}, {right}')}")
        return self._assign(f"add i64 {self._assign(f'sdiv i64 {left}, {right}')}, {borrow}")

    def _place(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self._variable(name)
            case ast.Attribute(owner, field):
                return self._item(self._value(owner), str(FIELD_NUMBERS[field]))
            case ast.Subscript(owner, index):
                return self._item(self._value(owner), self._value(index))
        raise self._unknown(node)

    def _constant(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self._function.__globals__, self._module.constants)

    def _variable(self, name: str, words: int = 1) -> str:
        self._stack[pointer := f"%{name}.variable"] = words
        return pointer

    def _item(self, address: str, index: str) -> str:
        start = self._assign(f"inttoptr i64 {address} to ptr")
        return self._assign(f"getelementptr i64, ptr {start}, i64 {index}")

    def _start_loop(self) -> str:
        label = self._fresh()
        self._lines += [f"br label %{label}", f"{label}:"]
        return label

    def _branch(self, test: str) -> list[str]:
        """Returns the labels for true and for false, and one more for where they meet."""
        yes, no, _ = labels = [self._fresh() for _ in range(3)]
        self._lines.append(f"br i1 {self._assign(f'icmp ne i64 {test}, 0')}, label %{yes}, label %{no}")
        return labels

    def _compare(self, relation: str, left: str, right: str) -> str:
        return self._assign(f"zext i1 {self._assign(f'icmp {relation} i64 {left}, {right}')} to i64")

    def _widened(self, word: str) -> str:
        return self._assign(f"sext i32 {self._assign(f'trunc i64 {word} to i32')} to i64")

    def _load(self, pointer: str) -> str:
        return self._assign(f"load i64, ptr {pointer}")

    def _store(self, pointer: str, word: str) -> None:
        self._lines.append(f"store i64 {word}, ptr {pointer}")

    def _assign(self, instruction: str) -> str:
        name = f"%{self._fresh()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def _unknown(self, node: ast.AST) -> SyntaxError:
        return SyntaxError(f"{self._function.__name__}: `{ast.unparse(node)}` has no translation")


def _listed(words: Sequence[str]) -> str:
    return ", ".join(f"i64 {word}" for word in words)
