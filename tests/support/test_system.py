"""What is not portable Python lies in one package, and other systems fare as the README says."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import glasswork as gw
from glasswork.devices.cpu.driver import driver_source
from glasswork.devices.cpu.llvm import compile_object
from glasswork.devices.cpu.targets import find_target
from tests.support.tiny_models import python

PACKAGE = Path(gw.__file__).parent
# These names of `os` work on every system. Check another in Python's manual before adding it.
PORTABLE = (
    "DirEntry|O_RDONLY|O_WRONLY|PathLike|SEEK_END|W_OK|_exit|access|close|cpu_count|devnull|dup2?|environ|"
    "fdopen|fsdecode|fsencode|fspath|fstat|fsync|getcwd|getenv|getpid|listdir|lstat|makedirs|mkdir|open|path|"
    "pathsep|read|remove|rename|replace|rmdir|scandir|sep|stat|stat_result|strerror|unlink|urandom|utime|"
    "walk|write"
)
NOT_PORTABLE = re.compile(
    rf"""^\s*(import|from)\ (fcntl|resource|signal|select|termios|pwd)\b | ^\s*from\ (os|mmap)\ import
    | \bos\.(?!({PORTABLE})\b)\w+ | \bmmap\.(?!mmap\b)\w+ | \bCDLL\b | \btime\.(CLOCK|clock)_
    | \bsys\.platform | \bprocess_group= | ["']/(proc|sys)/""",
    re.MULTILINE | re.VERBOSE,
)


def test_only_one_package_calls_the_operating_system():
    found = {path: NOT_PORTABLE.search(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")}
    system = PACKAGE / "support" / "system"
    assert found[system / "pages.py"]
    allowed = system, PACKAGE / "export" / "native"  # The second runs in exported libraries, never in Python.
    assert {path: call[0] for path, call in found.items() if call and path.parent not in allowed} == {}


# The libraries are loaded first, since they would believe it too.
AS_ON_WINDOWS = """
import mmap, os, sys
import glasswork as gw, glasswork.cli.commands
gw.load, gw.ones, gw.tune, gw.debug.bisect
sys.platform = "win32"
sys.modules["fcntl"] = sys.modules["resource"] = None
del os.register_at_fork, mmap.PROT_READ
for use in ["gw.load('model.onnx')", "gw.ones(3)", "gw.tune", "gw.debug.bisect"]:
    for name in [name for name in sys.modules if name.startswith("glasswork")]:
        del sys.modules[name]
    import glasswork as gw
    try:
        eval(use)
    except gw.Error as error:
        print(error)
import glasswork.cli
sys.exit(glasswork.cli.execute(["run", "model.onnx"]))
"""


def test_on_windows_the_first_use_says_that_it_is_not_supported():
    done = python("-c", AS_ON_WINDOWS)
    assert done.stdout.count("does not support Windows") == 4
    assert done.returncode == 2 and done.stderr.startswith("Error: Glasswork does not support Windows.")


@pytest.mark.parametrize(("level", "triple"), [("armv8-a", "arm64"), ("x86-64", "x86_64")])
def test_the_driver_compiles_for_macos_and_needs_no_semaphore(level, triple):
    code = compile_object(driver_source(), replace(find_target(level), triple=f"{triple}-apple-darwin23"))
    assert code.startswith(b"\xcf\xfa\xed\xfe")  # Mach-O
    assert b"_pthread_create" in code and b"_sem_" not in code
