"""Defines the commands `diff` and `replay`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from glasswork.cli.flags import FOUND, input_flag, json_flag, timeout_flag
from glasswork.support.system.processes import termination_as_interrupt

if TYPE_CHECKING:
    from glasswork.debug.traces.difference import Difference

_STATUS = "The exit status is 0 if nothing differs, 1 if something does, and 2 after an error."

_source = click.option("--source", is_flag=True, help="Add the differences in the generated code.")
_full = click.option("--full", is_flag=True, help="Leave nothing out of the report.")


@click.command("diff", epilog=f"A and B are traces, or folders of them. {_STATUS}")
@click.argument("a")
@click.argument("b")
@_source
@_full
@click.option("--time", is_flag=True, help="Run both in turns, and say which is faster.")
@click.option("--values", is_flag=True, help="Run both on the same data, and say where the values part.")
@click.option("--model", metavar="MODEL", help="Take the weights from this model, instead of seeding them.")
@input_flag
@click.option("--trust", is_flag=True, help="Run the code in the traces, which can do what any program can.")
@timeout_flag
@json_flag
def diff(
    a: str,
    b: str,
    *,
    source: bool,
    full: bool,
    time: bool,
    values: bool,
    model: str | None,
    inputs: tuple[str, ...],
    trust: bool,
    timeout: float,
    as_json: bool,
) -> int:
    """Compare two traces: their choices, kernels, times and values."""
    from glasswork.cli.workload import read_inputs
    from glasswork.debug.comparing import RunSettings, diff_gathered, recorded_inputs
    from glasswork.debug.traces.gathering import gather

    old, new = gather([a]), gather([b])
    given = read_inputs(recorded_inputs(old.trace, new.trace), inputs) if inputs else {}
    with termination_as_interrupt():
        run = RunSettings(time, values, model, trust, timeout)
        found = diff_gathered(old, new, run, given, source=source, full=full)
    return _report(found, as_json=as_json)


@click.command("replay", epilog=f"A FOLDER is one that GLASSWORK_TRACE has filled. {_STATUS}")
@click.argument("traces", nargs=-1, required=True, metavar="TRACE|FOLDER...")
@click.option(
    "--against",
    metavar="GIT_REV|PYTHON",
    help="Take the reference from this revision of Glasswork, or from this Python's copy of it.",
)
@_source
@_full
@timeout_flag
@json_flag
def replay(
    traces: tuple[str, ...], *, against: str | None, source: bool, full: bool, timeout: float, as_json: bool
) -> int:
    """Compile recorded graphs again, and compare the results."""
    from glasswork.debug import replaying

    with termination_as_interrupt():
        found = replaying.replay(*traces, against=against, source=source, full=full, timeout=timeout)
    return _report(found, as_json=as_json)


def _report(found: Difference, *, as_json: bool) -> int:
    from glasswork.debug.traces.description import describe

    click.echo(json.dumps(found.to_json(), indent=2) if as_json else "\n".join(describe(found)))
    return FOUND if found.differs else 0
