import subprocess
import sys
from tempfile import TemporaryDirectory

from tests.support.cuda import simulated_environment

with TemporaryDirectory() as folder:
    sys.exit(subprocess.run(sys.argv[1:], env=simulated_environment(folder)).returncode)
