import os
import shutil
import stat
from pathlib import Path

import pytest

import glasswork
from glasswork.support.cache import Cache, make_key
from glasswork.support.files import replacing
from tests.support.tiny_models import python


def test_entries_come_back_by_kind_and_key(tmp_path):
    for kind, key, data in [("code", "b", b"1"), ("code", "a", b""), ("plans/x", "a", b"3")]:
        Cache(tmp_path).put(kind, key, data)
    cache = Cache(tmp_path)
    assert [cache.get("code", "b"), cache.get("code", "a"), cache.get("plans/x", "a")] == [b"1", b"", b"3"]
    assert cache.get("code", "c") is None
    assert (cache.keys("code"), cache.keys("other")) == (["a", "b"], [])
    assert os.listdir(tmp_path) == ["compiled"]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b + b"\0", lambda b: b[:-1] + b"X", lambda b: bytes(len(b))],
)
def test_a_damaged_entry_is_a_miss_until_it_is_put_again(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.put("code", "k", b"object code")
    entry = tmp_path / "compiled/code/k"
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("code", "k") is None
    cache.put("code", "k", b"object code")
    assert cache.get("code", "k") == b"object code"


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    cache = Cache(tmp_path)
    cache.put("code", "a", b"1")
    shutil.copy(tmp_path / "compiled/code/a", tmp_path / "compiled/code/b")
    shutil.copytree(tmp_path / "compiled/code", tmp_path / "compiled/plans")
    assert (cache.get("code", "b"), cache.get("plans", "a")) == (None, None)


def test_a_cache_with_no_usable_folder_keeps_nothing(tmp_path):
    (tmp_path / "file").write_text("mine")
    for cache in (Cache(None), Cache(tmp_path / "file")):
        cache.put("code", "k", b"1")
        assert (cache.get("code", "k"), cache.keys("code")) == (None, [])
    assert (tmp_path / "file").read_text() == "mine"


def test_a_full_disk_leaves_the_old_entry_and_no_litter(tmp_path):
    Cache(tmp_path).put("code", "k", b"old")
    script = """
import pathlib, resource, sys
from glasswork.support.cache import Cache
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
Cache(pathlib.Path(sys.argv[1])).put("code", "k", bytes(100_000))
"""
    assert python("-B", "-c", script, tmp_path).returncode == 0
    assert Cache(tmp_path).get("code", "k") == b"old"
    assert os.listdir(tmp_path / "compiled/code") == ["k"]


def test_other_users_may_read_entries_if_the_umask_says_so(tmp_path):
    before = os.umask(0o022)
    try:
        Cache(tmp_path).put("code", "k", b"1")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "compiled/code/k").stat().st_mode) == 0o644


def test_keys_tell_parts_apart():
    assert len({make_key("ab", "c"), make_key("a", "bc"), make_key("abc"), make_key("ab", "c", "")}) == 4


def test_keys_follow_the_compilers_source_and_not_its_place(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    shutil.copytree(Path(glasswork.__file__).parent, first / "glasswork")
    shutil.copytree(first, second, copy_function=shutil.copy)

    def key(folder):
        script = "from glasswork.support.cache import make_key; print(make_key('x'))"
        return python("-c", script, cwd=folder, check=True).stdout

    original = key(first)
    assert key(second) == original
    with (second / "glasswork/devices/cpu/driver.ll").open("a") as file:
        file.write("; a change\n")
    assert key(second) != original


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out"])


def test_replacing_keeps_a_link_and_the_files_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o600)


def fill(folder, count):
    """Writes entries of one block each, as if one had been used every second."""
    for number in range(count):
        Cache(folder).put(f"kind{number}", "k", b"1")
        os.utime(folder / f"compiled/kind{number}/k", (number, number))


def test_trimming_removes_the_entries_that_have_gone_unused_for_longest(tmp_path):
    fill(tmp_path, 6)
    (tmp_path / "tuning.sqlite").write_bytes(bytes(100_000))
    Cache(tmp_path).get("kind0", "k")
    Cache(tmp_path).trim(4 * 4096)
    assert sorted(os.listdir(tmp_path / "compiled")) == ["kind0", "kind4", "kind5"]
    assert (tmp_path / "tuning.sqlite").stat().st_size == 100_000


def test_trimming_spares_what_is_in_use_whatever_the_limit(tmp_path):
    fill(tmp_path, 3)
    cache = Cache(tmp_path)
    cache.get("kind1", "k")
    cache.put("new", "k", bytes(10_000))
    cache.trim(1)
    assert sorted(os.listdir(tmp_path / "compiled")) == ["kind1", "new"]


def test_the_entries_are_walked_only_when_enough_has_been_written(tmp_path, monkeypatch):
    walks, walk = [], os.walk
    monkeypatch.setattr(os, "walk", lambda root: walks.append(root) or walk(root))
    for number in range(10):
        Cache(tmp_path).put("code", str(number), b"1")
        Cache(tmp_path).trim(64 * 4096)
    assert len(walks) == 2
