"""Runs part of a test in the child of a fork."""

import multiprocessing

PATIENCE_S = 60


def in_forked_child(check):
    """Fails if `check` raises there, or hangs."""
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(PATIENCE_S)
    status = child.exitcode
    child.kill()
    child.join()
    assert status == 0, "the child hung" if status is None else f"the child exited with {status}"
