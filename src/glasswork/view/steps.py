"""Describes a compilation's steps with their times, by kernel and as cards."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from glasswork.ir.choices import Json
from glasswork.ir.dtype import DType
from glasswork.program.profile import CostTotal, StepCost, add_up, total
from glasswork.trace.model import Choice, Compilation, Kernel, Plan, Step, Trace
from glasswork.view.decisions import choices_by_layer, marks
from glasswork.view.drawing import Card
from glasswork.view.grouping import common_module

_CONTRACTS = re.compile(r"(reduced|block) = add\(\1, \w+ \* \w+\)")
_INTEGER_DOT = re.compile(r"dot\(.*elements=\(([iu](?:8|16)), ([iu](?:8|16))\)(, nibbles=\d|.*halves=True)?")
_COMPUTES = re.compile(r" = (?!load\(|constant\(|check\()\w+\(")


class Steps:
    """Numbers the plan's steps, and after them those that run at load."""

    def __init__(self, trace: Trace, compilation: Compilation) -> None:
        self._trace, self._compilation = trace, compilation
        self.plan: Plan | None
        self.plan, self.seconds = compilation.step_seconds() or (compilation.plan, [])
        self.running = self.plan.steps if self.plan else self._unplanned()
        self.all = (*self.running, *compilation.preparation)
        keys = (step.kernel for step in self.all if step.kind == "kernel" and step.kernel in trace.kernels)
        self.kernels = [trace.kernels[key] for key in dict.fromkeys(keys)]
        self._numbers = {kernel.key: k for k, kernel in enumerate(self.kernels)}

    def _unplanned(self) -> tuple[Step, ...]:
        """Returns steps for the kernels of a compilation that crashed before it had a plan."""
        layers = {x.kernel: x.layer or "" for x in self._compilation.phases if x.kernel}
        return tuple(Step("kernel", key, (x,), (), "", (), (), (), 0, 0, 0) for key, x in layers.items())

    @cached_property
    def choices(self) -> dict[str, list[Choice]]:
        return choices_by_layer(self._compilation)

    @cached_property
    def first_of_kernel(self) -> dict[str, int]:
        return {step.kernel: k for k, step in reversed(list(enumerate(self.all)))}

    @cached_property
    def owners(self) -> dict[str, int]:
        """Maps each layer to the step that does most for it. A view, in no step, goes with its first user."""
        rising = sorted(range(len(self.all)), key=lambda k: (k < len(self.running), self.all[k].flops, -k))
        owners = {layer: k for k in rising for layer in self.all[k].layers}
        if self.plan is None:  # Only the anchors are known, and the rest would be guesses.
            return owners
        products = [k for k in rising if k < len(self.running) and self.kinds[k] == "contraction"]
        owners |= {self.all[k].layers[0]: k for k in products}
        inherited: dict[int, int] = {}
        for number, node in reversed(list(self._compilation.history.graph().nodes.items())):
            owner = next((owners[x] for x in node.layers if x in owners), inherited.get(number))
            if owner is not None:
                inherited |= dict.fromkeys(node.inputs, owner)
                owners |= {layer: owner for layer in node.layers if layer not in owners}
        return owners

    @cached_property
    def kinds(self) -> list[str]:
        kinds = {kernel.key: _kind(kernel.stages) for kernel in self.kernels}
        return [kinds.get(x.kernel, "movement" if x.kind == "copy" else "custom") for x in self.all]

    @cached_property
    def layers(self) -> set[str]:
        """Returns the layers of the model's operations, and so none that only names a weight or an input."""
        nodes = self._compilation.graph.nodes.values()
        return {layer for node in nodes if node.is_operation for layer in node.layers}

    @cached_property
    def costs(self) -> list[StepCost]:
        """Returns each step's cost. Those that run at load count as one more segment, and take no time."""
        segments = self._compilation.segments
        places = {k: (number, x.trips) for number, x in enumerate(segments) for k in x.steps}
        times = dict(enumerate(self.seconds))
        return [
            StepCost(*places.get(k, (-1, 1)), times.get(k, 0.0), x.flops, x.traffic)
            for k, x in enumerate(self.all)
        ]

    def seconds_of(self, numbers: Sequence[int]) -> float | None:
        """Returns the time that the steps take in one call, over all their trips."""
        return total(self.costs, numbers).seconds if any(k < len(self.seconds) for k in numbers) else None

    def run_seconds(self) -> list[float]:
        return [run.end - run.start for run in self._compilation.runs if run.plan is self.plan]

    def describe(self) -> Json:
        """Returns the steps' document. `rows` add them up by kernel, and `by_layer` by their first layers."""
        is_late = [k >= len(self.running) for k in range(len(self.all))]
        kernels = [(is_late[k], x.kernel if x.kind == "kernel" else k) for k, x in enumerate(self.all)]
        rows = sorted(map(self._row, add_up(self.costs, kernels)), key=lambda row: row["at_load"])
        places = {k: place for place, row in enumerate(rows) for k in row["steps"]}
        by_layer = add_up(self.costs[: len(self.running)], [x.layers[0] for x in self.running])
        named = self.layers - {x.resumes_at for x in self._compilation.segments}
        named |= {layer for step in self.running for layer in step.layers}
        return {
            "rows": rows,
            "by_layer": list(map(self._figures, by_layer)),
            "segments": [
                self._figures(total(self.costs, x.steps)) | {"resumes_at": x.resumes_at}
                for x in self._compilation.segments
                if x.steps and len(self._compilation.segments) > 1
            ],
            "steps": [self._step(k) | {"row": places[k]} for k in range(len(self.all))],
            "owners": [(layer, k) for layer, k in self.owners.items() if layer in named],
            "ceilings": self._ceilings(rows),
        }

    def _step(self, number: int) -> Json:
        step = self.all[number]
        return {
            "layers": step.layers,
            "stage_layers": step.stage_layers,
            "line_layers": step.layer_of_stages_line,
            "tactic_site": step.tactic_site,
            "module": common_module(step.layers) if len(step.layers) > 1 else "",
            "type": step.type,
            "seconds": self.seconds[number] if number < len(self.seconds) else None,
            "trips": self.costs[number].trips,
            "flops": step.flops,
            "bytes": step.traffic,
            "tasks": step.tasks,
            "device": step.device,
        }

    def _figures(self, cost: CostTotal) -> Json:
        """Returns what some steps cost in one call. `main` is the slowest of them."""
        return {
            "steps": cost.steps,
            "main": max(cost.steps, key=lambda k: (self.costs[k].seconds, self.costs[k].flops)),
            "trips": cost.trips,
            "seconds": self.seconds_of(cost.steps),
            "flops": cost.flops,
            "bytes": cost.traffic,
        }

    def _row(self, cost: CostTotal) -> Json:
        first = self.all[number := cost.steps[0]]
        kernel = self._numbers.get(first.kernel)
        return {
            "kernel": kernel,
            "function": first.kernel if first.kind != "kernel" else None,
            "kind": self.kinds[number],
            "arithmetic": "float32" if kernel is None else self._arithmetic(self.kernels[kernel]),
            "tactic": None if kernel is None else self.kernels[kernel].tactic,
            "language": None if kernel is None else self.kernels[kernel].language,
            "is_copy": first.kind == "copy",
            "marks": [] if self.kinds[number] == "movement" else marks(first.layers, self.choices),
            "at_load": number >= len(self.running),
            **self._figures(cost),
        }

    def _arithmetic(self, kernel: Kernel) -> str:
        """Returns the ceiling that a kernel is set against: that of the dot product which it uses, if any."""
        found, target = _INTEGER_DOT.search(kernel.loops), self._compilation.request.target
        size = target.dot_size(DType[found[1]], DType[found[2]], is_small=bool(found[3])) if found else 1
        return {2: "int16", 4: "int8"}.get(size, "float32")

    def _ceilings(self, rows: Sequence[Json]) -> Json:
        """Returns the ceilings as measured for the plan's threads, or else for most. Across devices, None."""
        devices = {step.device for step in self.all}
        threads = self._compilation.request.options.get("threads")
        found = [x for x in self._trace.ceilings if {x.device} == devices]
        if not found:
            return None
        best = max(found, key=lambda x: (x.threads == threads, x.threads))
        used = {row["arithmetic"] for row in rows}
        integers = {name: rate for name, rate in best.integers.items() if name in used}
        flops = {"float32": best.flops_per_second, **integers}
        return {"flops": flops, "bytes": best.bytes_per_second, "threads": best.threads}

    def cards(self) -> list[Card]:
        cards = []
        for k, step in enumerate(self.running):
            kind, seconds = self.kinds[k], self.seconds_of([k])
            title = kind if step.kind == "kernel" else step.kind
            fused = f"  +{len(step.layers) - 1} fused" if len(step.layers) > 1 else ""
            trips = self.costs[k].trips
            lines = [step.type + fused, *[f"{trips:,} trips"] * (trips > 1)]
            cards.append(Card(k, title, kind, "", step.layers[0], lines, step.after, seconds))
        return cards


def _kind(stages: str) -> str:
    if _CONTRACTS.search(stages):
        return "contraction"
    return "reduction" if "reduced" in stages else "elementwise" if _COMPUTES.search(stages) else "movement"
