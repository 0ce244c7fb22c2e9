"""The benchmark's six models as IR text, which holds no weights: `python -m tools.model_graphs` writes them.

They are kept in the repository, so that CI can compile the models without PyTorch or a download. A slow test
says when a change to the ONNX importer has made them stale.
"""

import lzma
from pathlib import Path

from benchmarks.models import NAMES, prepare
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import format_graph
from glasswork.loading import open_source

FOLDER = Path(__file__).parent / "graphs"
# Symbols make a kernel's indices wider and its remainders variable. Only MiniLM's file has them.
ANY_SHAPE = "minilm-any-shape"
GRAPHS = (*NAMES, ANY_SHAPE)


def stored_text(name: str) -> str:
    return lzma.decompress(_file(name).read_bytes()).decode()


def stored_graph(name: str) -> Graph:
    return parse_graph(stored_text(name), name)


def current_text(name: str) -> str:
    """At the shapes that the benchmark times, but for `ANY_SHAPE`. Exports the model if it is missing."""
    model = prepare("minilm" if name == ANY_SHAPE else name)
    shapes = {key: array.shape for key, array in model.feeds().items()}
    if name == ANY_SHAPE:
        shapes = dict.fromkeys(shapes, (symbol("batch"), symbol("length")))
    graph, *_ = open_source(model.onnx_file).segment(None, shapes, Assumptions({"batch": 2, "length": 77}))
    return format_graph(graph)


def _file(name: str) -> Path:
    return FOLDER / f"{name}.txt.xz"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in GRAPHS:
        _file(name).write_bytes(lzma.compress(current_text(name).encode()))
