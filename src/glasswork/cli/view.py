"""Defines `glasswork view`. A model is recorded in a child process, so the server never opens a device."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glasswork.cli.flags import declare_trace, model_flags, to_write
from glasswork.cli.recording import record_model, recording_path, refuse_model_flags
from glasswork.errors import OptionError, UnsupportedError
from glasswork.support.console import ERROR_STATUS
from glasswork.support.outputs import PAGE, TIMELINE, declare_input, writing
from glasswork.support.system.processes import termination_as_interrupt
from glasswork.support.wording import printable

if TYPE_CHECKING:
    import socket

_EPILOG = (
    "MODEL is a trace, or a model to compile, run and record first, to which the flags of `run` apply. "
    "With TRACE2, the two are shown side by side. The variable BROWSER names a browser, or is `none`."
)
_PORTS = click.IntRange(0, 65535)


@click.command("view", epilog=_EPILOG)
@click.option(
    "--port",
    type=_PORTS,
    metavar="N",
    help="The port on 127.0.0.1, or 0 for any. By default the variable PORT, or else a free one.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--export", **to_write(PAGE), metavar="F.html", help="Write the page as one file, and exit.")
@click.option(
    "--perfetto", **to_write(TIMELINE), metavar="F.json", help="Write the timeline for Perfetto, and exit."
)
@model_flags
@click.argument("second", metavar="[TRACE2]", required=False, type=Path)
def view(**flags: Any) -> int:
    """See what the compiler did to a model, and where the time goes."""
    from glasswork.trace.file import is_trace
    from glasswork.trace.reader import read_trace
    from glasswork.view.following import stamp
    from glasswork.view.server import listen

    writes = flags["export"] or flags["perfetto"]
    others = [flags["second"]] if flags["second"] else []
    _check_files(flags)
    if flags["export"] or not writes:
        _check_extra()
    with ExitStack() as stack:
        listener = None if writes else stack.enter_context(listen(_port(flags)))
        if is_trace(flags["model"]):
            refuse_model_flags(flags)
            path, status = Path(flags["model"]), 0
        else:
            for other in others:
                read_trace(other)  # A slip here should not cost a compilation.
            path = recording_path(flags, stack)
            before, status = stamp(path), record_model(flags, path)
            # After an error there is something to see only if the compiler got to work.
            if status == ERROR_STATUS and (stamp(path) == before or not read_trace(path).compilations):
                return ERROR_STATUS
        if listener:
            _serve([path, *others], listener, flags)
        else:
            _write([path, *others], flags)
    return status


def _check_extra() -> None:
    if find_spec("fast_sugiyama") is None:
        raise UnsupportedError(
            "the viewer lays out graphs with the package fast-sugiyama. "
            "Install Glasswork's extra 'view', or: pip install fast-sugiyama"
        )


def _port(flags: dict[str, Any]) -> int | None:
    port: int | None = flags["port"]
    if port is not None or not (text := os.environ.get("PORT")):
        return port
    try:
        return int(_PORTS(text))
    except click.BadParameter:
        raise OptionError(f"the variable PORT: expected 0 to {_PORTS.max}, but found {text!r}.") from None


def _check_files(flags: dict[str, Any]) -> None:
    from glasswork.trace.file import SUFFIX

    if flags["perfetto"] and flags["second"]:
        raise OptionError("--perfetto writes the timeline of one trace, but two are given.")
    for shown in filter(None, (flags["model"], flags["second"])):
        declare_input(Path(shown))
    declare_trace(flags["trace"] and Path(flags["trace"]))
    if (folder := Path(flags["model"])).is_dir():
        latest = max(folder.glob(f"*{SUFFIX}"), default=None)
        advice = f" Name a file in it, such as {latest}." if latest else ""
        raise OptionError(f"{folder}: expected a trace or a model, but found a folder.{advice}")


def _serve(paths: Sequence[Path], listener: socket.socket, flags: dict[str, Any]) -> None:
    from glasswork.view.following import TraceWatcher
    from glasswork.view.server import address, make_server, open_browser

    server, url = make_server(TraceWatcher(paths)), address(listener)
    with termination_as_interrupt(), suppress(KeyboardInterrupt):  # Ctrl-C is how this command ends.
        click.echo(json.dumps({"url": url}) if flags["as_json"] else f"The viewer is at {url} until Ctrl-C.")
        if not flags["no_browser"]:
            open_browser(url)
        server.run([listener])


def _write(paths: Sequence[Path], flags: dict[str, Any]) -> None:
    from glasswork.trace.reader import read_trace
    from glasswork.trace.timeline import chrome_trace
    from glasswork.view.documents import Documents, encode
    from glasswork.view.export import export_page

    traces = [read_trace(path) for path in paths]
    if flags["perfetto"]:
        with writing(flags["perfetto"], TIMELINE) as file:
            file.write(encode(chrome_trace(traces[0])))
    if flags["export"]:
        export_page(Documents(traces), flags["export"])
    written = {name: str(flags[name]) for name in ("export", "perfetto") if flags[name]}
    said = "\n".join(f"Wrote {printable(path)}" for path in written.values())
    click.echo(json.dumps(written) if flags["as_json"] else said)
