import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from glasswork.compiler import pipeline
from glasswork.debug import replay
from glasswork.schedule import scheduler
from tests.support.faults import plant_in_code
from tests.support.recorded import apart, recorded
from tests.support.tiny_models import contents, python
from tests.support.tools import require_program

PACKAGE = Path(gw.__file__).parent
PROGRAM = """
import numpy as np, glasswork as gw
w = gw.asarray(np.ones((16, 16), np.float32))
f = gw.jit(lambda x: gw.softmax(x @ w))
for rows in (3, 5):
    f(np.ones((rows, 16), np.float32)).numpy()
gw.grad(lambda x: gw.sum(gw.tanh(x)))(w).numpy()
"""


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("trace") / "a.gwtrace", forced=apart())


def test_fresh_traces_replay_to_the_same_under_their_own_options(trace, tmp_path, monkeypatch):
    recorded(tmp_path / "range.gwtrace", rows="1..40", disable=["inline"], target="armv8-a")
    recorded(tmp_path / "halves.gwtrace", weights="float16", target="x86-64")
    monkeypatch.setenv("GLASSWORK_DISABLE", "group")
    found = replay(trace, tmp_path)
    assert (found.differs, len(found.pairs)) == (False, 3)


def test_a_folder_from_whole_programs_replays_each_graph_once(tmp_path):
    for _ in range(2):
        assert python("-c", PROGRAM, env={"GLASSWORK_TRACE": tmp_path}).returncode == 0
    found = replay(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
    assert (found.differs, len(found.pairs)) == (False, 3)


def test_a_change_of_code_alone_is_found(tmp_path, monkeypatch):
    plant_in_code(monkeypatch, lambda step: step.layers[0].startswith("soft"), "no store")
    found = replay(recorded(tmp_path / "a.gwtrace", forced=apart()))
    assert (found.changed, found.pairs[0].choices) == (1, ())
    assert "Only the generated code differs" in str(found)


def test_a_change_of_fusion_is_found(tmp_path, monkeypatch):
    group = scheduler.group

    def never(drafts, _, *rest):
        return group(drafts, {draft.target for draft in drafts}, *rest)

    monkeypatch.setattr(scheduler, "group", never)
    assert replay(recorded(tmp_path / "a.gwtrace")).to_json()["merged"]


def test_a_graph_that_failed_then_is_compiled_now(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "lower", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        recorded(tmp_path / "a.gwtrace", rows="1..9")
    (pair,) = replay(tmp_path).pairs
    assert pair.errors == ("ZeroDivisionError: division by zero", None)


def test_nothing_to_replay_is_an_error(tmp_path):
    with pytest.raises(gw.Error, match="found none"):
        replay(tmp_path)
    with gw.record(tmp_path / "empty.gwtrace"):
        pass
    with pytest.raises(gw.Error, match="nothing to replay"):
        replay(tmp_path)


def copy_package(folder, addition=""):
    """Another version of Glasswork, with lines added to its pipeline."""
    shutil.copytree(PACKAGE, folder / "glasswork", dirs_exist_ok=True)
    with (folder / "glasswork/compiler/pipeline.py").open("a") as file:
        file.write(addition)


OTHER_CODE = "\n_print = print_source\nprint_source = lambda *x: _print(*x) + '; as it used to be\\n'\n"
CRASH = """
import os
_sound = lower
lower = lambda kernel, *how: os.abort() if "sin(" in format_kernel(kernel) else _sound(kernel, *how)
"""


def test_against_a_revision_leaves_nothing_behind(trace, tmp_path):
    git, root, temporary = require_program("git", "git"), tmp_path / "repository", tmp_path / "temporary"

    def commit(tag):
        identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", tag], ["tag", tag]):
            subprocess.run([git, "-C", root, *step], check=True, capture_output=True)

    def against(revision):
        env = {"PYTHONPATH": root / "src", "TMPDIR": temporary}
        return python("-m", "glasswork", "replay", trace, "--against", revision, "--source", env=env)

    temporary.mkdir()
    copy_package(root / "src")
    (root / "src/glasswork/debug/recompile.py").unlink()
    commit("ancient")
    copy_package(root / "src", OTHER_CODE)
    commit("earlier")
    copy_package(root / "src")
    before = contents(root / ".git")
    changed, too_old, unknown = map(against, ("earlier", "ancient", "--help-me"))
    assert (changed.returncode, too_old.returncode, unknown.returncode) == (1, 2, 2)
    assert "- ; as it used to be" in changed.stdout
    assert "too old" in too_old.stderr
    assert "no such revision" in unknown.stderr
    assert (contents(root / ".git"), contents(temporary)) == (before, {})


def test_against_another_environment_outlives_its_crash(trace, tmp_path):
    venv.create(environment := tmp_path / "environment", symlinks=True)
    with pytest.raises(gw.Error, match="not installed"):
        replay(trace, against=environment)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(np.__file__).parent.parent))
    copy_package(packages, CRASH)
    with gw.record(first := tmp_path / "first.gwtrace"):
        gw.sin(gw.asarray([1.0, 2.0])).numpy()
    found = replay(first, trace, against=environment / "bin/python")
    assert [(pair.errors, pair.differs) for pair in found.pairs] == [
        (("it crashed (Aborted)", None), True),
        ((None, None), False),
    ]


@pytest.mark.slow
def test_the_corpus_replays_to_the_same(tmp_path):
    corpus = tmp_path / "corpus.gwtrace"
    subprocess.run(
        [sys.executable, "-m", "tools.replay_corpus", corpus], cwd=Path(__file__).parents[2], check=True
    )
    found = replay(corpus)
    assert len(found.pairs) > 80
    assert not found.differs, str(found)
