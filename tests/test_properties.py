"""Random graphs and chains of layers, under default and under random choices, against the reference.

A failing test's id holds its seed: `random_case(seed)` or `random_chain(seed)` is the graph, and the same
seed draws its choices. `python -m tools.soak` runs these tests on fresh seeds.
"""

import json
import pickle
import random
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from glasswork.ir.choices import Choices
from glasswork.ir.index import evaluate
from glasswork.ir.text import format_graph
from glasswork.kernel import legality, tactic
from glasswork.reference import interpret
from glasswork.schedule import scheduler
from glasswork.trace.programs import program_from_json, program_to_json
from tests.support.compiled import (
    LEVELS,
    RUNNABLE,
    assert_close,
    assert_same_bits,
    compile_for,
    parameters_for,
    run_program,
    schedule_for,
)
from tests.support.guarded import run_guarded, run_guarded_at
from tests.support.random_attention import random_attention
from tests.support.random_chains import random_chain
from tests.support.random_graphs import assert_matches, direct_choices, random_case
from tests.support.seeds import seeds

MOST_SCRATCH = 32 << 20  # bytes


def target_of(seed):
    return RUNNABLE[seed % len(RUNNABLE)]


def through_json(data):
    return json.loads(json.dumps(data))


@contextmanager
def showing(case, target, choices):
    try:
        yield
    except Exception as error:
        error.add_note(
            f"{target}, sizes {case.sizes}\n{format_graph(case.graph)}\n{json.dumps(choices.made)}"
        )
        raise


def assert_right(case, target, choices):
    with showing(case, target, choices):
        program = compile_for(case.graph, target, choices)
        guarded = run_guarded(program, case.parameters, case.sizes)
        assert_matches(case, guarded)
        for threads in (1, 2, 5):
            assert_same_bits(run_program(program, case.graph, case.parameters, case.sizes, threads), guarded)


@seeds(0, 60, 660)
def test_default_choices_give_the_reference(seed):
    assert_right(random_case(seed), target_of(seed), direct_choices())


@seeds(10_000, 60, 720)
def test_random_choices_give_the_reference(seed):
    assert_right(random_case(seed), target_of(seed), direct_choices(seed=seed))


def scratch_bytes(program, sizes):
    return max((evaluate(step.scratch, sizes) for step in program.steps), default=0)


def assert_right_at_every_size(chain, target, choices):
    """The guarded run poisons the outputs and all that lies in the arena, and the real run must equal it."""
    with showing(chain, target, choices):
        program = compile_for(chain.graph, target, choices)
        smallest, *others = chain.sizes
        # A random tactic may hold hundreds of long rows in one task, which takes gigabytes.
        others = [x for x in others if choices.seed is None or scratch_bytes(program, x) <= MOST_SCRATCH]
        calls = [(parameters_for(chain.graph, sizes), sizes) for sizes in (smallest, *others)]
        for (parameters, sizes), guarded in zip(calls, run_guarded_at(program, calls), strict=True):
            for name, want in interpret(chain.graph, parameters, sizes).items():
                # Each of several layers may be off by 2e-5, and a small result comes from terms near 1.
                margin, place = 1e-4 * np.abs(want).max(initial=1), f"output {name!r} at {sizes}"
                np.testing.assert_allclose(guarded[name], want, 0, margin, err_msg=place, strict=True)
            assert_same_bits(run_program(program, chain.graph, parameters, sizes), guarded)


@seeds(100_000, 90, 1000)
def test_chains_give_the_reference_under_default_choices(seed):
    assert_right_at_every_size(random_chain(seed), target_of(seed), Choices())


@seeds(110_000, 30, 500)
def test_chains_give_the_reference_under_random_choices(seed):
    assert_right_at_every_size(random_chain(seed), target_of(seed), Choices(seed=seed))


def test_a_random_tactic_for_many_stages_keeps_its_scratch_memory_small():
    """The tiles of these stages have a common multiple of 960 along a batch of one."""
    chain = random_chain(seed := 25_237_976_620)
    program = compile_for(chain.graph, "x86-64-v3", Choices(seed=seed))
    assert scratch_bytes(program, chain.sizes[0]) <= MOST_SCRATCH


def fused_choices(seed):
    """Random fusion would seldom leave attention in one kernel, and that has choices of its own."""
    return Choices(seed=seed, defaults=dict.fromkeys(["inline", "recompute", "group"], True))


