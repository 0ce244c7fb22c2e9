import io
import sys

import pytest

from glasswork.support import console


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet_seconds", "is_shown"),
    [(Terminal, -1, True), (Terminal, 3600, False), (io.StringIO, -1, False)],
)
def test_progress_shows_only_on_a_terminal_and_after_a_while(monkeypatch, stream, quiet_seconds, is_shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys, "stderr", stream())
    with console.compile_progress() as progress:
        progress(3, 7)
    drawn = sys.stderr.getvalue()
    assert "3/7" in drawn if is_shown else drawn == ""


def test_a_long_compilation_shows_before_its_kernels_are_counted(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    with console.compile_progress(is_long=True):
        assert "0/?" in sys.stderr.getvalue()
