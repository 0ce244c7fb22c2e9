import os
import select
import time
from pathlib import Path

import pytest

from glasswork.debug.search.trials import Kind, TrialResult, in_child, run_command
from glasswork.errors import BoundsError


def refuse(_):
    raise BoundsError("index 9")


@pytest.mark.parametrize(
    ("then", "kind", "words"),
    [
        (lambda _: TrialResult(Kind.GOOD, "fine"), Kind.GOOD, "fine"),
        (refuse, Kind.REFUSED, "index 9"),
        (lambda _: 1 / 0, Kind.CRASH, "ZeroDivisionError"),
        (lambda _: os.abort(), Kind.CRASH, "Abort"),
        (lambda _: exit(0), Kind.CRASH, "exit status 1"),
    ],
)
def test_however_a_child_ends_its_notes_come_back(then, kind, words):
    outcome, notes = in_child(lambda note: note(["größe"]) or then(note), 60)
    assert (outcome.kind, notes) == (kind, [["größe"]])
    assert words in outcome.reason


def test_a_child_that_hangs_is_ended():
    assert in_child(lambda _: time.sleep(600), 0.1)[0].kind is Kind.HANG


@pytest.mark.parametrize(
    ("command", "fails"),
    [("true", False), ("exit 125", None), ("exit 1", True), ("exit 126", True), ("kill -SEGV $$", True)],
)
def test_a_commands_status_is_its_verdict(command, fails):
    assert run_command(command, {"file": Path("x")}, 60).fails is fails


def test_a_command_that_hangs_is_ended_with_all_that_it_started(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    assert run_command("sleep 600 > {pipe} & wait", {"pipe": pipe}, 0.5).kind is Kind.HANG
    select.select([reader], [], [], 10)
    assert os.read(reader, 1) == b""  # With a writer still there, it would raise.
    os.close(reader)


@pytest.mark.parametrize("place", ["{file}", "'{file}'", '"{file}"', "''{file}\"\""])
def test_a_path_stays_one_word_inside_any_quotes(tmp_path, place):
    path = tmp_path / """it's "a" $HOME `b` {file} \\1; c"""
    assert not run_command(f"echo \\' '{{other}}' \"it's\" > {place}", {"file": path}, 60).fails
    assert path.read_text() == "' {other} it's\n"
