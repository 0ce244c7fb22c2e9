"""Optional tools: a user who lacks one gets a skip with the reason, and CI gets a failure."""

import os
import shutil

import pytest


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name, package):
    return shutil.which(name) or missing(f"needs {name}, from the system package {package}")
