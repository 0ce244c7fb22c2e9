import re
from pathlib import Path

import pytest

import glasswork as gw
from tests.support.tiny_models import assert_encodes, encoder, encoder_feeds, python, saved

FORMS = {
    "path": lambda path: path,
    "string": str,
    "bytes": Path.read_bytes,
    "proto": lambda path: encoder(),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("form", FORMS)
def test_a_model_loads_from_any_form(tmp_path, form, device):
    with gw.options(device=device):
        model = gw.load(FORMS[form](saved(encoder(), tmp_path / "m.onnx")))
    assert isinstance(model, gw.Model)
    assert_encodes(model.run(encoder_feeds(3, 5)), encoder_feeds(3, 5))


def test_options_are_those_in_force_at_load(tmp_path):
    with gw.options(device="reference", cache=tmp_path):
        model = gw.load(encoder(), shapes={"ids": "1..2x3"})
    before = gw.compile_count()
    model.run(encoder_feeds(2, 17))
    assert (gw.compile_count(), list(tmp_path.iterdir())) == (before, [])


@pytest.mark.parametrize(
    ("model", "keywords", "kind", "message"),
    [
        ("absent.onnx", {}, FileNotFoundError, "absent.onnx"),
        (b"not a model", {}, ValueError, "not an ONNX model"),
        (3, {}, ValueError, "expected a path"),
        (encoder(), {"shapes": "1x8"}, ValueError, "`shapes` should be a dict"),
        (encoder(), {"shape": {}}, ValueError, "no option 'shape'"),
        (encoder(), {"shapes": {"id": "1x8"}}, ValueError, "no input 'id'"),
        (encoder(), {"shapes": {"ids": "8"}}, ValueError, "the model takes"),
    ],
    ids=range(7),
)
def test_errors_are_glassworks_and_also_pythons(model, keywords, kind, message):
    with pytest.raises(gw.Error, match=message) as caught:
        gw.load(model, **keywords)
    assert isinstance(caught.value, kind)


def test_importing_loads_nothing_heavy():
    script = """
import sys, glasswork as gw
with gw.options(threads=1):
    print(gw.compile_count(), sorted({"numpy", "llvmlite", "onnx", "click", "rich"} & set(sys.modules)))
"""
    assert python("-c", script).stdout == "0 []\n"


@pytest.mark.parametrize("module", ["nn", "optim", "random"])
def test_a_modules_public_names_are_the_documented_ones(module):
    manual = (Path(__file__).parents[1] / "docs/api.md").read_text()
    row = re.search(rf"^\| \[`gw\.{module}`\]\S+ \| (.*)", manual, re.MULTILINE)[1]
    assert sorted(re.findall(r"\w+", row)) == sorted(getattr(gw, module).__all__)


def test_the_public_names_are_the_documented_ones():
    documented = set(re.findall(r"`gw\.(\w+)", (Path(__file__).parents[1] / "docs/api.md").read_text()))
    assert documented == set(dir(gw))
    assert all(hasattr(gw, name) for name in documented)
    assert not hasattr(gw, "absent")
