"""The circumstances that a benchmark ran in, which go with every table."""

import os
import platform
import re
import shlex
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from glasswork.devices.cpu.targets import find_target


def describe_hardware() -> str:
    # Arm's /proc/cpuinfo has no model name.
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    host = find_target("native")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{named[1] if named else platform.machine()} ({host.cpu}, {8 * host.vector_bytes}-bit vectors), "
        f"{len(os.sched_getaffinity(0))} CPUs, {memory / 2**30:.0f} GiB"
    )


def describe_versions(packages: Iterable[str]) -> str:
    versions = [f"{name} {version(name)}" for name in dict.fromkeys(["glasswork", *packages, "llvmlite"])]
    return ", ".join([*versions, f"Python {platform.python_version()}"])


def command_line(module: str) -> str:
    """With the variables that set Glasswork's options, since they change the figures as flags do.

    Not the cache's, since the benchmarks use caches of their own.
    """
    variables = [name for name in os.environ if name.startswith("GLASSWORK_") and name != "GLASSWORK_CACHE"]
    settings = [f"{name}={os.environ[name]}" for name in variables]
    return shlex.join([*settings, "python", "-m", module, *sys.argv[1:]])
