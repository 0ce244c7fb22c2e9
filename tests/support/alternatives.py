"""Forces every alternative that a model's explanations offer, by the very flags that they show."""

import shlex
from collections import defaultdict

from glasswork.cli import execute
from glasswork.trace.reader import read_trace
from glasswork.view.reasons import explained_choices


def compile_and_explain(words, trace):
    """Returns the trace's one compilation and its choices, after `glasswork compile` with these words."""
    assert execute(["compile", *words, "--trace", str(trace)]) == 0, shlex.join(words)
    (compilation,) = read_trace(trace).compilations
    return compilation, [x for each in explained_choices(compilation).values() for x in each]


def assert_all_have_reasons(compilation, choices):
    offered = {(x["layer"], x["name"]): x["value"] for x in choices if x["offered"] and not x["is_rule"]}
    assert offered == {(x.layer, x.name): x.value for x in compilation.choices}
    for choice in choices:
        assert choice["reason"].endswith("."), choice
        assert "failed" not in choice["reason"], choice
        assert choice["value"] not in choice["alternatives"], choice
        # A kernel that stores one element has only one way to do so.
        is_bare = choice["value"] == {"stages": [{}]}
        assert bool(choice["alternatives"]) == choice["offered"] or is_bare, choice


def forced_by_command(words, trace, flags):
    _, made = compile_and_explain([*words, *flags], trace)
    return {(x["layer"], x["name"]): x["value"] for x in made if x["origin"] == "forced"}


def force_all_alternatives(choices, compile_with):
    """Compiles until each alternative was followed, and returns their number.

    `compile_with` takes a command line's words, and returns the forced values that were followed.
    One compilation forces a choice in all the layers that have it. Forcing one may take another away, as in a
    chain of groups, and that one is tried again in the next.
    """
    waiting = defaultdict(dict)
    for choice in (x for x in choices if x["alternatives"]):
        kind = "rule" if choice["is_rule"] else choice["name"]
        flags = list(zip(choice["alternatives"], choice["force"], strict=True))
        waiting[kind][choice["layer"], choice["name"]] = flags
    followed = 0
    for sites in waiting.values():
        while tried := {site: left[0] for site, left in sites.items() if left}:
            flags = [word for _, flag in tried.values() for word in shlex.split(flag)]
            forced = compile_with(flags)
            assert forced, f"none of these was followed: {shlex.join(flags)}"
            for site, value in forced.items():
                assert value == sites[site].pop(0)[0]
            followed += len(forced)
    return followed
