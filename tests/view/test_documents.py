import json
import re
from dataclasses import replace

import pytest

from glasswork.devices.cpu.llvm import assembly
from glasswork.devices.cpu.targets import find_target
from glasswork.errors import ModelError
from glasswork.trace.reader import read_trace
from glasswork.view.assembly import assemble
from glasswork.view.documents import Documents
from glasswork.view.highlight import highlight

DIVIDE = """define float @kernel(float %a, float %b, float %c) nounwind {
entry:
  %sum = fadd float %a, %b
  %ratio = fdiv float %sum, %c
  ret float %ratio
}
"""


def text(line):
    return "".join(line[1::2])


def test_the_diffs_of_all_the_steps_lead_from_the_first_graph_to_the_last(trace):
    recorded = read_trace(trace)
    history, documents = recorded.compilations[0].history, Documents([recorded])

    def lines(graph):
        return {graph.line(k).partition(" @ ")[0] for k in graph.nodes}

    now = lines(history.graph(0))
    for number in range(len(history.rewrites)):
        rows = json.loads(documents.answer(f"trace/0/compile/0/rewrite/{number}").body)["diff"]
        now -= {text(row["line"]) for row in rows if row["mark"] == "-"}
        now |= {text(row["line"]) for row in rows if row["mark"] == "+"}
    assert now == lines(history.graph()) != lines(history.graph(0))


def test_a_document_that_cannot_be_made_harms_no_other(trace):
    recorded = read_trace(trace)
    documents = Documents([replace(recorded, searches=(None,))])
    assert "could not be made" in json.loads(documents.answer("trace/0/searches").body)["error"]
    assert documents.answer("trace/0/timeline").status == 200


@pytest.mark.parametrize("language", ["ir", "llvm", "assembly", "python"])
def test_highlighting_keeps_the_text(language):
    source = '\n\tv1: f32[2] = "<b>&amp; \\"x\n\n  # \N{SNOWMAN} \\ @ 1e-5\r\n"""open\nend '
    assert list(map(text, highlight(source, language))) == source.split("\n")


@pytest.mark.parametrize("target", ["x86-64", "armv8-a"])
def test_an_instruction_knows_its_line_of_source(target):
    lines, origins = assemble(DIVIDE, find_target(target))
    found = {line.split()[0].strip("fsq"): k for line, k in zip(lines, origins, strict=True) if k is not None}
    assert found == {"add": 2, "div": 3, "ret": 4}


def test_the_assembly_shown_is_the_code_that_ran(trace):
    def instructions(lines):
        return [line.partition("#")[0].split() for line in lines if re.match(r"\s+[a-z]", line)]

    recorded = read_trace(trace)
    kernel = max(recorded.kernels.values(), key=lambda kernel: len(kernel.source))
    target = recorded.compilations[0].request.target
    assert instructions(assemble(kernel.source, target).lines) == instructions(
        assembly(kernel.source, target).split("\n")
    )


def test_source_that_makes_llvm_abort_is_only_an_error():
    source = "define void @kernel() {\n  call void @llvm.aarch64.hint(i32 1)\n  ret void\n}"
    with pytest.raises(ModelError, match="LLVM ERROR"):
        assemble(source, find_target("x86-64"))
