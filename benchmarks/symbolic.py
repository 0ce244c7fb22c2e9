"""`python -m benchmarks.symbolic [NAME...]`: an image model's plan for any shape, beside its fixed plan.

Each is compiled alone from an empty cache, so neither takes the other's kernels or forms of weights.
"""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import onnx
from onnx import numpy_helper

import glasswork as gw
from benchmarks.__main__ import run_command
from benchmarks.models import ROOT, TOLERANCE, BenchmarkError, Model, prepare
from benchmarks.reporting.page import publish
from benchmarks.reporting.report import table
from benchmarks.reporting.results import command_line, describe_hardware
from benchmarks.stats import relative_error
from glasswork.support.memo import forget_kernels
from glasswork.support.timing import race

NAMES = ("resnet50", "mobilenetv2")
HEADER = ("model", "compiling, s: fixed", "any shape", "running, ms: fixed", "any shape", "ratio")
PAGE = ROOT / "docs" / "performance.md"
ANY_SHAPE = "1..4096x3x1..65536x1..65536"


def with_open_axes(model: Model, path: Path) -> Path:
    """Saves the model with its batch, height and width open. The exporter spelt out a batch of 1."""
    proto = onnx.load(model.onnx_file)
    graph = proto.graph
    for axis, name in ((0, "batch"), (2, "height"), (3, "width")):
        graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for tensor in (x for x in graph.initializer if x.name in shapes):
        tensor.CopyFrom(numpy_helper.from_array(np.r_[-1, numpy_helper.to_array(tensor)[1:]], tensor.name))
    onnx.save(proto, path)
    return path


def row(name: str, folder: Path) -> list[str]:
    model = prepare(name)
    path, feeds = with_open_axes(model, folder / f"{name}.onnx"), model.feeds()
    ((port, image),) = feeds.items()
    calls, seconds = [], []
    for k, shape in enumerate((image.shape, ANY_SHAPE)):
        forget_kernels()
        start = time.perf_counter()
        loaded = gw.load(path, shapes={port: shape}, cache=folder / f"{name}-{k}")
        seconds.append(time.perf_counter() - start)
        (result,) = loaded.run(feeds).values()
        if not relative_error(result, model.expected()) <= TOLERANCE:
            raise BenchmarkError(f"{name} is wrong with the shape {shape}")
        calls.append(partial(loaded.run, feeds))
    speed = race(*calls)
    ratio = f"{speed.ratio:.2f} ({speed.low:.2f} to {speed.high:.2f})"
    return [name, *(f"{x:.1f}" for x in (*seconds, speed.a_ms, speed.b_ms)), ratio]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--write", "publishes", is_flag=True, help="Rewrite the figures in docs/performance.md.")
def main(names: tuple[str, ...], publishes: bool) -> None:
    with TemporaryDirectory() as folder:
        rows = [row(name, Path(folder)) for name in names or NAMES]
    command = command_line("benchmarks.symbolic")
    text = f"{table(HEADER, rows)}\n\n- Command: `{command}`\n- Hardware: {describe_hardware()}"
    click.echo(text)
    if publishes:
        publish(PAGE, "symbolic", text)


if __name__ == "__main__":
    run_command(main)
