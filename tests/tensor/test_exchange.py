"""Tensors in pickles and through DLPack."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import SharingError

UNPICKLE = """
import pickle, sys
saved = pickle.load(sys.stdin.buffer)
tensor, module = saved["tensor"], saved["module"]
print(tensor.dtype, tensor[1].tolist(), module(tensor * [[1], [-1]]).tolist())
"""


def test_a_pickle_from_version_0_1_opens_in_a_fresh_process(monkeypatch):
    """The module is `Sequential(Linear(2, 1), relu)`, with the weights 2 and 3 and the bias 1."""
    monkeypatch.setenv("GLASSWORK_DEVICE", "reference")
    saved = Path(__file__).with_name("version_0_1.pickle").read_bytes()
    done = subprocess.run([sys.executable, "-c", UNPICKLE], input=saved, capture_output=True, check=True)
    assert done.stdout.decode().strip() == "int16 [3, 4] [[9.0], [0.0]]"


@pytest.mark.parametrize("version", [None, (0, 8), (1, 0)])
def test_any_version_of_dlpack_may_be_asked_for(version):
    x = gw.asarray([1.0, 2.0])

    class Consumer:
        def __dlpack__(self, **_):
            return x.__dlpack__(max_version=version, dl_device=(1, 0))

    assert np.from_dlpack(Consumer()).tolist() == [1, 2]


@pytest.mark.parametrize("keywords", [{"copy": False}, {"dl_device": (2, 0)}])
def test_what_dlpack_cannot_give_is_refused(keywords):
    with pytest.raises(SharingError, match="DLPack"):
        gw.asarray([1.0]).__dlpack__(**keywords)


@pytest.mark.parametrize(("module", "name"), [("searching", "top_k"), ("statistics", "mean")])
def test_a_function_is_found_where_version_0_1_pickled_it(module, name):
    assert pickle.loads(f"cglasswork.tensor.{module}\n{name}\n.".encode()) is getattr(gw, name)
