"""16-bit weights are rounded once, take half the memory, and are a choice for each layer."""

import numpy as np
import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.node import constant
from glasswork.passes.storage import choose_storage
from glasswork.program.slots import Home
from tests.support.compiled import (
    RUNNABLE,
    assert_close,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_graph,
    run_program,
)

FIRST = ops.contract(given("x", 5, 96), learned("w1", 96, 192), "mk,kn->mn")
SECOND = ops.contract(ops.maximum(FIRST, 0), ops.permute(learned("w2", 96, 192), [1, 0]), "mk,kn->mn")
GRAPH = graph_of({"first": FIRST, "second": SECOND}, y=SECOND)
HALVES = pytest.mark.parametrize("dtype", [DType.f16, DType.bf16], ids=lambda dtype: dtype.name)


def rounded(parameters, dtype, *names):
    return parameters | {name: parameters[name].astype(dtype.numpy).astype(np.float32) for name in names}


def weight_bytes(program):
    return sum(slot.nbytes for slot in program.main.slots(Home.WEIGHT, Home.PREPARED))


@HALVES
@pytest.mark.parametrize("target", RUNNABLE)
def test_the_result_is_that_of_rounded_weights_in_float32(dtype, target):
    program = compile_for(GRAPH, target, Choices(defaults={"weights": dtype.value}))
    parameters = parameters_for(GRAPH)
    assert_close(run_program(program, GRAPH, parameters), GRAPH, rounded(parameters, dtype, "w1", "w2"))
    assert weight_bytes(program) < 0.6 * weight_bytes(compile_for(GRAPH, target))


@HALVES
def test_one_layer_can_be_left_alone(dtype):
    choices = Choices({"first": {"weights": "float32"}}, defaults={"weights": dtype.value})
    parameters = parameters_for(GRAPH)
    got = run_program(compile_for(GRAPH, choices=choices), GRAPH, parameters)
    assert_close(got, GRAPH, rounded(parameters, dtype, "w2"))
    assert [choices.made[layer]["weights"] for layer in ("first", "second")] == ["float32", dtype.value]


@pytest.mark.parametrize("weights", ["bfloat16", "int4"])
def test_the_tables_and_rates_of_a_rotary_embedding_keep_their_bits(weights):
    places = ops.input_("places", DType.i64, (5,))
    words, cosines = (ops.gather(learned(name, 9, 32), [places], 0) for name in ("words", "cosines"))
    angles = ops.contract(given("at", 5, 1), learned("rates", 1, 32), "mk,kn->mn")
    y = words * words * ops.flip(cosines, [1]) + angles
    graph = graph_of({"words": words, "cosines": cosines, "angles": angles}, y=y)
    choose_storage(graph, find_target("x86-64"), choices := Choices(defaults={"weights": weights}))
    rounded = {layer for layer, made in choices.made.items() if made["weights"] != "float32"}
    assert rounded == ({"words"} if weights == "int4" else set())


def test_random_choices_never_round_a_weight():
    for seed in range(8):
        choices = Choices(seed=seed)
        compile_for(GRAPH, choices=choices)
        assert choices.made["first"]["weights"] == "float32"


def test_what_is_known_but_is_no_weight_keeps_its_bits():
    x, count = given("x", 2, 3000), ops.cast(ops.iota(3000), DType.f32)
    third = ops.full((3000,), constant(1 / 3, DType.f32))
    graph = graph_of(y=ops.contract(x, count, "mk,k->m"), z=ops.contract(third, x, "k,mk->m"))
    parameters = {"x": np.eye(2, 3000, 2997, np.float32)}
    got = run_graph(graph, parameters, choices=Choices(defaults={"weights": "bfloat16"}))
    assert_close(got, graph, parameters)


def test_the_windows_of_a_known_signal_are_not_spelled_out():
    windows = ops.window(learned("signal", 500), [0], [9], [1], [1])
    graph = graph_of(y=ops.contract(windows, given("x", 9), "nk,k->n"))
    choices = Choices(defaults={"weights": "float16"})
    assert weight_bytes(compile_for(graph, choices=choices)) == weight_bytes(compile_for(graph))
