"""A simulated NVIDIA driver, which the real bindings load in place of libcuda.so.1.

    python -m tests.support.cuda pytest -m gpu

runs a command, and the processes that it starts, on two simulated GPUs. NVRTC is the real one. The driver
keeps to the documented contract of each call, and the kernels' CUDA C runs on the host. It proves nothing
about speed, nor about the machine code that NVRTC makes.
"""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
FOLDER_VARIABLE = "TEST_CUDA_SIMULATOR"
VIOLATIONS = "violations.txt"  # in that folder


def simulated_environment(folder):
    """Builds the library in `folder`, which also gets the kernels. Returns the variables that select it."""
    setup = f"import sys; sys.path.append({str(HERE.parents[2])!r}); import tests.support.cuda.library"
    define = '-DSETUP="{}"'.format(setup.replace("\\", "\\\\").replace('"', '\\"'))
    library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", Path(folder, "libcuda.so.1")]
    subprocess.run(["gcc", "-O1", define, *library, HERE / "libcuda.c"], check=True)
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    own = {FOLDER_VARIABLE: str(folder), "GLASSWORK_CACHE": str(Path(folder, "cache")), "TEST_GPU": "cuda"}
    return os.environ | own | {"LD_LIBRARY_PATH": search}
