import glasswork as gw
from glasswork.compiler.pipeline import compile_graph
from glasswork.debug.recorded import compile_again
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.options import Options
from glasswork.engine.recording.switch import open_journal
from glasswork.ir.choices import Choices
from glasswork.program.observing import Origin
from glasswork.support.cache import Cache
from glasswork.trace.reader import read_trace
from tests.support.random_graphs import random_case
from tests.support.seeds import seeds


@seeds(0, 6, 20)
def test_the_loops_of_any_kernel_are_linked_to_its_source_and_compile_again(seed, tmp_path):
    path, cache = tmp_path / "t.gwtrace", Cache(tmp_path)
    with gw.record(path):
        journal = open_journal(Options(), Origin("graph"))
        compile_graph(
            random_case(seed).graph, find_target("native"), Choices(seed=seed), cache, journal=journal
        )
        compile_again(read_trace(path).compilations[0], cache)
    trace = read_trace(path)
    first, second = trace.compilations
    assert (first.plan, first.preparation) == (second.plan, second.preparation)
    for kernel in trace.kernels.values():
        loops = kernel.loops.splitlines()
        assert len(kernel.stage_of_loops_line) == len(loops)
        assert len(kernel.stage_of_stages_line) == len(kernel.stages.splitlines())
        for text, line in zip(kernel.source.splitlines(), kernel.loops_line_of_source_line, strict=True):
            if " = phi " in text:
                assert loops[line].lstrip().startswith("for ")
            elif "masked.store" in text and line is not None:
                assert "] = " in loops[line]
