"""Defines `glasswork devices`, which lists the devices and says why any is missing."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

import click

from glasswork.cli.flags import json_flag
from glasswork.errors import DeviceError, UnsupportedError
from glasswork.support.wording import count, printable


class _Entry(NamedTuple):
    name: str
    available: bool
    description: str  # what it is, or why it is not available
    memory_bytes: int | None = None
    note: str | None = None


@click.command()
@json_flag
def devices(as_json: bool) -> int:
    """List the devices, and say why any is missing."""
    entries = [_cpu(), *_gpus(), _Entry("reference", True, "NumPy: slow, for checking the others")]
    if as_json:
        click.echo(json.dumps({"devices": [entry._asdict() for entry in entries]}, indent=2))
        return 0
    width = max(len(entry.name) for entry in entries) + 2
    for name, available, description, memory_bytes, note in entries:
        label = click.style(name.ljust(width), fg="cyan", bold=available, dim=not available)
        memory = f", {memory_bytes / 2**30:.1f} GiB" if memory_bytes else ""
        click.echo(f"{label}{'' if available else 'not available: '}{printable(description)}{memory}")
        if note:
            click.echo(" " * width + note)
    return 0


def _cpu() -> _Entry:
    from glasswork.devices.cpu.targets import find_target
    from glasswork.support.system.host import memory_bytes

    try:
        target = find_target("native")
    except UnsupportedError as error:
        return _Entry("cpu", False, str(error))
    return _Entry("cpu", True, f"{target.cpu} ({target.name}), {count(target.cores, 'core')}", memory_bytes())


def _gpus() -> Iterator[_Entry]:
    from glasswork.devices.gpus import family, survey
    from glasswork.ir.devices import GPU_KINDS

    for kind in GPU_KINDS:
        (found, problem), note = survey(kind), family(kind).CAVEAT or None
        if problem:
            yield _Entry(kind, False, problem, None, note)
        for number, (name, (model, memory_bytes, driver)) in enumerate(found.items()):
            try:
                family(kind).check_compiler(number)
            except DeviceError as error:
                yield _Entry(name, False, str(error), None, note)
            else:
                yield _Entry(name, True, f"{model} ({driver})", memory_bytes, note)