@seeds(120_000, 6, 150)
def test_attention_gives_the_reference_under_random_choices(seed):
    choices = fused_choices(seed) if seed % 4 else Choices()
    assert_right_at_every_size(random_attention(seed), target_of(seed), choices)


def assert_right_on(gpu, case, choices):
    with showing(case, gpu, choices):
        program = compile_for(case.graph, gpu, choices)
        first, second = (
            run_program(program, case.graph, case.parameters, case.sizes, target=gpu) for _ in "12"
        )
        assert_matches(case, first)
        assert_same_bits(second, first)


@seeds(70_000, 3, 25)
def test_default_choices_give_the_reference_on_a_gpu(seed, gpu):
    assert_right_on(gpu, random_case(seed), direct_choices())


@seeds(80_000, 3, 25)
def test_random_choices_give_the_reference_on_a_gpu(seed, gpu):
    assert_right_on(gpu, random_case(seed), direct_choices(seed=seed))


@seeds(130_000, 0, 3)
def test_attention_gives_the_reference_under_random_choices_on_a_gpu(seed, gpu):
    graph, sizes = random_attention(seed)
    program, parameters = compile_for(graph, gpu, fused_choices(seed)), parameters_for(graph, sizes[1])
    assert_close(run_program(program, graph, parameters, sizes[1], target=gpu), graph, parameters, sizes[1])


@seeds(20_000, 15, 150)
def test_any_mixture_of_two_sets_of_choices_gives_the_reference(seed):
    case, target, rng = random_case(seed), target_of(seed), random.Random(seed)
    mixture = {}
    for choices in (direct_choices(seed=seed), direct_choices(seed=rng.choice([None, -seed]))):
        schedule_for(case.graph, target, choices)
        for layer, values in through_json(choices.made).items():
            for name, value in values.items():
                if name not in mixture.setdefault(layer, {}) or rng.random() < 0.5:
                    mixture[layer][name] = value
    assert_right(case, target, direct_choices(mixture))


@seeds(30_000, 8, 60)
def test_turning_any_switches_off_gives_the_reference(seed):
    rng = random.Random(seed)
    disabled = rng.sample(sorted(scheduler.SWITCHES), rng.randint(1, len(scheduler.SWITCHES)))
    assert_right(random_case(seed), target_of(seed), direct_choices(disabled=disabled))


@seeds(40_000, 10, 90)
def test_replayed_choices_give_identical_code(seed):
    case, target = random_case(seed), LEVELS[seed % len(LEVELS)]
    first = direct_choices(seed=seed if seed % 3 else None)
    program = compile_for(case.graph, target, first)
    # A choice that was not recorded would now fall to another seed.
    second = direct_choices(through_json(first.made), seed=-seed)
    assert repr(compile_for(case.graph, target, second)) == repr(program)
    assert second.stale() == []
    assert second.made == first.made


@seeds(50_000, 8, 60)
def test_a_program_read_back_from_json_is_the_same(seed):
    case = random_case(seed)
    program = compile_for(case.graph, choices=direct_choices(seed=seed))
    traced = program_from_json(through_json(program_to_json(program)))
    copy = pickle.loads(pickle.dumps(replace(traced, kernels=program.kernels, driver=program.driver)))
    assert (copy.main, copy.prepared, copy.kernels) == (program.main, program.prepared, program.kernels)
    assert_matches(case, run_program(copy, case.graph, case.parameters, case.sizes))


@seeds(60_000, 50, 450)
def test_tactics_are_legal_and_survive_json(seed, monkeypatch):
    # A plan's own kernels read packed weights, so the ones that tactics are chosen for are caught on the way.
    asked, space_of = [], scheduler.tactic_space
    monkeypatch.setattr(scheduler, "tactic_space", lambda *pair: asked.append(pair) or space_of(*pair))
    plan = schedule_for(random_case(seed).graph, LEVELS[seed % len(LEVELS)], direct_choices(seed=seed)).plan
    assert len(asked) >= len(plan.steps)
    rng = random.Random(seed)
    for kernel, target in asked:
        space = space_of(kernel, target)
        for each in (space.default(), *(space.sample(rng) for _ in range(5))):
            legality.check(each, kernel)
            assert legality.decode(through_json(tactic.encode(each)), kernel) == each
