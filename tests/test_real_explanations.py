"""Every choice in the benchmark's models has a reason, and each alternative compiles when it is forced."""

import pytest

from benchmarks.models import NAMES, prepare
from glasswork.compiler.pipeline import compile_schedule, schedule_graph
from glasswork.engine.engine import Engine
from glasswork.engine.options import resolve
from glasswork.support.gil import fewer_collections
from tests.support.alternatives import assert_all_have_reasons, compile_and_explain, force_all_alternatives

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", NAMES)
def test_each_choice_has_a_reason_and_alternatives_that_compile(name, tmp_path):
    files = prepare(name)
    words = [str(files.onnx_file), "--input", str(files.feeds_file)]
    compilation, choices = compile_and_explain(words, tmp_path / "t.gwtrace")
    assert_all_have_reasons(compilation, choices)
    graph, lowerings = compilation.graph.to_ir(name), {}

    def compile_with(flags):
        """Unlike the command, this imports the model once, and lowers each distinct kernel once."""
        engine = Engine(resolve({"force": flags[1::2]}))
        gate, target = engine.gate(), engine.place.target
        compile_schedule(schedule_graph(graph, target, gate), target, engine.cache, lowerings=lowerings)
        forced = (site for site, origin in gate.origins.items() if origin == "forced")
        return {(layer, choice): gate.made[layer][choice] for layer, choice in forced}

    with fewer_collections():  # as in any compilation
        followed = force_all_alternatives(choices, compile_with)
    print(f"{name}: {len(choices)} choices, {followed} alternatives, {len(lowerings)} kernels")
    assert followed > 100
