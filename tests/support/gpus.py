"""The GPU that tests run on: opencl, unless the variable TEST_GPU names another kind."""

import os
from functools import cache

from glasswork.devices.gpus import family, find_gpu, survey
from glasswork.errors import DeviceError
from tests.support.tools import missing

KIND = os.environ.get("TEST_GPU", "opencl")


def require_gpus(count=1, kind=KIND):
    """The names of so many devices whose driver can compile."""
    names, faults = working_gpus(kind)
    if len(names) < count:
        missing(" ".join([f"needs {count} working {kind} devices, and there are {len(names)}.", *faults]))
    return [find_gpu(name).name for name in names[:count]]


@cache
def working_gpus(kind):
    """Their names, and what is wrong with the others."""
    found, problem = survey(kind)
    names, faults = [], {problem} - {None}
    for number, name in enumerate(found):
        try:
            family(kind).check_compiler(number)
            names.append(name)
        except DeviceError as error:
            faults.add(str(error))
    return names, sorted(faults)
