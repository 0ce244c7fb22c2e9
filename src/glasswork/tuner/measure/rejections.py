"""Reports rejected candidates, and keeps each: the model as IR text, its choices, a command to run them."""

from __future__ import annotations

import hashlib
import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from glasswork.engine.tactics import Tactics, describe_target, write_tactics
from glasswork.ir.choices import Json, Layers, merged
from glasswork.ir.index import evaluate
from glasswork.ir.text import format_graph
from glasswork.support.console import warn
from glasswork.support.wording import shape_text
from glasswork.tuner.measure.builds import Build, Builder, Case
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Rejection

_MOST_WARNINGS = 5


class Rejections:
    def __init__(self, progress: Progress) -> None:
        self.found: list[Rejection] = []
        self._progress = progress

    def add(
        self,
        build: Build,
        layer: str,
        reason: str,
        change: Mapping[str, Json] | None = None,
        case: Case | None = None,
    ) -> None:
        """Records that the build, with a `change` to the layer's choices, failed in `case`."""
        case = case or max(build.choices, key=lambda each: layer in build.choices[each].made)
        choices = merged(build.choices[case].made, {layer: change} if change else {})
        complaint = f"a candidate for {layer} was rejected, since {reason}"
        folder = _keep(build.builder, case, choices, complaint)
        self.found.append(Rejection(layer, reason, folder))
        self._progress.rejected = len(self.found)
        if len(self.found) <= _MOST_WARNINGS:
            self._progress.clear()
            warn(complaint + (f". It is kept in {folder}." if folder else "."))


def _keep(builder: Builder, case: Case, choices: Layers, complaint: str) -> Path | None:
    """Writes the files that reproduce a rejection, and returns their folder unless that fails."""
    if (cache := builder.options.cache_folder()) is None:
        return None
    text = format_graph(case.graph)
    name = hashlib.sha256(json.dumps([text, choices], sort_keys=True).encode()).hexdigest()[:16]
    folder = cache.absolute() / "rejected" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.gw").write_bytes(text.encode())
        write_tactics(folder / "tactics.json", Tactics(choices, None, describe_target(builder.target)))
        report = f"{complaint}\n\nTo run it:\n{_command(builder, case)}\n"
        (folder / "report.txt").write_bytes(report.encode(errors="backslashreplace"))
    except OSError:
        return None
    return folder


def _command(builder: Builder, case: Case) -> str:
    command = ["glasswork", "run", "model.gw", "--tactics", "tactics.json", "--check"]
    cpu = ["--target", builder.options.target, "--threads", str(builder.threads)]
    command += [*(["--device", builder.gpu.name] if builder.gpu else cpu), "--no-tuned"]
    for node in case.graph.inputs:
        shape = shape_text(evaluate(dim, case.calls[0].sizes) for dim in node.shape)
        command += ["--shape", f"{node.attrs['name']}={shape}"]
    return shlex.join(command)
