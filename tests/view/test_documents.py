import json
import re
from dataclasses import replace

import numpy as np
import pytest

import glasswork as gw
from glasswork.devices.cpu.llvm import assembly
from glasswork.devices.cpu.targets import find_target
from glasswork.errors import ModelError
from glasswork.trace.model import Phase
from glasswork.trace.reader import read_trace
from glasswork.view.assembly import assemble
from glasswork.view.documents import Documents
from glasswork.view.highlight import highlight
from tests.support.tiny_models import onnx_model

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


@pytest.fixture(scope="module")
def projections(tmp_path_factory):
    """Two biased products of one input, which are merged, with their weights kept in 16 bits."""
    graph = """projections (float[8, 16] x) => (float[8, 8] y) {
        q = MatMul(x, a)
        query = Add(q, c)
        k = MatMul(x, b)
        key = Add(k, d)
        turned = Transpose(key)
        scores = MatMul(query, turned)
        y = Softmax(scores)
    }"""
    random = np.random.default_rng(0)
    shapes = {"a": (16, 96), "b": (16, 96), "c": (96,), "d": (96,)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    with gw.record(path := tmp_path_factory.mktemp("projections") / "t.gwtrace"):
        gw.load(onnx_model(graph, **weights), weights="float16", shapes={"x": "8x16"})
    documents = Documents([read_trace(path)])
    return lambda name: json.loads(documents.answer(f"trace/0/compile/0/{name}").body)


def test_a_kernel_is_marked_with_what_was_done_to_its_layers(projections):
    plan = projections("steps")
    marks = {plan["steps"][x["steps"][0]]["layers"][0]: x["marks"] for x in plan["rows"] if not x["at_load"]}
    assert (marks.pop("q"), *set(map(tuple, marks.values()))) == (["float16", "merged"], ())


def test_a_layer_has_the_choices_of_all_its_nodes(projections):
    [softmax] = [x for x in projections("layers")["layers"] if x["name"] == "y"]
    assert any(choice["layer"].startswith("y/") for choice in softmax["choices"])


def test_a_view_of_a_weight_is_written_inside_its_user(projections):
    cards = [card for card in projections("graph/0/all")["cards"] if card["layer"] == "query"]
    assert [(card["title"], card["lines"]) for card in cards] == [("add", ["b = expand(weight f32[96])"])]


def test_a_node_that_only_moves_is_no_change(projections):
    for number in range(len(projections("rewrites")["rewrites"])):
        lines = [text(row["line"]) for row in projections(f"rewrite/{number}")["diff"] if row["mark"] in "+-"]
        assert len(lines) == len(set(lines)) > 0


def test_the_wait_between_compiling_and_preparing_weights_is_not_counted(trace):
    recorded = read_trace(trace)
    phases = Phase("compile", "a", 1, 3), Phase("llvm", "b", 2, 3), Phase("prepare weights", "a", 60, 61)
    documents = Documents(
        [replace(recorded, compilations=(replace(recorded.compilations[0], phases=phases),))]
    )
    assert json.loads(documents.answer("trace/0/compile/0/overview").body)["compile_seconds"] == 3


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


@pytest.fixture(scope="module")
def convolutions(tmp_path_factory):
    graph = """convolutions (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y) {
        first = Conv(x, a, bias)
        smooth = Erf(first)
        y = Conv<pads = [1, 1, 1, 1]>(smooth, b)
    }"""
    shapes = {"a": (8, 8, 1, 1), "b": (8, 8, 3, 3), "bias": (8,)}
    model = onnx_model(graph, **{name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    with gw.record(path := tmp_path_factory.mktemp("convolutions") / "t.gwtrace"):
        gw.load(model, shapes={"x": "1x8x8x8"}, disable=["group", "band"])
    return read_trace(path)


def test_a_step_lists_no_layer_whose_border_it_only_fills(convolutions):
    steps = convolutions.compilations[0].plan.steps
    assert {x.layers for x in steps} == {("first", "smooth"), ("y",)}


def test_each_line_of_a_kernel_knows_its_layer(convolutions):
    (step,) = (x for x in convolutions.compilations[0].plan.steps if "smooth" in x.layers)
    kernel = convolutions.kernels[step.kernel]
    lines = list(zip(kernel.stages.split("\n"), step.layer_of_stages_line, strict=True))
    own = [k for k, (_, layer) in enumerate(lines) if layer == 1]
    assert [re.search(r"erf|out\[", lines[k][0])[0] for k in own] == ["erf", "out["]
    loops = zip(kernel.loops.split("\n"), kernel.stages_lines_of_loops_line, strict=True)
    assert all(("erf(" in line) == (own[0] in behind) for line, behind in loops)


def test_weights_are_no_layers(convolutions):
    documents = Documents([convolutions])
    overview, steps = (
        json.loads(documents.answer(f"trace/0/compile/0/{x}").body) for x in ("overview", "steps")
    )
    assert (overview["layers"], sorted(dict(steps["owners"]))) == (3, ["first", "smooth", "y"])


def test_a_ceiling_is_as_measured_whatever_the_kernels_reach(trace):
    recorded = read_trace(trace)
    low = replace(recorded, ceilings=(replace(recorded.ceilings[0], flops_per_second=1.0),))
    ceilings = json.loads(Documents([low]).answer("trace/0/compile/0/steps").body)["ceilings"]
    assert ceilings["flops"] == {"float32": 1.0}
