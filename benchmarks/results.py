"""All that one run of the benchmark found, and the circumstances that it ran in. `--json` writes this."""

import os
import platform
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks.ceilings import Ceilings
from benchmarks.engines import ENGINES, OURS
from benchmarks.measure import Speed, Startup
from benchmarks.models import TOLERANCE
from glasswork.devices.cpu.targets import find_target


@dataclass
class Results:
    command: str
    hardware: str
    versions: dict[str, str]
    threads: int
    target: str
    ceilings: Ceilings | None = None
    # The rest are by model.
    flops: dict[str, int] = field(default_factory=dict)
    speed: dict[str, Speed] = field(default_factory=dict)
    startup: dict[str, Startup] = field(default_factory=dict)

    def inaccurate(self) -> dict[str, float]:
        """Glasswork's worst error on each model where a checked result was out of tolerance."""
        errors = [(run.error, name) for name, speed in self.speed.items() for run in speed[OURS]]
        for name, startup in self.startup.items():
            errors += [(start.error, name) for start in startup["cold"] + startup["warm"]]
        return {name: error for error, name in sorted(errors) if error > TOLERANCE}


def describe_hardware() -> str:
    # Arm's /proc/cpuinfo has no model name.
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    host = find_target("native")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{named[1] if named else platform.machine()} ({host.cpu}, {8 * host.vector_bytes}-bit vectors), "
        f"{len(os.sched_getaffinity(0))} CPUs, {memory / 2**30:.0f} GiB"
    )


def find_versions(engines: Iterable[str]) -> dict[str, str]:
    versions = {ENGINES[engine].title: version(engine) for engine in engines}
    return versions | {"llvmlite": version("llvmlite"), "Python": platform.python_version()}
