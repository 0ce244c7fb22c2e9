"""Runs the file tests: IR text that names a part of the compiler, and holds what that part should make of it.

docs/extending.md describes the files. `pytest tests/filetests --update` writes today's results into them.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import variables_in
from glasswork.ir.parse import parse_graph
from glasswork.ir.rewrite import Rule, rewrite
from glasswork.ir.text import format_graph
from glasswork.ir.verify import verify
from glasswork.kernel.backends import lower
from glasswork.kernel.loops_text import format_loops
from glasswork.kernel.text import format_kernel
from glasswork.passes import rules, table
from glasswork.program.slots import Home
from glasswork.reference import interpret
from tests.support.compiled import (
    RUNNABLE,
    assert_close,
    compile_for,
    parameters_for,
    schedule_for,
    target_of,
)
from tests.support.guarded import run_guarded

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("*/*.gwir"))
RULES = {x.name: x for x in vars(rules).values() if isinstance(x, Rule)}
PASSES = {x.name: x for x in table.PASSES}
TARGET = "x86-64-v3"  # A named level gives the same text on every machine.
SIZE = 19  # of every symbol, when a graph is run. It is prime, so that every tile leaves a remainder.
EXPECTED = "#> "


class FileTest(NamedTuple):
    source: str  # the file without its expected result
    expected: str
    graph: Graph
    kind: str
    name: str  # of the rule or the pass
    forced: dict


def read(path):
    lines = path.read_text().splitlines(keepends=True)
    source = "".join(line for line in lines if not line.startswith(EXPECTED))
    expected = "".join(line.removeprefix(EXPECTED) for line in lines if line.startswith(EXPECTED))
    tests = re.findall(rf"^# test: ({'|'.join(KINDS)}) ?(\w*)$", source, re.MULTILINE)
    assert len(tests) == 1, f"{path} needs one line '# test: KIND', where KIND is one of {', '.join(KINDS)}"
    forced = {}
    for layer, name, value in re.findall(r"^# choice: (\S+) (\w+) (.*)$", source, re.MULTILINE):
        forced.setdefault(layer, {})[name] = json.loads(value)
    return FileTest(source, expected, parse_graph(source, str(path)), *tests[0], forced)


def after_rule(test, choices):
    """The rule runs alone. It has to be what changes each output, apart from those named `stays...`."""
    rule, graph = RULES[test.name], test.graph
    alone, together = rewrite(graph, [rule], choices), rules.simplify(graph, Choices())
    without = rules.simplify(graph, Choices(disabled=[rule.name]))
    for name, node in graph.outputs.items():
        if name.startswith("stays"):
            assert together.outputs[name] is node, f"a rule changes {name!r}"
        else:
            assert alone.outputs[name] is not node, f"the rule leaves {name!r} alone"
            assert rule.is_required or without.outputs[name] is not together.outputs[name], (
                f"{name!r} goes anyway"
            )
    assert rules.simplify(alone, Choices()).outputs == together.outputs, "among the others it ends elsewhere"
    return graph_text(test, alone)


def after_pass(test, choices):
    result = PASSES[test.name].run(test.graph, target_of(TARGET), choices)
    assert result.outputs != test.graph.outputs, "the pass changes nothing"
    return graph_text(test, result)


def graph_text(test, result):
    verify(result)
    parameters, sizes = data_for(test.graph)
    assert_close(interpret(result, parameters, sizes), test.graph, parameters, sizes)
    return format_graph(result).partition("\n")[2]


def schedule_text(test, choices):
    """Each step has a line with its layers, and then one for each buffer. Prepared buffers are numbered."""
    lines, prepared = [], {}
    for step in schedule_for(test.graph, TARGET, choices).plan.steps:
        lines.append(f"step {', '.join(step.layers)}")
        for slot in step.slots:
            name = prepared.setdefault(slot.name, len(prepared)) if slot.home is Home.PREPARED else slot.name
            verb = "writes" if slot in step.written else "reads"
            lines.append(f"  {verb} {slot.home} {name}, {slot.nbytes} bytes")
    return "\n".join(lines)


def kernels_text(test, choices):
    """The kernels are shown before their weights are packed, so that no tactic bears on the text."""
    steps = schedule_for(test.graph, TARGET, choices).plan.steps
    return "\n".join(format_kernel(step.origin.kernel) for step in steps)


def loops_text(test, choices):
    steps = schedule_for(test.graph, TARGET, choices).plan.steps
    return "\n".join(format_loops(lower(step.kernel, step.tactic)).text for step in steps)


KINDS = {
    "rule": after_rule,
    "pass": after_pass,
    "schedule": schedule_text,
    "kernels": kernels_text,
    "loops": loops_text,
}


def data_for(graph):
    """Floats are exact in 16 bits, so that storing weights in those changes no result."""
    sizes = {var.name: SIZE for var in variables_in(graph.nodes)}
    parameters = parameters_for(graph, sizes)
    for name, x in parameters.items():
        if x.dtype.kind == "f":
            parameters[name] = x.astype(DType.bf16.numpy).astype(DType.f16.numpy).astype(x.dtype)
    return parameters, sizes


each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")


@each_file
def test_the_result_is_the_expected_one(path, request):
    test = read(path)
    choices = Choices(test.forced)
    lines = KINDS[test.kind](test, choices).splitlines()
    assert choices.stale() == []
    if request.config.getoption("update", False):
        path.write_text(f"{test.source.rstrip()}\n\n" + "".join(f"{EXPECTED}{line}\n" for line in lines))
    else:
        assert lines == test.expected.splitlines(), "if this is right, run pytest tests/filetests --update"


@each_file
def test_the_compiled_graph_gives_the_reference(path):
    test = read(path)
    program = compile_for(test.graph, TARGET if TARGET in RUNNABLE else "native", Choices(test.forced))
    parameters, sizes = data_for(test.graph)
    assert_close(run_guarded(program, parameters, sizes), test.graph, parameters, sizes)


def test_every_rule_and_pass_has_a_file():
    wanted = {*(("rule", name) for name in RULES), *(("pass", name) for name in PASSES)}
    wanted |= {(kind, "") for kind in KINDS.keys() - {"rule", "pass"}}
    assert {(test.kind, test.name) for test in map(read, FILES)} == wanted
    assert sorted(x.name for x in rules.RULES) == sorted(
        name for name, x in RULES.items() if not x.is_required
    )
