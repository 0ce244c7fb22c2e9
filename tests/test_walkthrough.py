"""The walk-through's code runs, and prints what the page shows."""

import doctest
import re
import shlex
import sys
from pathlib import Path

from glasswork.cli import execute

PAGE = Path(__file__).parents[1] / "docs" / "walkthrough.md"
REGISTER = re.compile(r"%(ymm\d+|r[abcd]x|r[sd]i|rbp|r\d+)(?![\w.])")  # LLVM's versions may differ in these


def is_excerpt(shown, printed):
    """Tells whether the two are the same but for white space and registers. `...` stands for any text."""
    shown, printed = (REGISTER.sub("%register", text) for text in (shown, printed))
    return doctest.OutputChecker().check_output(
        shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )


def test_the_walkthrough_is_true(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    names, checked = {}, 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        shown = block
        if language == "console":
            command, _, shown = block.partition("\n")
            assert execute(shlex.split(command.removeprefix("$ glasswork "))) == 0
        printed = capsys.readouterr().out
        assert is_excerpt(shown, printed), f"The page shows:\n{shown}\nbut the output is:\n{printed}"
        checked += 1
    assert checked == 8


def test_an_excerpt_may_leave_out_only_what_it_marks():
    printed = "vmovups (%rbx), %ymm7\naddq $64, %rbx\njne .LBB0_3\n"
    assert is_excerpt("vmovups (%r9), %ymm1\n...\njne .LBB0_3\n", printed)
    assert not is_excerpt("vmovups (%rbx), %ymm7\njne .LBB0_3\n", printed)
    assert not is_excerpt("...\naddq $32, %rbx\n...\n", printed)
