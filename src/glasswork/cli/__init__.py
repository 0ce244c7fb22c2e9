"""Implements the `glasswork` command. Internal.

However a command ends, it ends with an exit status and at most one message, never with a traceback.
"""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from glasswork.errors import Error
from glasswork.support.console import ERROR_STATUS, log
from glasswork.support.outputs import command
from glasswork.support.wording import printable

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as shells report an end by SIGINT and by SIGPIPE


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that its encoding lacks
    status = execute(sys.argv[1:])
    try:
        print(end="", flush=True)
    except OSError:
        # The failure was dealt with when it first happened. Python would meet it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def execute(arguments: Sequence[str]) -> int:
    """Returns the exit status: 0 if nothing was found, 1 for a mismatch, 2 for an error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
            return _dispatch(arguments)
    except KeyboardInterrupt:
        _say("Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:  # The reader has seen enough.
        return _BROKEN_PIPE
    except (Error, Warning) as error:  # A warning is raised under `python -W error`.
        _say(f"Error: {error}")
    except OSError as error:
        _say(f"Error: {error.filename or 'input or output failed'}: {error.strerror or error}.")
    except MemoryError as error:
        _say(f"Error: there is not enough memory. {error}")
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _say(
            f"Error: Glasswork has a bug: {type(error).__name__}: {error}\n"
            "Run it with PYTHONDEVMODE=1 for a traceback to report."
        )
    return ERROR_STATUS


def _dispatch(arguments: Sequence[str]) -> int:
    """Runs the command. `Command.main` would give Ctrl-C and a broken pipe the status of a mismatch."""
    import click

    from glasswork.cli.commands import glasswork

    try:
        with command(), glasswork.make_context("glasswork", list(arguments or ["--help"])) as context:
            return int(glasswork.invoke(context))
    except click.exceptions.Exit as done:  # after --help or --version
        return done.exit_code
    except click.UsageError as error:
        name = error.ctx.command_path if error.ctx else "glasswork"
        raise Error(f"{error.format_message()} See '{name} --help'.") from None


def _say(message: str) -> None:
    with suppress(OSError):
        log(f"{printable(message)}\n")
