"""Plans across devices, as they are scheduled. No device is needed for that."""

import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.errors import DeviceError, ModelError
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.parse import parse_graph
from glasswork.ir.target import GpuLimits, gpu_target
from glasswork.ir.text import format_graph
from glasswork.program.program import CopyStep
from glasswork.program.slots import Home
from glasswork.schedule.across import schedule_across
from tests.support.compiled import given, graph_of, learned

A, B = "cuda:0", "cuda:1"
CPU, GPU = find_target("x86-64-v3"), gpu_target("sm_90", GpuLimits("cuda", 1024, 48 << 10, 32), units=100)
X = given("x", 8, 16)


def steps_of(graph, *, peers=True, **choices):
    targets = {"": CPU, "cpu": CPU, A: GPU, B: GPU}
    return schedule_across(graph, targets, lambda *_: peers, Choices(**choices)).plan.steps


def outline(graph, **how):
    steps = steps_of(graph, **how)
    return [
        f"{x.route} {x.device}" if isinstance(x, CopyStep) else f"{x.layers[0]} {x.device}" for x in steps
    ]


def relay():
    there = ops.exp(ops.copy(X, "cpu", A))
    return graph_of({"there": there, "move": (moved := ops.copy(there, A, B))}, y=-moved)


def test_peers_copy_directly():
    assert outline(relay()) == [f"upload {A}", f"there {A}", f"peer {B}", f"y {B}"]


@pytest.mark.parametrize(
    "how", [{"peers": False}, {"disabled": ["peer"]}, {"forced": {"move": {"peer": False}}}]
)
def test_otherwise_a_copy_goes_through_the_host(how):
    assert outline(relay(), **how) == [f"upload {A}", f"there {A}", "download cpu", f"upload {B}", f"y {B}"]


def test_a_copy_starts_when_its_value_is_ready_and_the_cpu_goes_last():
    here = ops.exp(X)
    early = ops.exp(ops.copy(X, "cpu", A))
    late = ops.contract(early, early, "mk,nk->mn")
    beside = -ops.copy(ops.copy(X, "cpu", A), A, "cpu")
    graph = graph_of(
        {"here": here, "early": early}, late=late, sent=ops.copy(early, A, B), beside=beside, h=here
    )
    order = outline(graph)
    assert order.index(f"early {A}") + 1 == order.index(f"peer {B}") < order.index(f"late {A}")
    assert order.index(f"late {A}") < order.index("beside cpu")


def test_weights_and_views_are_never_passed_on():
    weight = ops.copy(ops.exp(learned("w", 16)), "cpu", A)
    rows = ops.expand(ops.reshape(weight, (1, 16)), (8, 16))
    steps = steps_of(graph_of(y=ops.copy(X, "cpu", A) * rows))
    assert [[slot.home for slot in step.slots] for step in steps[:1]] == [[Home.INPUT, Home.PASSED]]
    assert {slot.home for step in steps[1:] for slot in step.slots} == {
        Home.PASSED,
        Home.PREPARED,
        Home.OUTPUT,
    }


def test_a_copy_writes_straight_into_an_output():
    (step,) = steps_of(graph_of(y=ops.copy(X, "file", A)))
    assert (step.route, step.source, [x.home for x in step.slots]) == (
        "file",
        "cpu",
        [Home.INPUT, Home.OUTPUT],
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (ops.copy(X, "cpu", A) + ops.copy(X, "cpu", B), "layer 'y': .* but found cuda:0 and cuda:1"),
        (
            ops.copy(ops.copy(X, "cpu", A), B, "cpu"),
            "layer 'y': it copies from cuda:1, but the value is on cuda:0",
        ),
    ],
)
def test_devices_are_checked(y, message):
    with pytest.raises(DeviceError, match=message):
        steps_of(graph_of(y=y))


@pytest.mark.parametrize(("source", "device"), [("cpu", "cuda"), ("cpu", "file"), ("reference", A), ("", A)])
def test_a_copy_names_its_devices_in_full(source, device):
    with pytest.raises(DeviceError, match="a copy is between devices such as"):
        ops.copy(given("x", 2, dtype=DType.i8), source, device)


def test_a_copy_survives_the_text_form():
    text = format_graph(relay())
    assert parse_graph(text, "m").outputs == relay().outputs
    with pytest.raises(ModelError, match=r"line \d+: a copy is between .* not 'abacus'"):
        parse_graph(text.replace(B, "abacus"), "m")
