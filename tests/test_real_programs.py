"""Other people's programs run unchanged after `replace_onnxruntime()`, and agree with ONNX Runtime.

The first run installs them in build/programs, and puts their models in build/models.
"""

import os

import pytest

from benchmarks.programs.jobs import JOBS
from benchmarks.programs.running import difference, prepare, started

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", JOBS)
def test_a_program_agrees_with_onnxruntime(name):
    prepare(name)
    outcomes = []
    for engine in ("glasswork", "onnxruntime"):
        with started(engine, name, os.environ["GLASSWORK_CACHE"]) as program:
            outcomes.append(program.outcome)
    assert outcomes[1].answer and all(x is not None for x in outcomes[1].answer)
    assert difference(name, *outcomes) <= JOBS[name].tolerance
