import json

import pytest

import glasswork as gw
from glasswork.engine.tactics import Tactics, read_tactics, write_tactics
from glasswork.errors import StrictError, TacticsError
from tests.support.tiny_models import assert_encodes, encoder, encoder_feeds

SAMPLE = Tactics(
    {'größe/"1"': {"tactic": {"tiles": [4, 8]}, "fuse": True}, "a": {"fuse": False}},
    "abc",
    {"name": "armv8-a"},
)
HEAD = {"format": "glasswork-tactics", "version": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.json"


def test_a_file_is_plain_json_with_a_line_per_choice(path):
    write_tactics(path, SAMPLE)
    text = path.read_text(encoding="utf-8")
    envelope = {"glasswork": gw.__version__, "model": "abc", "target": SAMPLE.target, "layers": SAMPLE.layers}
    assert json.loads(text) == HEAD | envelope
    assert '      "fuse": true,\n      "tactic": {"tiles": [4, 8]}\n' in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_survives_other_editors(path, encoding):
    write_tactics(path, SAMPLE)
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert read_tactics(path) == SAMPLE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not JSON"),
        (b'{"format": "glasswork-tactics",\n}', "not JSON.*line 2"),
        (b"\x80\x04\x95\xff", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"layers": {"a": {}, "a": {}}}', "'a' occurs twice"),
        ([], 'has no "format"'),
        ({"format": "other", "version": 1, "layers": {}}, 'has no "format"'),
        (HEAD | {"version": 2, "layers": 0}, "version 2, and Glasswork .* reads up to version 1"),
        (HEAD | {"version": "1"}, '"version" should be a whole number'),
        (HEAD, '"layers" should be an object, but is missing'),
        (HEAD | {"layers": {"a": [1]}}, "layer 'a' should be an object, but is a list"),
        (HEAD | {"layers": {}, "target": 3}, '"target" should be an object, but is 3'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_by_name(path, content, message):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(TacticsError, match=f"t.json: .*{message}"):
        read_tactics(path)


def test_a_missing_file_is_an_error_at_load(path):
    with pytest.raises(FileNotFoundError, match="no such tactics file"):
        gw.load(encoder(), tactics=path)


def test_stale_choices_give_one_warning_at_the_users_line_cached_or_not(path):
    write_tactics(path, Tactics({f"gone{n}": {"fuse": True} for n in range(8)}, model="another"))
    for _ in range(2):
        model = gw.load(encoder(), tactics=path)
        with pytest.warns(gw.GlassworkWarning) as caught:
            for feeds in (encoder_feeds(1, 3), encoder_feeds(1, 4)):
                assert_encodes(model.run(feeds), feeds)
        (warning,) = caught
        assert warning.filename == __file__
        for part in ("t.json: 8 choices cannot be followed", "another model", "gone0: fuse", "and 3 more"):
            assert part in str(warning.message)


def test_strict_makes_a_stale_choice_an_error_cached_or_not(path):
    write_tactics(path, Tactics({"gone": {"fuse": True}}))
    for _ in range(2):
        with pytest.raises(StrictError, match="gone: fuse: there is no such choice"):
            gw.load(encoder(), shapes={"ids": (1, 3)}, tactics=path, strict=True)


def test_a_file_for_another_target_warns_and_runs_even_under_strict(path):
    write_tactics(path, Tactics({}, "another", {"name": "pdp-11"}))
    with pytest.warns(gw.GlassworkWarning, match="made for pdp-11"):
        model = gw.load(encoder(), shapes={"ids": (1, 3)}, tactics=path, strict=True)
    assert_encodes(model.run(encoder_feeds(1, 3)), encoder_feeds(1, 3))
