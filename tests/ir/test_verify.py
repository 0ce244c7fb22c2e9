import pytest

from glasswork.errors import ModelError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.graph import Graph
from glasswork.ir.index import symbol
from glasswork.ir.node import make
from glasswork.ir.op import Op
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import format_graph
from glasswork.ir.verify import verify

N = symbol("n")
X = ops.input_("x", DType.f32, (N,))
BACKWARDS = ops.input_("x", DType.f32, (symbol("n", 3, 2),))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph((X,), {}), "no outputs"),
        (Graph((), {"y": X}), "'x' is used, but is not in the list"),
        (Graph((X, -X), {"y": X}), "expected only inputs"),
        (Graph((X, X), {"y": X}), "two parameters are named 'x'"),
        (Graph((X,), {"y": ops.weight("x", DType.f32, (2,))}), "two parameters are named 'x'"),
        (Graph((X,), {"y": ops.weight("w", DType.f32, (N,))}), "needs a fixed shape"),
        (Graph((X,), {"y": make(Op.LOAD, buffer=0, index=(), dtype=DType.f32)}), "only inside a kernel"),
        (Graph((X,), {"y": ops.index(symbol("n", 1, 8))}), "'n' has two different ranges"),
        (Graph((BACKWARDS,), {"y": BACKWARDS}), "cannot range from 3 to 2"),
        (Graph((X,), {"y": X}, {X: ("a", "a")}), "lists the layer 'a' twice"),
    ],
)
def test_a_fault_is_found(graph, message):
    with pytest.raises(ModelError, match=message):
        verify(graph)


def test_a_symbol_of_no_shape_is_no_fault():
    graph = Graph((X,), {"y": ops.index(symbol("m", 0))})
    verify(graph)
    assert parse_graph(format_graph(graph), "text").outputs == graph.outputs
