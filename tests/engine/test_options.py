import threading
from pathlib import Path

import pytest

import glasswork as gw
from glasswork.engine.options import SPECS, resolve


def test_a_keyword_beats_the_context_which_beats_the_variable(monkeypatch):
    assert resolve({}).threads is None
    monkeypatch.setenv("GLASSWORK_THREADS", "1")
    assert resolve({}).threads == 1
    with gw.options(threads=2, strict=True):
        assert resolve({"threads": None}).threads == 2
        assert resolve({"threads": 3}).threads == 3
        with gw.options(threads=4):
            assert (resolve({}).threads, resolve({}).strict) == (4, True)
        assert resolve({}).threads == 2
    assert (resolve({}).threads, resolve({}).strict) == (1, False)


def test_the_context_stays_in_its_thread():
    seen = []
    thread = threading.Thread(target=lambda: seen.append(resolve({}).device))
    with gw.options(device="reference"):
        thread.start()
        thread.join()
    assert seen == ["cpu"]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("device", "reference", "reference"),
        ("threads", " 3 ", 3),
        ("threads", "", None),
        ("target", "armv8-a", "armv8-a"),
        ("tactics", "a/b.json", Path("a/b.json")),
        ("strict", "Yes", True),
        ("strict", "0", False),
        ("disable", "a, b,", {"a", "b"}),
        ("cache", "~/c", Path.home() / "c"),
        ("verbose", "2", 2),
    ],
)
def test_variables_are_read_as_text(monkeypatch, name, text, value):
    monkeypatch.setenv(f"GLASSWORK_{name.upper()}", text)
    assert getattr(resolve({}), name) == value


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"thread": 1}, "no option 'thread'.*Did you mean 'threads'"),
        ({"device": "gpu"}, "no device 'gpu'. The devices are cpu, reference, opencl.*cuda"),
        ({"threads": 0}, "option 'threads': expected a whole number of at least 1, but found 0"),
        ({"threads": 1.5}, "found 1.5"),
        ({"target": "z80"}, "no target 'z80'.*x86-64-v3"),
        ({"strict": "maybe"}, "expected true or false"),
        ({"disable": [1]}, "expected a list of names"),
        ({"cache": False}, "expected a path, but found False"),
        ({"tactics": ""}, "expected a path"),
        ({"verbose": -1}, "at least 0"),
    ],
)
def test_a_bad_value_is_refused_at_once(values, message):
    with pytest.raises(gw.Error, match=message), gw.options(**values):
        pass


def test_a_bad_variable_is_named_unless_it_is_overridden(monkeypatch):
    monkeypatch.setenv("GLASSWORK_THREADS", "many")
    with pytest.raises(ValueError, match=r"GLASSWORK_THREADS: .* found 'many'"):
        resolve({})
    assert resolve({"threads": 1}).threads == 1


def test_the_default_cache_needs_a_home_that_exists(monkeypatch, tmp_path):
    monkeypatch.delenv("GLASSWORK_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve({}).cache_folder().is_relative_to(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "absent"))
    assert resolve({}).cache_folder() is None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    assert resolve({}).cache_folder() == tmp_path / "caches/glasswork"


@pytest.mark.parametrize("name", SPECS)
def test_each_option_is_documented(name):
    assert f"| `{name}` |" in (Path(__file__).parents[2] / "docs/usage.md").read_text()


def test_the_type_of_weights_reaches_the_gate():
    assert resolve({"weights": "bfloat16"}).gate().defaults == {"weights": "bfloat16", "precision": "float32"}
    with pytest.raises(gw.Error, match="cannot be stored as 'int3'"):
        resolve({"weights": "int3"})
