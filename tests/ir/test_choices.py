import pytest

from glasswork.errors import TacticsError
from glasswork.ir.choices import Choices, Space, StaleChoiceError


def decode(value):
    if not isinstance(value, str):
        raise TacticsError("expected a string.")
    if int(value) > 1000:
        raise StaleChoiceError("too wide")
    return int(value)


WIDTH = Space(lambda: 8, lambda rng: rng.randrange(1000), decode, str)


def test_forced_values_come_before_defaults_and_both_are_recorded():
    choices = Choices({"a": {"width": "4"}})
    assert [choices.choose(layer, "width", WIDTH) for layer in "ab"] == [4, 8]
    assert choices.made == {"a": {"width": "4"}, "b": {"width": "8"}}
    assert choices.stale() == []


def test_stale_choices_fall_back_and_are_reported():
    choices = Choices({"a": {"width": "4000"}, "gone": {"width": "4"}})
    assert choices.choose("a", "width", WIDTH) == 8
    assert choices.stale() == ["a: width: too wide", "gone: width: there is no such choice to make"]


def test_a_malformed_value_is_named():
    with pytest.raises(TacticsError, match="layer 'a', choice 'fuse': expected true or false"):
        Choices({"a": {"fuse": 1}}).switch("a", "fuse", True, "It saves a step.")


def test_random_choices_replay_and_are_independent():
    def widths(choices, layers):
        return {layer: choices.choose(layer, "width", WIDTH) for layer in layers}

    first = Choices(seed=1)
    drawn = widths(first, "abc")
    assert widths(Choices(first.made), "abc") == drawn != widths(Choices(seed=2), "abc")
    assert widths(Choices({"a": {"width": "4"}}, seed=1), "cba") == drawn | {"a": 4}


def test_disabling_beats_forcing():
    choices = Choices({"a": {"fuse": True, "fold": True}}, disabled=["fuse", "fold"])
    assert (choices.switch("a", "fuse", True, "It saves a step."), choices.rule("a", "fold")) == (
        False,
        False,
    )


def test_rules_are_recorded_only_when_off():
    choices = Choices({"a": {"fold": False}}, seed=3)
    assert [choices.rule(layer, "fold") for layer in "abc"] == [False, True, True]
    assert choices.made == {"a": {"fold": False}}


def test_an_option_stands_in_for_the_default_and_only_a_forced_choice_beats_it():
    space = Space(lambda: "wide", lambda _: "random", str, str)
    choices = Choices({"b": {"weights": "forced"}}, (), 1, {"weights:a": "tuned"}, {"weights": "narrow"})
    assert [choices.choose(layer, "weights", space) for layer in "ab"] == ["narrow", "forced"]
    assert choices.origins == {("a", "weights"): "option", ("b", "weights"): "forced"}


def test_no_reason_is_worked_out_unless_the_gate_explains():
    def reason():
        calls.append(1)
        return "It saves a step."

    calls, silent, asked = [], Choices(), Choices()
    asked.explain()
    for choices, count in ((silent, 0), (asked, 2)):
        choices.switch("a", "fuse", True, reason)
        choices.rule_out("b", "fuse", False, reason)
        assert len(calls) == len(choices.explanations) == count


def test_a_choice_that_is_made_takes_the_place_of_one_that_was_ruled_out():
    choices = Choices(disabled=["band"])
    choices.explain()
    choices.rule_out("a", "fuse", False, "Too early.")
    choices.switch("a", "fuse", True, "It saves a step.")
    choices.rule_out("a", "fuse", False, "Too late.")
    choices.switch("a", "band", True, "It fits.")
    fuse, band = choices.explanations.values()
    assert (fuse.value, fuse.reason, fuse.alternatives) == (True, "It saves a step.", (False,))
    assert (band.value, band.origin, band.alternatives) == (False, "disabled", ())
    assert band.reason.endswith("The default is on. It fits.")


def test_explaining_does_not_crash_a_compilation_that_avoids_a_crashing_default():
    choices = Choices({"a": {"width": "4"}})
    choices.explain()
    assert choices.choose("a", "width", Space(lambda: 1 // 0, lambda _: 1, decode, str)) == 4
    assert "ZeroDivisionError" in choices.explanations["a", "width"].reason
