import json
import shlex
from typing import NamedTuple

import numpy as np
import pytest

from glasswork.cli import execute
from tests.support.tiny_models import encoder, encoder_feeds, encoder_outputs, head, saved


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def glasswork(tmp_path, monkeypatch, capfd):
    """Runs a command line in a folder with m.onnx, its in.npz and out.npz, and head.onnx."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("glasswork.support.timing._MOST_RUNS", 20)
    saved(encoder(), "m.onnx")
    saved(head(), "head.onnx")
    np.savez("in.npz", **encoder_feeds(3, 5))
    np.savez("out.npz", **encoder_outputs(encoder_feeds(3, 5)))
    return lambda line: Result(execute(shlex.split(line)), *capfd.readouterr())
