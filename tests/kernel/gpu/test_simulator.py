"""The simulator catches each kind of fault, shown on loops from which a safeguard has been taken."""

from dataclasses import replace

import pytest

from glasswork.kernel import loops as lp
from tests.support import simulated as simulator
from tests.support.gpu_graphs import GRAPHS, simulated
from tests.support.simulated import H100, FaultError


def edited(body, change):
    inner = (replace(x, body=edited(x.body, change)) if hasattr(x, "body") else x for x in body)
    return tuple(new for statement in inner for new in change(statement))


def without_barriers(x):
    return [] if isinstance(x, lp.Barrier) else [x]


def without_last_barrier(x):
    is_closed = isinstance(x, lp.Loop) and isinstance(x.body[-1], lp.Barrier)
    return [replace(x, body=x.body[:-1]) if is_closed else x]


def without_guards(x):
    return x.body if isinstance(x, lp.When) else [x]


def without_clamps(x):
    return [replace(x, least_of=x.least_of[:1]) if isinstance(x, lp.Let) else x]


def with_guarded_barriers(x):
    return [lp.When((1,), (x,)) if isinstance(x, lp.Barrier) else x]


def with_shifted_loads(x):
    is_input = isinstance(x, lp.Load) and x.access.buffer.startswith("b")
    return [replace(x, access=replace(x.access, index=x.access.index + 1)) if is_input else x]


def without_staging(x):
    return [] if isinstance(x, lp.Store) and x.access.buffer.startswith("staged") else [x]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (without_barriers, "another thread may be writing"),
        (without_last_barrier, "another thread may be reading"),
        (without_guards, "two threads at once|another thread may be writing"),
        (without_clamps, "leaves"),
        (with_guarded_barriers, "the group has parted"),
        (with_shifted_loads, "an access leaves"),
        (without_staging, "nothing has written"),
    ],
)
def test_a_planted_fault_is_caught(change, fault, monkeypatch):
    lower = simulator.lower

    def faulty(*arguments):
        loops = lower(*arguments)
        return replace(loops, body=edited(loops.body, change))

    monkeypatch.setattr(simulator, "lower", faulty)
    with pytest.raises(FaultError, match=fault):
        simulated(GRAPHS["matmul of inputs"], H100, sizes={"n": 75})
