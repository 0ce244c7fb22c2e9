"""The guide's scripts run, and its commands print what it says, on any machine and under any defaults."""

import re
import shlex
import sys
from pathlib import Path

from glasswork.cli import execute

GUIDE = Path(__file__).parents[2] / "docs" / "debugging.md"
LABEL_WIDTH = 9
# What these lines say must hold to the letter. The figures in the others depend on the CPU and the defaults.
EXACT = ("inputs", "culprit", "fix", "part", "saved", "next")
NUMBER = r"-?\b\d[\d,]*(\.\d+)?(e-\d+)?\b"


def claims(output):
    """Each line under its label, without what may vary. `...` stands for lines that are left out."""
    label = None
    for line in output.splitlines():
        if line.startswith("test "):
            yield "test", re.sub(NUMBER, "N", line)
        elif line != "...":
            label, text = line[:LABEL_WIDTH].strip() or label, line[LABEL_WIDTH:].strip()
            text = re.sub(r" \(.*threads?\)| \(.*cache\)|; the worst.*|(?<=\d) [mu]?s\b", "", text)
            yield label, text if label in EXACT else re.sub(NUMBER + r"(?![\d.]*  in )", "N", text)


def is_true(shown, printed):
    """Whether the lines shown were all printed, in that order."""
    remaining = claims(printed)
    return all(claim in remaining for claim in claims(shown))


def test_the_guide_is_true(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    statuses, names = [], {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        command, _, shown = block.partition("\n")
        statuses.append(execute(shlex.split(command.removeprefix("$ glasswork "))))
        printed = capsys.readouterr().out
        assert is_true(shown, printed), f"The guide should show:\n{command}\n{printed}"
    assert statuses == [1, 1, 0, 1, 1, 1, 1, 1]


def test_other_figures_leave_the_guide_true_and_other_findings_do_not():
    shown = "layer    fc3 is wrong: 248 of 512\n...\nranked   1.00  in 6 of 6\npart     1 of 7 nodes\n"
    assert is_true(shown, "test 1, 3 nodes: good\n" + shown.replace("248", "1,250").replace("6", "7"))
    for true, untrue in (("fc3", "fc2"), ("1.00", "0.91"), ("1 of 7", "2 of 7"), ("ranked", "listed")):
        assert not is_true(shown, shown.replace(true, untrue))
