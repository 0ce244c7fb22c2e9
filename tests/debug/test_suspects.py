import math
import pickle
import random
import re

import pytest

from glasswork.debug import diff_tactics
from glasswork.engine.tactics import Tactics, write_tactics
from glasswork.errors import GlassworkWarning, MissingFileError, TacticsError
from tests.support.replays import FORMS, replay_text, write_runs

HUGE = 2**62  # It and its neighbour are one float.


def numbers(tactics):
    return [int(re.search(r"tactic (-?\d+)", text)[1]) for text in tactics]


def only_in_bad(found):
    return {layer: numbers(tactics) for layer, tactics in found.only_in_bad.items()}


@pytest.fixture
def runs(tmp_path):
    return write_runs(tmp_path, [{"conv": 1, "fc": 1}], [{"conv": 1, "fc": 2}])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_replay_is_read_to_the_last_digit(tmp_path, form):
    good, bad = [{"conv": HUGE, "fc": 1}, {"conv": 3, "fc": 2}], [{"conv": HUGE + 1, "fc": 2}]
    found = diff_tactics(write_runs(tmp_path, good, bad, form))
    assert (found.good, found.bad, only_in_bad(found)) == (2, 1, {"conv": [HUGE + 1]})


@pytest.mark.parametrize("form", FORMS)
def test_a_tactic_on_tensors_of_another_type_is_another_tactic(tmp_path, form):
    (tmp_path / "a").write_text(replay_text({"conv": 1}, form))
    (tmp_path / "b").write_text(replay_text({"conv": 1}, form, dtype="HALF"))
    (text,) = diff_tactics(good=tmp_path / "a", bad=tmp_path / "b").only_in_bad["conv"]
    assert "HALF" in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_line_ends_and_brackets_change_nothing(tmp_path, encoding):
    good, bad = [{"größe": 1}], [{"größe": 2}]
    plain = diff_tactics(write_runs(tmp_path / "plain", good, bad))
    odd = write_runs(tmp_path / "runs [1-2] *", good, bad, encoding=encoding, newline="\r\n")
    assert diff_tactics(odd) == plain
    assert only_in_bad(plain) == {"größe": [2]}


def test_a_culprit_that_once_passed_is_ranked_above_what_only_failed(tmp_path):
    bad = [{"conv": 9, "fc": k} for k in (0, 1, 0, 1, 0, 1, 4)]
    found = diff_tactics(write_runs(tmp_path, [{"conv": 0, "fc": 1}, {"conv": 0, "fc": 0}, bad[0]], bad))
    assert only_in_bad(found) == {"fc": [4]}
    best = found.ranked[0]
    assert (best.layers, numbers(best.tactics), best.bad, best.good) == (("conv",), [9], 7, 1)
    assert best.score == pytest.approx(7 / math.sqrt(7 * 8))


def test_a_pair_that_fails_only_together_is_ranked_first_among_many_layers(tmp_path):
    generator = random.Random(0)
    runs = [{f"layer{k}": generator.randrange(3) for k in range(60)} for _ in range(120)]
    bad = [run for run in runs if (run["layer7"], run["layer41"]) == (2, 0)]
    found = diff_tactics(write_runs(tmp_path, [run for run in runs if run not in bad], bad))
    best, second = found.ranked[:2]
    assert not found.only_in_bad
    assert dict(zip(best.layers, numbers(best.tactics), strict=True)) == {"layer7": 2, "layer41": 0}
    assert best.score == 1 > second.score


def test_what_both_sides_use_alike_is_no_suspect(tmp_path):
    same = [{"conv": 1, "fc": 1}, {"conv": 1, "fc": 2}]
    found = diff_tactics(write_runs(tmp_path, same, same))
    assert (found.only_in_bad, found.ranked) == ({}, [])


def test_a_rule_that_a_tactics_file_does_not_list_was_on(tmp_path):
    tactic = {"stages": [{"lanes": 4, "vector": "i0"}]}
    reordered = {"stages": [{"vector": "i0", "lanes": 4}]}
    write_tactics(tmp_path / "good", Tactics({"fc": {"add_zero": False, "inline": False, "tactic": tactic}}))
    write_tactics(tmp_path / "bad", Tactics({"fc": {"layout": [1, 0], "tactic": reordered}}))
    assert diff_tactics(tmp_path).only_in_bad == {"fc": ["add_zero = true", "layout = [1, 0]"]}


def test_folders_are_searched_to_any_depth_and_each_once(runs):
    (deep := runs / "bad" / ".a" / "b").mkdir(parents=True)
    (deep / "no-extension").write_text(replay_text({"conv": 5}))
    (deep / "loop").symlink_to(runs / "bad")
    found = diff_tactics(runs)
    assert (found.bad, only_in_bad(found)) == (2, {"fc": [2], "conv": [5]})


def test_unrelated_files_are_skipped_without_a_warning(runs, recwarn):
    unrelated = {
        "log.txt": b"[I] replay",
        "config.json": b'{"replay": 3}',
        "list.json": b"[1]",
        "model.engine": bytes(range(256)),
        "notes": b"{ not json",
        "results.json": b'{"polygraphy_class": "RunResults"}',
        "data.pkl": pickle.dumps([1]),
    }
    for name, data in unrelated.items():
        (runs / "bad" / name).write_bytes(data)
    found = diff_tactics(runs)
    assert (found.bad, set(found.skipped)) == (1, {str(runs / "bad" / name) for name in unrelated})
    assert not recwarn


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (replay_text({"conv": 8})[:60].encode(), "cut short"),
        (replay_text({"conv": 8.5}).encode(), "layer 'conv'"),
        (replay_text({"conv": 8}).replace('"dtype"', '"type"').encode(), "layer 'conv'"),
        (b'{"replay": [], "polygraphy_class": "TacticReplayData"}', "damaged"),
        (b'{"format": "glasswork-tactics", "version": 1, "lay', "cut short"),
        (b'{"format": "glasswork-tactics", "version": 99, "layers": {}}', "Upgrade"),
        (b"\x80\x03cpolygraphy.backend.trt\nTacticReplayData\n.", "pickle"),
        (b"// from Monday\n" + replay_text({"conv": 8}).encode(), "damaged"),
        (b"", "empty"),
    ],
)
def test_a_damaged_file_is_a_warning_that_names_it(runs, data, words):
    (runs / "bad" / "broken.json").write_bytes(data)
    with pytest.warns(GlassworkWarning, match=rf"broken\.json.*{words}"):
        found = diff_tactics(runs)
    assert (found.bad, only_in_bad(found)) == (1, {"fc": [2]})


def test_a_mistyped_path_and_an_empty_side_are_errors(runs):
    with pytest.raises(MissingFileError, match=r"godo.*good runs"):
        diff_tactics(runs, good=runs / "godo")
    (runs / "bad" / "0.json").write_text("{}")
    with pytest.raises(TacticsError, match="of bad runs, but found none"):
        diff_tactics(runs)
    with pytest.raises(TacticsError, match="but found JSON of another kind"):
        diff_tactics(runs, bad=runs / "bad" / "0.json")


def test_a_cause_ranks_before_the_choices_that_follow_from_it(tmp_path):
    effects = {"a/cast": {"inline": False, "tactic": {"stages": [{}]}}}
    write_tactics(good := tmp_path / "good.json", Tactics({"b": {"weights": "float32"}}))
    write_tactics(bad := tmp_path / "bad.json", Tactics(effects | {"b": {"weights": "float16"}}))
    ranked = diff_tactics(good=good, bad=bad).ranked
    assert [x.tactics[0].partition(" ")[0] for x in ranked] == ["weights", "inline", "tactic"]
