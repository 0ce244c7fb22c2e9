"""The guide's scripts run, and its commands print what it says."""

import re
import shlex
import sys
from doctest import ELLIPSIS, OutputChecker
from pathlib import Path

from glasswork.cli import execute

GUIDE = Path(__file__).parents[2] / "docs" / "debugging.md"


def portable(text):
    """Without what depends on the machine: its name, its times, and the last digits of sums."""
    text = re.sub(r"^(model|compile|time) .*", r"\1", text, flags=re.MULTILINE)
    return re.sub(r"\b\d+\.\d+(e-\d+)?\b(?!  in )", "N", text)  # but for scores


def test_the_guide_is_true(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    statuses = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(block, {})
            continue
        command, _, shown = block.partition("\n")
        statuses.append(execute(shlex.split(command.removeprefix("$ glasswork "))))
        printed = portable(capsys.readouterr().out)
        assert OutputChecker().check_output(portable(shown), printed, ELLIPSIS), f"{command}\n{printed}"
    assert statuses == [1, 1, 0, 1, 1]
