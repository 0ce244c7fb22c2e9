"""`python -m benchmarks.gpu`: a matrix product, a softmax and the six models on a GPU, beside PyTorch.

Both engines are in this process, and take turns. Each call is timed until its result is complete. The two
kernels' operands and results stay on the GPU, and a model's go from and to the host.
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import click
import numpy as np

import glasswork as gw
from benchmarks.__main__ import COUNT, run_command
from benchmarks.measure import times
from benchmarks.models import NAMES, TOLERANCE, Array, BenchmarkError, prepare
from benchmarks.reporting.report import milliseconds, speedup, table
from benchmarks.reporting.results import command_line, describe_versions
from benchmarks.stats import interleave, ratios, relative_error
from benchmarks.worker import time_round
from glasswork.devices.gpus import find_gpu
from glasswork.ir.devices import gpu_name

CASES = ("matmul", "softmax", *NAMES)
SOFTMAX_ROW = 1024


class Contest(NamedTuple):
    title: str
    ours: Callable[[], Any]  # Both give what NumPy can read once it is on the host.
    theirs: Callable[[], Any]
    expected: Array
    rate: Callable[[float], str] = lambda seconds: ""


class Peer:
    """Eager PyTorch in full float32, on the same GPU if that is one that it has."""

    def __init__(self, device: str) -> None:
        import torch

        if device.startswith("cuda") and not torch.cuda.is_available():
            raise BenchmarkError(f"PyTorch {torch.__version__} cannot use {device}: install a build for CUDA")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self.torch, self.device = torch, device if device.startswith("cuda") else "cpu"

    def put(self, array: Array) -> Any:
        return self.torch.from_numpy(array).to(self.device)

    def finished(self, tensor: Any) -> Any:
        if tensor.is_cuda:
            self.torch.cuda.synchronize(self.device)
        return tensor


def kernel(
    ours: Callable[..., Any], theirs: Any, shapes: Any, device: str, peer: Peer
) -> tuple[Any, Any, Array]:
    """The two calls, and the result that PyTorch gets in float64."""
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    jitted, here = gw.jit(ours, device=device), [gw.asarray(x).to_device(device) for x in arrays]
    gw.realize(*here)
    there = list(map(peer.put, arrays))

    def call() -> gw.Tensor:
        gw.realize(result := jitted(*here))
        return result

    return call, lambda: peer.finished(theirs(*there)), theirs(*(x.double() for x in there)).cpu().numpy()


def contest(case: str, size: int, device: str, peer: Peer) -> Contest:
    if case == "matmul":
        calls = kernel(gw.matmul, peer.torch.matmul, [(size, size)] * 2, device, peer)
        return Contest(
            f"matmul {size}", *calls, lambda seconds: f"{2 * size**3 / seconds / 1e9:,.0f} GFLOP/s"
        )
    if case == "softmax":
        rows = -(-2 * size**2 // SOFTMAX_ROW)  # At the default size, they overflow an H100's cache.
        calls = kernel(gw.softmax, partial(peer.torch.softmax, dim=-1), [(rows, SOFTMAX_ROW)], device, peer)
        moved = 2 * 4 * rows * SOFTMAX_ROW
        return Contest(
            f"softmax {rows}x{SOFTMAX_ROW}", *calls, lambda seconds: f"{moved / seconds / 1e9:,.1f} GB/s"
        )
    return network(case, device, peer)


def network(name: str, device: str, peer: Peer) -> Contest:
    from benchmarks.export import RECIPES, Exportable

    model = prepare(name)
    feeds, loaded = model.feeds(), gw.load(model.onnx_file, device=device)
    module = Exportable(RECIPES[name]).eval().requires_grad_(False).to(peer.device)
    return Contest(
        name,
        lambda: loaded.run(feeds)[loaded.outputs[0].name],
        lambda: module(*map(peer.put, feeds.values())).cpu(),
        model.expected(),
    )


def race(contest: Contest, rounds: int, seconds: float) -> tuple[list[str], float]:
    """A row of the table, and Glasswork's error."""
    players: Mapping[str, Callable[[], Any]] = {"ours": contest.ours, "theirs": contest.theirs}
    for player in players.values():
        player()  # It compiles, or chooses its algorithms.
    found = interleave({name: partial(time_round, x, seconds) for name, x in players.items()}, rounds)
    error = relative_error(np.asarray(contest.ours()), contest.expected)
    ours, theirs = found["ours"], found["theirs"]
    gain = speedup(ratios(times(theirs), times(ours)))
    rate = contest.rate(median(times(ours)))
    return [contest.title, milliseconds(ours), milliseconds(theirs), gain, rate, f"{error:.1e}"], error


@click.command(context_settings={"show_default": True}, epilog=f"The cases: {', '.join(CASES)}.")
@click.argument("cases", nargs=-1, type=click.Choice(CASES), metavar="[CASE]...")
@click.option("--device", default="cuda", help="The GPU. On opencl, PyTorch runs on the CPU.")
@click.option(
    "--size", type=COUNT, default=4096, help="Of the matrices. The softmax has twice as many elements."
)
@click.option("--rounds", type=COUNT, default=5)
@click.option("--seconds", type=click.FloatRange(min=0), default=0.5, help="Of each turn.")
@click.option("--seeded", is_flag=True, help="Give the models random weights, which need no download.")
@click.option("--probe", is_flag=True, help="Only say which GPU would be used, or why there is none.")
def benchmark(
    cases: tuple[str, ...], device: str, size: int, rounds: int, seconds: float, seeded: bool, probe: bool
) -> None:
    """Times Glasswork on a GPU beside PyTorch, and prints Markdown.

    Exits with 1 if a result of Glasswork's is wrong, and with 2 on an error.
    """
    if (name := gpu_name(device)) is None:
        raise click.UsageError(f"--device must name a GPU, such as cuda or opencl:1, but is {device!r}.")
    target = find_gpu(name).target
    hardware = f"{name} is {target.cpu} ({target.name}, {target.features})"
    if probe:
        click.echo(hardware)
        sys.exit(0)
    versions = describe_versions(["torch"])  # so that a missing peer is found before anything is measured
    peer, rows, faults = Peer(name), [], []
    for case in cases or CASES:
        click.echo(f"measuring {case}", err=True)
        variant = f"{case}-seeded" if seeded and case in NAMES else case
        row, error = race(contest(variant, size, name, peer), rounds, seconds)
        rows.append(row)
        if error > TOLERANCE:
            faults.append(
                f"**Wrong:** {case}: Glasswork's error is {error:.1e}; the limit is {TOLERANCE:.0e}."
            )
    header = ["case", "Glasswork, ms", f"PyTorch on {peer.device}, ms", "speed-up", "rate", "error"]
    facts = f"- Command: `{command_line('benchmarks.gpu')}`\n- Hardware: {hardware}\n- Versions: {versions}"
    click.echo("\n\n".join([table(header, rows), *faults, facts]))
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    run_command(benchmark)
