"""Runs a module of this very copy of Glasswork in another process."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any


def run_module(name: str, arguments: Sequence[str], **how: Any) -> subprocess.CompletedProcess[str]:
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path if isinstance(path, str))
    command = [sys.executable, "-P", "-m", name, *arguments]
    environment = os.environ | {"PYTHONPATH": paths}
    return subprocess.run(command, env=environment, encoding="utf-8", errors="replace", check=False, **how)
