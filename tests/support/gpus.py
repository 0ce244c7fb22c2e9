"""The GPU that tests run on: opencl, unless the variable TEST_GPU names another kind."""

import os

from glasswork.devices.gpus import family, find_gpu
from glasswork.errors import DeviceError
from tests.support.tools import missing

KIND = os.environ.get("TEST_GPU", "opencl")


def require_gpus(count=1, kind=KIND):
    """The names of so many devices."""
    try:
        found = len(family(kind).describe())
    except DeviceError as error:
        missing(str(error))
    if found < count:
        missing(f"needs {count} {kind} devices, and there are {found}")
    return [find_gpu(f"{kind}:{number}").name for number in range(count)]
