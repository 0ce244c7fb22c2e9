"""The benchmark's six models as IR text, which holds no weights: `python -m tools.model_graphs` writes them.

They are kept in the repository, so that CI can compile the models without PyTorch or a download. A slow test
says when a change to the ONNX importer has made them stale.
"""

import lzma
from pathlib import Path

from benchmarks.models import NAMES, prepare
from glasswork.ir.graph import Graph
from glasswork.ir.guards import Assumptions
from glasswork.ir.parse import parse_graph
from glasswork.ir.text import format_graph
from glasswork.loading import open_source

FOLDER = Path(__file__).parent / "graphs"


def stored_text(name: str) -> str:
    return lzma.decompress(_file(name).read_bytes()).decode()


def stored_graph(name: str) -> Graph:
    return parse_graph(stored_text(name), name)


def current_text(name: str) -> str:
    """At the shapes that the benchmark times. Exports the model if it is missing."""
    model = prepare(name)
    shapes = {key: array.shape for key, array in model.feeds().items()}
    graph, _ = open_source(model.onnx_file).build(shapes, Assumptions({}))
    return format_graph(graph)


def _file(name: str) -> Path:
    return FOLDER / f"{name}.txt.xz"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in NAMES:
        _file(name).write_bytes(lzma.compress(current_text(name).encode()))
