import numpy as np

from glasswork.debug.sides.stand_ins import StandIns
from glasswork.graph import activations, norms, products
from glasswork.ir.guards import Assumptions
from glasswork.ir.op import PARAMETERS
from glasswork.reference import interpret
from tests.support.compiled import given, graph_of, learned


def test_a_deep_network_neither_overflows_nor_fades():
    x, assume = given("x", 4, 64), Assumptions()
    for k in range(40):
        wide = products.matmul(x, learned(f"up{k}", 64, 512), assume)
        statistics = (learned(f"{name}{k}", 512) for name in ("scale", "shift", "mean", "variance"))
        wide = activations.relu(norms.batch_norm(wide, *statistics, 1e-5, assume))
        x = x + products.matmul(wide, learned(f"down{k}", 512, 64), assume)
    graph = graph_of(y=x)
    stand_ins = StandIns(graph, {})
    y = interpret(graph, {n.attrs["name"]: stand_ins.of(n) for n in graph.nodes if n.op in PARAMETERS})["y"]
    assert np.abs(y).max() < 1e6
    assert y.std(axis=0).mean() > 0.01 * y.std()  # The input still has a say.
