"""The kernel that makes a value also measures and quantises it, and any other joining is right too."""

from random import Random

import numpy as np
import pytest

from glasswork.debug.values import watch
from glasswork.engine.engine import Engine, GraphKey
from glasswork.engine.options import resolve
from glasswork.engine.plan import EnginePlan
from glasswork.engine.weights import WeightSet
from glasswork.graph.norms import rms_norm
from glasswork.graph.quantisation import from_blocks, in_blocks
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.node import make
from glasswork.ir.op import Op
from glasswork.ir.text import hash_graph
from glasswork.program.observing import Origin
from glasswork.schedule.scheduler import SWITCHES
from glasswork.trace.programs import program_from_json, program_to_json
from glasswork.view.reasons import CHOICE_ORDER
from tests.support.compiled import (
    RUNNABLE,
    assert_close,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_program,
    weight_data,
)
from tests.support.guarded import run_guarded
from tests.support.seeds import seeds

SIZES = {"n": 19}


def by_blocks(x):
    return from_blocks(*in_blocks(x, 1, 32, 8), 1)


def by_tensor(x):
    low = ops.minimum(ops.reduce(x, Op.MIN, [0, 1]), 0)
    scale = (ops.maximum(ops.reduce(x, Op.MAX, [0, 1]), 1) - low) / 255
    zero = ops.cast(make(Op.ROUND, -low / scale), DType.u8)
    codes = ops.cast(make(Op.ROUND, x / scale) + ops.cast(zero, DType.f32), DType.u8)
    return ops.cast(ops.cast(codes, DType.i32) - ops.cast(zero, DType.i32), DType.f32) * scale


def product(x):
    weights = ops.cast(learned("w", x.shape[1], 24, dtype=DType.i8), DType.f32) * 0.5
    return ops.contract(x, weights, "mk,kn->mn")


def normed(rows):
    return rms_norm(given("x", rows, 128), learned("gain", 128), [1], 1e-5, Assumptions(SIZES))


def layers_of(graph, choices=None):
    return [set(step.layers) for step in compile_for(graph, "x86-64-v3", choices).steps]


@pytest.mark.parametrize("rows", [1, 200, symbol("n", 1)], ids=str)
def test_a_norm_quantises_its_own_rows(rows):
    rounded = by_blocks(norm := normed(rows))
    graph = graph_of({"norm": norm, "codes": rounded}, y=product(rounded))
    first, _ = layers_of(graph)
    assert {"norm", "codes"} <= first
    assert len(layers_of(graph, Choices(disabled={"join"}))) > 3


def test_a_norm_finds_its_own_range_and_leaves_the_codes_to_all_cores():
    rounded = by_tensor(norm := normed(400))
    graph = graph_of({"norm": norm, "codes": rounded}, y=product(rounded))
    rows, scalars, codes, *_ = compile_for(graph, "x86-64-v3").steps
    assert [x.type.shape for x in rows.stored] == [(400, 128), (400, 2)]
    assert (scalars.tasks, codes.tasks > 1) == (1, True)


def test_floats_are_not_joined_by_default():
    norm = normed(200)
    assert layers_of(graph_of(norm=norm, y=ops.reduce(norm, Op.MAX, [1]))) == [{"norm"}, {"y"}]


def test_each_output_of_a_step_is_traced_and_can_be_watched():
    graph = graph_of(y=product(by_blocks(normed(5))))
    engine, key = Engine(resolve({}), None), GraphKey(hash_graph(graph))
    plan = EnginePlan(engine, key, graph, Origin("test"), WeightSet(), None, is_resident=False)
    parameters, seen = parameters_for(graph), []
    plan.weights.data |= weight_data(graph, parameters)
    assert program_from_json(program_to_json(plan.program)).steps == plan.program.steps
    watch(plan, {"x": parameters["x"]}, {}, lambda x: seen.append((x.step, x.array.copy())))
    scales, codes, *_ = (array for step, array in seen if step == 0)
    x = parameters["x"] / np.sqrt(np.mean(parameters["x"] ** 2, 1, keepdims=True)) * parameters["gain"]
    decoded = (codes.reshape(5, 4, 32) * scales[..., None]).reshape(5, 128)
    np.testing.assert_allclose(decoded, x, atol=0.51 * scales.max())


@seeds(220_000, 24, 300)
def test_quantising_gives_the_reference_however_it_is_joined(seed):
    """No sum comes before the rounding, so every tactic has to give the same codes."""
    random = Random(seed)
    sizes = {"n": random.choice([1, 7, 150])}
    x = given("x", random.choice([1, 6, 130, symbol("n", 1)]), random.choice([32, 96, 160]))
    made = random.choice([x, ops.maximum(x, -1), x - restore(ops.reduce(x, Op.MAX, [1]), [1], x.shape)])
    others = random.choice([{}, {"z": made * 2}, {"z": ops.reduce(made, Op.MIN, [random.randrange(2)])}])
    graph = graph_of(y=product(random.choice([by_blocks, by_tensor])(made)), **others)
    program = compile_for(graph, random.choice(RUNNABLE), Choices(seed=seed if seed % 3 else None))
    parameters = parameters_for(graph, sizes, seed)
    assert_close(run_guarded(program, parameters, sizes), graph, parameters, sizes)
    assert_close(run_program(program, graph, parameters, sizes), graph, parameters, sizes)


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_table_is_stored_whole_even_if_only_its_own_kernel_gathers_from_it(seed):
    graph = graph_of(y=ops.gather(normed(20), [given("at", 3, dtype=DType.i64)], 1))
    program = compile_for(graph, choices=Choices({"y": {"join": True}}, seed=seed))
    parameters = parameters_for(graph) | {"at": np.int64([5, 0, 127])}
    assert_close(run_guarded(program, parameters, {}), graph, parameters)
    assert [x.type.shape for x in program.steps[-1].stored] == [(20, 128), (20, 3)]


def test_no_choice_of_the_scheduler_is_explained_as_a_rule():
    assert set(CHOICE_ORDER) >= SWITCHES
