"""`python -m tools.cubins [MODEL]...` compiles every kernel of the benchmark's models for an H100.

It needs no GPU. It prints each model's use of registers, and exits with 1 if a kernel keeps anything in local
memory, which is where registers spill to.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.reporting.report import table
from glasswork.codegen.gpu_c import entry, join_sources, print_c
from glasswork.compiler.pipeline import schedule_graph
from glasswork.devices.cuda.compiler import compile_cubin
from glasswork.devices.cuda.discovery import cuda_target
from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.target import Target
from glasswork.kernel.backends import lower
from glasswork.kernel.tactic import encode
from glasswork.schedule.plan import Step
from tools.model_graphs import GRAPHS, stored_graph

BATCH = 16  # kernels in one source

_REPORT = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*\n"
    r".*Used (\d+) registers"
)


class Usage(NamedTuple):
    registers: int
    local_bytes: int  # spilled, or on the stack for another reason


class Printed(NamedTuple):
    source: str
    launches: int
    step: Step  # one of those that use it


def h100() -> Target:
    return cuda_target("sm_90", "NVIDIA H100", units=132, max_threads=1024, shared_bytes=48 * 1024, warp=32)


def distinct_kernels(graph: Graph, target: Target) -> list[Printed]:
    """Those that run at load are among them."""
    scheduled = schedule_graph(graph, target, Choices())
    plans = [scheduled.plan, *(x for x in scheduled.prepared.values() if not isinstance(x, bytes))]
    steps = {
        (x.kernel, json.dumps(encode(x.tactic))): x
        for plan in plans
        for x in plan.steps
        if isinstance(x, Step)
    }
    lowered = ((lower(step.kernel, step.tactic, target.gpu), step) for step in steps.values())
    return [Printed(print_c(loops, target), len(loops.launches), step) for loops, step in lowered]


def usages(source: str, target: Target) -> dict[str, Usage]:
    """By the name of each kernel in the source, as the assembler reports them."""
    reports = _REPORT.findall(compile_cubin(source, target.name).log)
    return {name: Usage(int(used), max(int(stack), int(spills))) for name, stack, spills, used in reports}


def measure(batch: Sequence[Printed], target: Target) -> dict[str, Usage]:
    """For each source, the most that any of its launches takes."""
    found = usages(join_sources({str(k): x.source for k, x in enumerate(batch)}), target)
    each = ([found[entry(launch, str(k))] for launch in range(x.launches)] for k, x in enumerate(batch))
    return {
        x.source: Usage(*map(max, zip(*launches, strict=True)))
        for x, launches in zip(batch, each, strict=True)
    }


def compile_models(names: Sequence[str], target: Target) -> Iterator[tuple[str, list[tuple[Step, Usage]]]]:
    """The next model is lowered while NVRTC works on this one's kernels."""
    models: dict[str, list[Printed]] = {}
    batches: dict[str, Future[Mapping[str, Usage]]] = {}  # by source
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for name in names:
            models[name] = list({x.source: x for x in distinct_kernels(stored_graph(name), target)}.values())
            new = [x for x in models[name] if x.source not in batches]
            for start in range(0, len(new), BATCH):
                batch = new[start : start + BATCH]
                batches |= dict.fromkeys((x.source for x in batch), threads.submit(measure, batch, target))
        for name, kernels in models.items():
            yield name, [(x.step, batches[x.source].result()[x.source]) for x in kernels]


def main(names: Sequence[str]) -> int:
    if unknown := set(names) - set(GRAPHS):
        print(
            f"error: there is no model {min(unknown)!r}. The models are {', '.join(GRAPHS)}.", file=sys.stderr
        )
        return 2
    rows, faults = [], []
    for name, kernels in compile_models(names, h100()):
        spilling = [(step, usage) for step, usage in kernels if usage.local_bytes]
        most = max(usage.registers for _, usage in kernels)
        rows.append([name, str(len(kernels)), str(most), str(len(spilling))])
        faults += [
            f"{name}: layer {step.layers[0]!r} keeps {usage.local_bytes} bytes in local memory, beside "
            f"{usage.registers} registers, with the tactic {json.dumps(encode(step.tactic))}"
            for step, usage in spilling
        ]
    print(table(["model", "kernels", "most registers", "kernels that spill"], rows), *faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or GRAPHS))
