"""`python -m benchmarks.ulps`: the greatest error of each maths function, as compiled for this machine."""

from collections.abc import Callable, Iterable, Sequence

import click
import numpy as np

from benchmarks.exact import FUNCTIONS, Truth, every_float32, sample
from benchmarks.reporting.report import table
from benchmarks.reporting.results import describe_hardware
from glasswork.compiler.pipeline import compile_graph
from glasswork.devices.cpu.targets import can_run, find_target
from glasswork.execute.executable import Executable
from glasswork.execute.weights import WeightStore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import Array, DType
from glasswork.ir.graph import Graph
from glasswork.ir.node import make
from glasswork.ir.op import Op
from glasswork.support.cache import Cache

LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a")
BATCH = 1 << 14  # arguments per call: few enough that NumPy's temporaries stay in the cache
SAMPLES = {DType.f32: 1 << 24, DType.f64: 1 << 18}  # each float64 takes a call of mpmath


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([str(op) for op in FUNCTIONS]))
@click.option("--exhaustive", is_flag=True, help="Try every float32, except in pow. Minutes per function.")
def main(names: tuple[str, ...], exhaustive: bool) -> None:
    """Measures the named functions, or all of them, on each target that runs here, and prints Markdown."""
    targets = [name for name in LEVELS if can_run(find_target(name))]
    click.echo(f"Greatest error in ulps, on {describe_hardware()}.")
    for dtype in SAMPLES:
        rows = []
        for op in map(Op, names or FUNCTIONS):
            click.echo(f"measuring {op} in {dtype.value}", err=True)
            tries_all = exhaustive and dtype is DType.f32 and op is not Op.POW
            batches = every_float32(BATCH) if tries_all else sampled_batches(op, dtype)
            worst = worst_errors(op, batches, [compile_function(op, dtype, name) for name in targets])
            rows.append([op, "all" if tries_all else f"{SAMPLES[dtype]:,}", *(f"{e:.2f}" for e in worst)])
        click.echo("\n" + table([dtype.value, "arguments", *targets], rows))


def sampled_batches(op: Op, dtype: DType) -> Iterable[Sequence[Array]]:
    return zip(*(x.reshape(-1, BATCH) for x in sample(op, dtype, SAMPLES[dtype])), strict=True)


def worst_errors(
    op: Op, batches: Iterable[Sequence[Array]], functions: Sequence[Callable[..., Array]]
) -> Array:
    worst = np.zeros(len(functions))
    for arguments in batches:
        truth = Truth(op, arguments)
        results = [function(*arguments) for function in functions]
        distinct = {result.tobytes(): result for result in results}  # Targets mostly agree.
        errors = {bits: truth.errors(result).max() for bits, result in distinct.items()}
        worst = np.maximum(worst, [errors[result.tobytes()] for result in results])
    return worst


def compile_function(op: Op, dtype: DType, target: str) -> Callable[..., Array]:
    """For one batch, through the whole compiler, as a model's layer would go."""
    names = "xy" if op is Op.POW else "x"
    inputs = tuple(ops.input_(name, dtype, (BATCH,)) for name in names)
    graph = Graph(inputs, {"result": make(op, *inputs)})
    program = compile_graph(graph, find_target(target), Choices(), Cache(None))
    executable = Executable(program, {}, WeightStore(None), threads=1)
    return lambda *arguments: executable.run(dict(zip(names, arguments, strict=True)), {})["result"]


if __name__ == "__main__":
    main()
