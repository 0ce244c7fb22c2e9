"""`python -m tools.soak --minutes 60` runs the tests of random graphs on fresh seeds.

Each seed has a process of its own, so a crash or a hang costs one seed. It exits with 1 if any failed.
"""

import faulthandler
import multiprocessing
import random
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from inspect import signature
from itertools import count, cycle

import click

from tests import test_integer_products, test_properties
from tests.schedule import test_joining
from tests.support.compiled import RUNNABLE, compile_for, given, graph_of

_PATIENCE = 300  # seconds for one seed, enough for a busy machine
_MEMORY = 8 << 30  # bytes of address space, so that one seed cannot take the machine's
_TESTS = {
    name: test
    for module in (test_properties, test_integer_products, test_joining)
    for name, test in vars(module).items()
    if name.startswith("test_") and list(signature(test).parameters) == ["seed"]
}


def _try_seed(test: Callable[[int], None], seed: int) -> None:
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    signal.alarm(_PATIENCE)
    try:
        test(seed)
    except Exception as error:
        lines = "".join(traceback.format_exception_only(error)).splitlines()
        click.echo("\n".join([line[:150] for line in lines if line][:6]))
        sys.exit(1)


def exit_status(test: Callable[[int], None], seed: int) -> int | None:
    """Returns 0 if the test passes, and a signal's negated number if it crashes or hangs."""
    child = multiprocessing.get_context("fork").Process(target=_try_seed, args=(test, seed))
    child.start()
    child.join()
    return child.exitcode


@click.command(context_settings={"show_default": True})
@click.option("--minutes", default=1.0, help="How long to go on starting seeds.")
@click.option("--first", type=int, help="The first seed. It is random if left out.")
@click.option("-k", "word", default="chains", help="Runs in turn the tests whose names hold this.")
def main(minutes: float, first: int | None, word: str) -> None:
    names = [name for name in _TESTS if word in name]
    if not names:
        raise click.UsageError(f"no test has {word!r} in its name. The tests are {', '.join(_TESTS)}.")
    first = random.randrange(10**6, 10**12) if first is None else first
    click.echo(f"Starting at seed {first}.")
    for target in RUNNABLE:  # The children inherit the compiled drivers.
        compile_for(graph_of(y=given("x", 1) + 1), target)
    end, failed = time.monotonic() + 60 * minutes, 0
    for seed, name in zip(count(first), cycle(names)):
        if status := exit_status(_TESTS[name], seed):
            failed += 1
            verdict = f"ended with {signal.Signals(-status).name}" if status < 0 else "failed"
            path = _TESTS[name].__module__.replace(".", "/")
            click.echo(f"Seed {seed} {verdict}: TEST_SEED={seed} pytest {path}.py::{name}\n")
        if time.monotonic() > end:
            break
    click.echo(f"{seed - first + 1} seeds ran, and {failed} failed.")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
