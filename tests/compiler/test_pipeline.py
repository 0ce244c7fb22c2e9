import os
import subprocess
import sys

import pytest

from glasswork.compiler.pipeline import compile_graph
from glasswork.devices.cpu.targets import find_target
from glasswork.errors import ModelError
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.support.cache import Cache
from glasswork.support.counter import compile_count
from tests.support.compiled import checked, compile_for, given, graph_of, learned


def stack(depth, stem="layer"):
    x, layers = given("x", 20, 32), {}
    for k in range(depth):
        x = layers[f"{stem}{k}"] = softmax(ops.contract(x, learned(f"{stem}{k}.w", 32, 32), "mk,kn->mn"), [1])
    return graph_of(layers, y=x)


def compiled(graph, cache, target="native", **options):
    """The program, and how many kernels had to be compiled for it."""
    before = compile_count()
    program = compile_graph(graph, find_target(target), Choices(), cache, **options)
    return program, compile_count() - before


def test_twelve_equal_layers_compile_once():
    (one, few), (twelve, many) = (compiled(stack(depth), Cache(None)) for depth in (1, 12))
    assert len(twelve.steps) == 12 * len(one.steps)
    assert many == few == len(twelve.kernels)
    assert checked(stack(12)).kernels == one.kernels


def test_another_model_with_the_same_layers_finds_their_code_in_the_cache(tmp_path):
    first, cold = compiled(stack(2), Cache(tmp_path))
    second, warm = compiled(stack(3, "block"), Cache(tmp_path))
    assert cold > warm == 0
    assert second.kernels == first.kernels


def test_targets_share_no_code_even_where_their_source_is_equal(tmp_path):
    graph = graph_of(y=given("x", dtype=DType.i32) + 1)
    assert [compiled(graph, Cache(tmp_path), name)[1] for name in ("x86-64", "x86-64-v2", "armv8-a")] == [
        1
    ] * 3


def test_progress_never_goes_back_or_past_the_total():
    reports = []
    program, _ = compiled(stack(2), Cache(None), progress=lambda *report: reports.append(report))
    assert reports == sorted(reports)
    assert {total for _, total in reports} == {len(program.kernels)}
    assert reports[-1][0] <= len(program.kernels)


def test_listings_are_kept_only_on_request():
    assert compiled(stack(1), Cache(None))[0].listings == {}
    program, _ = compiled(stack(1), Cache(None), keep_text=True)
    assert program.listings.keys() == program.kernels.keys()


def test_a_graph_is_verified_first():
    with pytest.raises(ModelError, match="'x'"):
        compile_for(graph_of(a=given("x", 3) + 1, b=given("x", 4) + 1))


def test_every_process_compiles_the_same_program(pytestconfig):
    script = """
from glasswork.ir.choices import Choices
from tests.support.compiled import compile_for
from tests.support.random_graphs import random_case
for seed in range(6):
    print(compile_for(random_case(seed).graph, choices=Choices(seed=seed % 2 or None)))
"""

    def programs(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        text = subprocess.check_output(
            [sys.executable, "-c", script], env=environment, cwd=pytestconfig.rootpath
        )
        return text.splitlines()

    first, second = programs("1"), programs("2")
    assert [seed for seed in range(6) if first[seed] != second[seed]] == []
