import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import glasswork as gw
from glasswork.engine.database import ANSWERS, FILE, VERSION, Database
from tests.support.dense import assert_dense, dense
from tests.support.tiny_models import python, saved


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_entries_are_kept_by_machine_and_kind(tmp_path):
    path = tmp_path / "odd ?#% folder" / FILE
    assert Database(path, "a").read("x") == {} and not path.parent.exists()
    Database(path, "a").write("x", {"one": [1], "two": False, "three": 3})
    Database(path, "a").write("x", {"three": None})
    assert Database(path, "a").read("x") == {"one": [1], "two": False}
    assert Database(path, "b").read("x") == Database(path, "a").read("y") == {}


def test_several_processes_lose_nothing(tmp_path):
    script = """
import sys, pathlib
from glasswork.engine.database import Database
database = Database(pathlib.Path(sys.argv[1]), "m")
print(flush=True), input()
for k in range(30):
    database.write("x", {f"{sys.argv[2]}{k}": k})
    assert database.read("x")[f"{sys.argv[2]}{k}"] == k
"""
    command = [sys.executable, "-W", "error", "-c", script, tmp_path / FILE]
    writers = [
        subprocess.Popen([*command, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for name in "abc"
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:  # All start at once, and race to make the file.
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    assert [(writer.communicate(timeout=60), writer.returncode)[1] for writer in writers] == [0, 0, 0]
    assert Database(tmp_path / FILE, "m").read("x") == {f"{name}{k}": k for name in "abc" for k in range(30)}


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.write_bytes(b"notes of mine" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"TABLE", b"T\xffBLE")), "left as it is"),
        (lambda path: execute(path, f"PRAGMA user_version = {VERSION + 1}"), f"version {VERSION + 1}"),
        (lambda path: execute(path, "PRAGMA application_id = 7"), "another program's"),
    ],
)
def test_an_unusable_database_is_left_as_it_is(tmp_path, damage, reason):
    path = tmp_path / FILE
    Database(path, "m").write("x", {"key": 1})
    damage(path)
    before = path.read_bytes()
    with pytest.warns(gw.GlassworkWarning, match=reason):
        Database(path, "m").write("x", {"key": 2})
    with pytest.warns(gw.GlassworkWarning, match=reason):
        assert_dense(gw.load(dense(), cache=tmp_path))
    assert path.read_bytes() == before


def test_a_locked_database_does_not_hold_up_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr("glasswork.engine.database._READERS_PATIENCE", 0)
    Database(tmp_path / FILE, "m").write("x", {"key": 1})
    with closing(sqlite3.connect(tmp_path / FILE)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.warns(gw.GlassworkWarning, match="locked"):
            assert_dense(gw.load(dense(), cache=tmp_path))
    assert Database(tmp_path / FILE, "m").read("x") == {"key": 1}


@pytest.mark.parametrize(
    "value", ["junk", {"stages": [{"tile": {"nowhere": 4}}]}, {"stages": [{"tile": {"i0": 10**6}}]}]
)
def test_a_stored_tactic_that_is_not_legal_is_passed_over(tmp_path, monkeypatch, value):
    monkeypatch.setattr("glasswork.schedule.scheduler.hash_kernel", lambda _: "any")
    monkeypatch.setattr(Database, "read", lambda _, kind: {"tactic:any": value} if kind == ANSWERS else {})
    assert_dense(gw.load(dense(), cache=tmp_path))


@pytest.mark.parametrize("exists", [False, True])
def test_a_warm_start_stays_light(tmp_path, exists):
    if exists:
        Database(tmp_path / FILE, "another machine").write(ANSWERS, {"tactic:any": {}})
    script = """
import sys, glasswork as gw
gw.load(sys.argv[1], shapes={"x": "4x128"}, cache=sys.argv[2])
print([name for name in ("sqlite3", "glasswork.compiler.pipeline", "glasswork.tuner") if name in sys.modules])
"""
    gw.load(path := saved(dense(), tmp_path / "m.onnx"), shapes={"x": "4x128"}, cache=tmp_path)
    assert python("-c", script, path, tmp_path).stdout.strip() == str(["sqlite3"] * exists)
