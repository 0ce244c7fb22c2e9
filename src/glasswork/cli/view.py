"""Defines `glasswork view`. A model is recorded in a child process, so the server never opens a device, and a
compilation that kills its process can still be looked at."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from glasswork.cli.flags import FOUND, declare_trace, model_flags, to_write
from glasswork.errors import OptionError, UnsupportedError
from glasswork.support.console import ERROR_STATUS
from glasswork.support.outputs import PAGE, TIMELINE, declare_input, writing
from glasswork.support.system.processes import termination_as_interrupt
from glasswork.support.wording import printable
from glasswork.support.workers import Installation

if TYPE_CHECKING:
    import socket

_EPILOG = (
    "MODEL is a trace, or a model to compile, run and record first, to which the flags of `run` apply. "
    "With TRACE2, the two are shown side by side. The variable BROWSER names a browser, or is `none`."
)
_NOT_FOR_RUN = {"model", "second", "port", "no_browser", "export", "perfetto", "as_json", "trace"}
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
            _refuse_model_flags(flags)
            path, status = Path(flags["model"]), 0
        else:
            for other in others:
                read_trace(other)  # A slip here should not cost a compilation.
            path = _recording_path(flags, stack)
            before, status = stamp(path), _record(flags, path)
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


def _run_flags() -> list[str]:
    """Returns the flags of `run` that were given, spelled out again."""
    context, words = click.get_current_context(), []
    for flag in context.command.params:
        name = str(flag.name)
        if name in _NOT_FOR_RUN or context.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
            continue
        assert isinstance(flag, click.Option)
        value = context.params[name]
        if flag.is_flag or flag.count:
            words += [flag.opts[-1]] * value if value else flag.secondary_opts
        else:
            words += [f"{flag.opts[-1]}={each}" for each in (value if flag.multiple else [value])]
    return words


def _refuse_model_flags(flags: dict[str, Any]) -> None:
    if given := _run_flags() + ["--trace"] * bool(flags["trace"]):
        raise OptionError(
            f"{given[0].partition('=')[0]} applies to a model, but {flags['model']} is a trace."
        )


def _recording_path(flags: dict[str, Any], stack: ExitStack) -> Path:
    from glasswork.trace.file import SUFFIX, is_folder

    name = Path(flags["model"]).stem + SUFFIX
    path = Path(flags["trace"] or stack.enter_context(tempfile.TemporaryDirectory(prefix="glasswork-")))
    if not is_folder(path):
        return path
    with suppress(OSError):  # Recording then says what is wrong.
        path.mkdir(parents=True, exist_ok=True)
    return path / name


def _record(flags: dict[str, Any], path: Path) -> int:
    """Returns the exit status of `run`, whose report goes to standard error."""
    python = Installation.current()
    command = python.command("-m", "glasswork", "run", f"--trace={path}", *_run_flags(), "--", flags["model"])
    # It is no worker: it stays in the foreground, where it can draw on the terminal and hear Ctrl-C.
    status = subprocess.run(command, env=python.environment(), stdout=2).returncode
    if status < 0:
        click.echo(f"Error: the process that compiled the model was ended by signal {-status}.", err=True)
    return status if status in (0, FOUND) else ERROR_STATUS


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
