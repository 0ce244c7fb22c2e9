"""Keeps a rejected candidate: the model as IR text, the choices, and the command that runs them."""

from __future__ import annotations

import hashlib
import json
import shlex
from pathlib import Path

from glasswork.ir.choices import Layers
from glasswork.ir.index import evaluate
from glasswork.ir.text import format_graph
from glasswork.runtime.options import Options
from glasswork.runtime.tactics import Tactics, describe_target, write_tactics
from glasswork.runtime.wording import shape_text
from glasswork.tuner.builds import Builder, Case


def keep_evidence(
    options: Options, builder: Builder, case: Case, choices: Layers, complaint: str
) -> Path | None:
    """The folder, unless it cannot be written."""
    if (cache := options.cache_folder()) is None:
        return None
    text = format_graph(case.graph)
    name = hashlib.sha256(json.dumps([text, choices], sort_keys=True).encode()).hexdigest()[:16]
    folder = cache.absolute() / "rejected" / name
    command = ["glasswork", "run", "model.gw", "--tactics", "tactics.json", "--check"]
    command += ["--target", options.target, "--threads", str(builder.threads), "--no-tuned"]
    for node in case.graph.inputs:
        shape = shape_text(evaluate(dim, case.calls[0].sizes) for dim in node.shape)
        command += ["--shape", f"{node.attrs['name']}={shape}"]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.gw").write_bytes(text.encode())
        write_tactics(folder / "tactics.json", Tactics(choices, None, describe_target(builder.target)))
        report = f"{complaint}\n\nTo run it:\n{shlex.join(command)}\n"
        (folder / "report.txt").write_bytes(report.encode(errors="backslashreplace"))
    except OSError:
        return None
    return folder
