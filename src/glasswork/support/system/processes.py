"""Process groups, forks, time limits, signals, and a lock between processes."""

from __future__ import annotations

import faulthandler
import fcntl
import gc
import os
import resource
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

from glasswork.support.system.host import unpinned

OUT_OF_TIME = -signal.SIGALRM  # the exit status of a process that reached its time limit


class ProcessGroup:
    """Child processes that end together, with all that they have started, and never outlive this process.

    The group's leader is a shell that kills the group when its standard input closes, which happens however
    this process ends. A terminal's Ctrl-C does not reach the group, so the parent alone decides what to do.
    """

    def __init__(self) -> None:
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._members = [self._leader]

    def __enter__(self) -> ProcessGroup:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self, command: Sequence[str], **how: Any) -> subprocess.Popen[bytes]:
        """Starts a program in the group. The keywords are those of `subprocess.Popen`."""
        with unpinned():
            self._members.append(subprocess.Popen(command, process_group=self._leader.pid, **how))
        return self._members[-1]

    def fork(self, work: Callable[[], object]) -> int:
        """Calls `work` in a fork that belongs to the group, and returns the fork's exit status."""
        with warnings.catch_warnings():
            # Python warns of other threads. Glasswork's own locks and thread pool are made anew in a child.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            self._run_as_child(work)
        try:
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            raise

    def kill(self) -> None:
        """Kills whatever still runs, and waits for it. A second call does nothing."""
        if self._leader.returncode is None:  # Until it is waited for, no other group can get its number.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader.pid, signal.SIGKILL)
        while self._members:
            with suppress(BrokenPipeError), self._members.pop() as member:
                member.kill()  # It may have left the group.

    def _run_as_child(self, work: Callable[[], object]) -> NoReturn:
        try:
            os.setpgid(0, self._leader.pid)
            assert self._leader.stdin is not None
            self._leader.stdin.close()
            faulthandler.disable()
            gc.freeze()  # The parent's garbage may hold a GPU's memory, which only the parent can free.
            work()
            os._exit(0)
        finally:
            os._exit(1)


def limit_time(seconds: float | None) -> None:
    """Has the system end this process after `seconds`, even inside native code. None lifts the limit.

    A process with a limit is expected to crash now and then, so it also leaves no core dump.
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)


def describe_status(status: int) -> str:
    """Returns the name of the signal that ended a process, or else its exit status, in words."""
    return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP act as Ctrl-C, so that a cancelled job removes its temporary files."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under `nohup`
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@contextmanager
def user_lock(name: str) -> Iterator[None]:
    """Keeps out the user's other processes on this machine. The lock is released if its holder dies."""
    path = os.path.join(tempfile.gettempdir(), f"{name}-{os.getuid()}.lock")
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
