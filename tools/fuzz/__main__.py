"""`python -m tools.fuzz FORMAT` keeps one file for each kind of fault that it finds, and exits with 1."""

import faulthandler
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path
from random import Random

import click

import glasswork as gw
from tools.fuzz.formats import FORMATS, Format

_PATIENCE = 5  # seconds of the processor's time, for one file
_MEMORY = 8 << 30  # of address space, so that a file which asks for much does not take the machine's


class HangError(BaseException):
    """Not an `Exception`, which the code under test may catch."""


def _hang(*_: object) -> None:
    raise HangError(f"no end after {_PATIENCE} s")


def outcome(format: Format, path: Path) -> tuple[str, str]:
    """ "worked", "refused", or else a fault's kind and place. The second is the fault's message."""
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE)
    try:
        format.use(path)
    except (gw.Error, MemoryError):
        return "refused", ""
    except (Exception, HangError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((x for x in reversed(frames) if "/glasswork/" in x.filename), frames[-1])
        return f"{type(error).__name__} at {frame.filename.rpartition('/glasswork/')[2]}:{frame.lineno}", str(
            error
        )
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "worked", ""


@click.command(context_settings={"show_default": True})
@click.argument("name", type=click.Choice(list(FORMATS)))
@click.option("--files", default=2000, help="How many to try.")
@click.option("--seed", default=0)
@click.option(
    "--device", default="reference", help="For models. A compiled one takes a hundred times as long."
)
@click.option(
    "--folder",
    type=click.Path(path_type=Path),
    default="build/fuzz",
    help="After a crash, 'last' is the cause.",
)
def main(name: str, files: int, seed: int, device: str, folder: Path) -> None:
    faulthandler.enable()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    signal.signal(signal.SIGVTALRM, _hang)
    folder.mkdir(parents=True, exist_ok=True)
    counts = Counter[str]()
    with gw.options(cache=folder, tuned=False):
        format = FORMATS[name](folder, device)
        path = folder / f"last{format.suffix}"
        for number, contents in enumerate(islice(format.changed(Random(seed)), files)):
            path.unlink(missing_ok=True)  # The one before may still be mapped.
            path.write_bytes(contents)
            kind, message = outcome(format, path)
            if kind not in ("worked", "refused", *counts):
                click.echo(f"{path.rename(path.with_stem(f'{seed}-{number}'))}: {kind}: {message[:150]!r}")
            counts[kind] += 1
    worked, refused = counts["worked"], counts["refused"]
    click.echo(f"{worked} worked, {refused} were refused, and {files - worked - refused} found a fault.")
    sys.exit(0 if worked + refused == files else 1)


if __name__ == "__main__":
    main()
