import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.cuda import VIOLATIONS, simulated_environment

with TemporaryDirectory() as folder:
    status = subprocess.run(sys.argv[1:], env=simulated_environment(folder)).returncode
    # One in a finaliser, or in a worker that may fail, would otherwise go unnoticed.
    if (violations := Path(folder, VIOLATIONS)).exists():
        sys.exit(f"The driver's rules were broken:\n{violations.read_text()}")
    sys.exit(status)
