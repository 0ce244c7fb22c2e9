"""`python -m benchmarks.overlap`: how much of each copy runs beside kernels, by the GPU's own timestamps.

One jitted function spans a GPU and the CPU. While the GPU works through a chain of products, an early value
goes to the CPU, is changed there, and comes back for the last step.
"""

import sys
from pathlib import Path

import click
import numpy as np

import glasswork as gw
from benchmarks.__main__ import COUNT, run_command
from benchmarks.reporting.report import table
from glasswork.devices.gpus import find_gpu
from glasswork.ir.devices import gpu_name
from glasswork.trace.reader import read_trace
from glasswork.trace.timeline import timeline

WARM_UPS = 3


def record(device: str, size: int, products: int, path: Path) -> bool:
    """Whether the recorded call's result is right."""

    @gw.jit
    def relay(x: gw.Tensor, w: gw.Tensor) -> gw.Tensor:
        hidden = x @ w
        aside = hidden.to_device("cpu") * 2
        for _ in range(products):
            hidden = hidden @ w
        return hidden + aside.to_device(device)

    x = np.random.default_rng(0).integers(-9, 9, (size, size)).astype(np.float32)
    shift = np.roll(np.eye(size, dtype=np.float32), 1, axis=1)  # so that the result is known exactly
    operands = [gw.realize(gw.asarray(each).to_device(device)) for each in (x, shift)]
    for _ in range(WARM_UPS):
        relay(*operands)
    with gw.record(path):
        result = relay(*operands)
    return np.array_equal(np.asarray(result), np.roll(x, products + 1, axis=1) + 2 * np.roll(x, 1, axis=1))


def rows(path: Path, device: str) -> list[list[str]]:
    trace = read_trace(path)
    tracks = {track.kind: track.events for track in timeline(trace).tracks if track.group == device}
    found = []
    for copy in tracks["copy"]:
        seconds = copy.end - copy.start
        beside = sum(max(0, min(copy.end, x.end) - max(copy.start, x.start)) for x in tracks["compute"])
        step = trace.compilations[copy.compilation].plan.steps[copy.step]
        found.append([step.kernel, f"{seconds * 1e3:.3f}", f"{beside * 1e3:.3f}", f"{beside / seconds:.0%}"])
    return found


@click.command(context_settings={"show_default": True})
@click.option("--device", default="cuda", help="The GPU.")
@click.option("--size", type=COUNT, default=4096, help="Of the matrices, and of what is copied.")
@click.option("--products", type=COUNT, default=12, help="In the chain.")
@click.option("--trace", type=click.Path(path_type=Path), default="overlap.gwtrace", help="To write.")
def benchmark(device: str, size: int, products: int, trace: Path) -> None:
    """Records a plan across a GPU and the CPU, and prints how much of each copy ran beside kernels.

    Exits with 1 if the result is wrong, and with 2 on an error.
    """
    if (name := gpu_name(device)) is None:
        raise click.UsageError(f"--device must name a GPU, such as cuda or opencl:1, but is {device!r}.")
    is_right = record(name, size, products, trace)
    click.echo(table(["copy", "ms", "ms beside kernels", "overlap"], rows(trace, name)))
    click.echo(
        f"\n{4 * size**2:,} bytes each way, on {find_gpu(name).target.cpu}. See: glasswork view {trace}"
    )
    if not is_right:
        click.echo("**Wrong:** the result is not what the products should give.")
    sys.exit(0 if is_right else 1)


if __name__ == "__main__":
    run_command(benchmark)
