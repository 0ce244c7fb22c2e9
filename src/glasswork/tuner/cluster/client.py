"""Spreads the kernels' searches over a dask.distributed cluster.

A machine gets one search at a time, however many workers it has, and only if they compile as this process
does. A search travels as IR text and JSON. One whose worker is lost goes back in the queue. However the
tuner ends, its searches are called off.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from glasswork.errors import OptionError
from glasswork.ir.text import format_graph
from glasswork.support.console import warn
from glasswork.support.counter import note_compiled
from glasswork.support.wording import count, listing
from glasswork.tuner.cluster.remote import Order, Reply, call_off, describe, serve
from glasswork.tuner.measure.bench import Bench
from glasswork.tuner.measure.builds import Build
from glasswork.tuner.progress import Progress
from glasswork.tuner.search.kernels import Outcome
from glasswork.tuner.search.scheduling import BudgetScheduler, Job, Turn

CONNECT_SECONDS = 10
_POLL_SECONDS = 0.1
_OVERDUE_SECONDS = 120  # past its allowance, after which a search is taken to be lost


class _Flight(NamedTuple):
    turn: Turn
    worker: str
    future: Any
    deadline: float


class Cluster:
    def __init__(self, address: str, target_name: str, threads: int) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise OptionError(
                "a cluster needs dask.distributed. "
                "Install Glasswork's extra 'cluster', or: pip install distributed"
            ) from None
        self._address, self._needs = address, (target_name, threads)
        try:
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise OptionError(f"no dask scheduler answers at {address!r}: {error}") from None
        self._failed: set[str] = set()
        self._flights: dict[str, _Flight] = {}  # by machine
        refusals = self._survey()
        if not self._workers:
            self.close()
            found = (
                f"Its {count(len(refusals), 'worker')}: {listing(sorted(set(refusals)))}." if refusals else ""
            )
            raise OptionError(f"the cluster at {address} has no worker like this machine. {found}".strip())

    def close(self) -> None:
        self._call_off()
        with suppress(Exception):
            self._client.close(timeout=CONNECT_SECONDS)

    def search(self, budget: BudgetScheduler, build: Build, bench: Bench) -> Iterator[tuple[Job, Outcome]]:
        """Yields each search's outcome. If no worker is left it warns, and `budget` keeps the rest.

        After Ctrl-C it still yields the best that the searches under way have found.
        """
        flights = self._flights
        try:
            while self._workers or flights:
                machines = {machine: worker for worker, machine in self._workers.items()}
                for machine in machines.keys() - flights.keys():
                    if turn := budget.take(len(machines)):
                        flights[machine] = self._send(turn, machines[machine], build, bench)
                if not flights:
                    return
                time.sleep(_POLL_SECONDS)
                bench.progress.show()
                yield from self._collect(budget, bench.progress)
            cause = "no worker is left"
        except KeyboardInterrupt:
            self._call_off()
            end = time.monotonic() + CONNECT_SECONDS
            with suppress(OSError, RuntimeError):
                while flights and time.monotonic() < end:
                    time.sleep(_POLL_SECONDS)
                    yield from self._collect(budget, bench.progress)
            raise
        except (OSError, RuntimeError) as error:
            cause = f"the scheduler is lost: {error}"
        while flights:
            budget.finish(flights.popitem()[1].turn, None)
        bench.progress.clear()
        warn(f"the search goes on here, and not at {self._address}, since {cause}.")

    def _call_off(self) -> None:
        """Asks the searches under way to end, since Dask cannot stop a task that has begun."""
        for flight in self._flights.values():
            with suppress(Exception):
                self._client.run(call_off, flight.future.key, workers=[flight.worker])

    def _survey(self) -> list[str]:
        """Finds each suitable worker's machine, and returns what is wrong with the others."""
        ours = describe(*self._needs)
        replies = self._client.run(describe, *self._needs, on_error="return")
        problems = {worker: _problem(reply, ours) for worker, reply in replies.items()}
        usable = [worker for worker in sorted(replies) if not problems[worker] and worker not in self._failed]
        self._workers: dict[str, str] = {worker: replies[worker]["machine"] for worker in usable}
        return [problem for problem in problems.values() if problem]

    def _send(self, turn: Turn, worker: str, build: Build, bench: Bench) -> _Flight:
        case, options = turn.job.site.case, build.builder.options
        parts = (
            format_graph(case.graph),
            sorted(case.donated),
            build.choices[case].made,
            sorted(options.disable),
            options.defaults,
        )
        setting = bench.target, bench.threads, bench.footprint
        ticket = f"tune-{os.urandom(8).hex()}"
        order = Order(json.dumps(parts), *setting, turn.job.assignment, ticket, turn.seconds, turn.trials)
        # In a closure, since dask would look into a tuple for tasks.
        future = self._client.submit(lambda: serve(order), workers=[worker], key=ticket)
        bench.progress.begin(f"{turn.job.assignment.layer} on {worker}")
        return _Flight(turn, worker, future, time.monotonic() + turn.seconds + _OVERDUE_SECONDS)

    def _collect(self, budget: BudgetScheduler, progress: Progress) -> Iterator[tuple[Job, Outcome]]:
        alive, flights = self._client.nthreads(), self._flights
        for machine, (turn, worker, future, deadline) in list(flights.items()):
            if not future.done() and worker in alive and time.monotonic() < deadline:
                continue
            reply = self._reply(future, worker, progress)
            del flights[machine]
            budget.finish(turn, reply.outcome if reply else None)
            if reply is None:
                self._failed.add(worker)
                self._survey()
                continue
            progress.trials += reply.trials
            for activity, seconds in reply.spent.items():
                progress.spent[activity] += seconds / max(1, len(set(self._workers.values())))
            for _ in range(reply.compiled):
                note_compiled()
            yield turn.job, reply.outcome

    def _reply(self, future: Any, worker: str, progress: Progress) -> Reply | None:
        try:
            reply: Reply = future.result(CONNECT_SECONDS if future.done() else _POLL_SECONDS)
        except Exception as error:
            future.cancel()
            progress.clear()
            cause = "is lost" if isinstance(error, TimeoutError) else f"failed ({error!r})"
            warn(f"the worker {worker} {cause}. Its kernel is searched again.")
            return None
        return reply


def _problem(reply: Any, ours: Mapping[str, Any]) -> str | None:
    if isinstance(reply, BaseException):
        return f"cannot run Glasswork ({type(reply).__name__})"
    if reply["compiler"] != ours["compiler"]:
        return "another version of Glasswork or LLVM"
    if reply["target"] != ours["target"]:
        return f"the target {reply['target']}, and not {ours['target']}"
    return "too few cores" if reply["cores"] < ours["cores"] else None
