"""Defines `glasswork explain`, which prints what the viewer's Kernels view shows for one layer."""

from __future__ import annotations

import json
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from glasswork.cli.flags import declare_trace, model_flags, take_options
from glasswork.cli.recording import record_model, recording_path, refuse_model_flags
from glasswork.errors import OptionError
from glasswork.ir.choices import Json
from glasswork.support.console import ERROR_STATUS
from glasswork.support.outputs import declare_input
from glasswork.support.wording import count, duration, listing, printable

_EPILOG = (
    "MODEL is a trace, or a model to compile, run and record first, to which the flags of `run` apply. "
    "LAYER is a layer's name, or a part of it that no other name has."
)
_WIDEST = 110  # columns of a reason


@click.command("explain", epilog=_EPILOG)
@model_flags
@click.argument("layer")
def explain(**flags: Any) -> int:
    """Say why a layer was compiled as it was, and how to force something else."""
    from glasswork.trace.file import is_trace
    from glasswork.trace.reader import read_trace
    from glasswork.view.explaining import explain_layer

    declare_input(path := Path(flags["model"]))
    with ExitStack() as stack:
        if is_trace(path):
            refuse_model_flags(flags)
            status = 0
        else:
            declare_trace(flags["trace"] and Path(flags["trace"]))
            verb, path = _verb(flags), recording_path(flags, stack)
            if (status := record_model(flags, path, verb)) == ERROR_STATUS:
                return status
        found = explain_layer(read_trace(path), flags["layer"], flags["model"])
    click.echo(json.dumps(found, indent=2) if flags["as_json"] else "\n".join(_lines(found)))
    return status


def _verb(flags: dict[str, Any]) -> str:
    """Returns the command that records the model. What this machine cannot run is only compiled."""
    from glasswork.engine.places import find_place

    options = take_options(dict(flags))
    if options.device == "reference":
        raise OptionError("explain is about kernels, and the reference device has none.")
    return "run" if options.device != "cpu" or find_place(options).can_run else "compile"


def _lines(found: Json) -> Iterator[str]:
    layer, choices = found["layer"], found["choices"]
    yield click.style(printable(layer), bold=True)
    for step in found["steps"]:
        yield from _wrapped(_step_text(step, layer))
    for segment in found["segments"]:
        yield from _wrapped(
            f"a segment begins here: {_time_text(segment)}; runs {listing(segment['layers'])}"
        )
    if not found["steps"] and not found["segments"]:
        yield "    No kernel computes it. It is a view, a constant or an input, or was simplified away."
    if not choices:
        yield "    No choice is made under its name."
    # A layer may be dozens of operations, so only its own choices are shown in full, and some tactic.
    offered = [x for x in choices if x["offered"] and not x["is_rule"]]
    full = [x for x in offered if x["layer"] == layer]
    if all(x["name"] != "tactic" for x in full):
        full += [x for x in offered if x["name"] == "tactic"]
    for choice in full:
        yield ""
        yield from _in_full(choice, layer)
    yield from _in_short("Its parts' choices", [x for x in offered if x not in full], layer)
    yield from _in_short("Not on offer", [x for x in choices if not x["offered"]], layer)
    rules = [x for x in choices if x["is_rule"]]
    for choice in rules:
        yield from ["", click.style("Rules", bold=True)] if choice is rules[0] else []
        notes = [*_origin(choice), *map(printable, choice["force"])]
        yield f"  {_title(choice, layer)}  {click.style('  '.join(notes), dim=True)}"
    if part := next((x["layer"] for x in offered if x not in full), None):
        yield f"\nFor a part's alternatives, name it in place of the layer, as in {printable(part)!r}."


def _time_text(cost: Json) -> str:
    if cost["ms"] is None:
        return "not timed"
    trips = f" in {count(cost['trips'], 'trip')}" if cost["trips"] > 1 else ""
    return f"{duration(cost['ms'] / 1e3)}{trips}, {cost['share']:.1%} of all kernels' time"


def _step_text(step: Json, layer: str) -> str:
    when = "once, at load" if step["at_load"] else _time_text(step)
    first, *others = step["layers"]
    company = f", with {count(len(others), 'other layer')}" if others else ""
    whose = company if layer == first or layer.startswith(f"{first}/") else f", in the kernel of {first}"
    return f"step {step['step']}: {when}; stores {step['type']}{whose}"


def _in_full(choice: Json, layer: str) -> Iterator[str]:
    yield "  ".join([_title(choice, layer), *_origin(choice)])
    if choice["name"] == "tactic":
        yield f"    {json.dumps(choice['value'])}"
    yield from _wrapped(choice["reason"])
    yield from (click.style(f"    {printable(flag)}", dim=True) for flag in choice["force"])


def _in_short(heading: str, choices: Sequence[Json], layer: str) -> Iterator[str]:
    """Yields a paragraph for each group of choices that have one value for one reason."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for x in choices:
        groups.setdefault((x["name"], _value_text(x["value"]), x["reason"]), []).append(_role(x, layer))
    yield from ["", click.style(heading, bold=True)] if groups else []
    for (name, value, reason), roles in groups.items():
        parts = f" for {listing(x or 'the layer' for x in roles)}" if any(roles) else ""
        yield f"  {click.style(printable(f'{name} {value}'.strip()), fg='cyan')}{printable(parts)}"
        yield from _wrapped(reason)


def _title(choice: Json, layer: str) -> str:
    title = printable(f"{choice['name']} {_value_text(choice['value'])}".strip())
    role = printable(_role(choice, layer))
    return click.style(title, fg="cyan", bold=True) + (role and f" for {role}")


def _role(choice: Json, layer: str) -> str:
    return str(choice["layer"]).removeprefix(layer)


def _origin(choice: Json) -> list[str]:
    return [] if choice["origin"] == "default" else [f"({printable(choice['origin'])})"]


def _value_text(value: Json) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "" if value is None or isinstance(value, dict) else str(value)


def _wrapped(text: str) -> list[str]:
    width, indent = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST), "    "
    return textwrap.wrap(
        printable(text), width, initial_indent=indent, subsequent_indent=indent, break_long_words=False
    )
