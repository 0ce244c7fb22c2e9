import subprocess
import sys
from pathlib import Path

# Seed 7 fails, seed 8 crashes, and the clock runs out after seed 9.
SCRIPT = """
import itertools, os, signal, types
from tools import soak

def check(seed):
    assert seed != 7, "wrong value"
    if seed == 8:
        os.kill(os.getpid(), signal.SIGKILL)

check.__module__ = "tests.test_properties"
soak._TESTS, soak.RUNNABLE = {"test_chains": check}, ()
soak.time = types.SimpleNamespace(monotonic=itertools.count(step=25).__next__)
soak.main(["--minutes", "1", "--first", "7"])
"""


def test_a_soak_outlasts_failures_and_says_how_to_repeat_them():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True)
    assert [line for line in done.stdout.splitlines() if line] == [
        "Starting at seed 7.",
        "AssertionError: wrong value",
        "Seed 7 failed: TEST_SEED=7 pytest tests/test_properties.py::test_chains",
        "Seed 8 ended with SIGKILL: TEST_SEED=8 pytest tests/test_properties.py::test_chains",
        "3 seeds ran, and 2 failed.",
    ]
    assert done.returncode == 1
