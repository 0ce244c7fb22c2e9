import pytest


@pytest.fixture(autouse=True)
def traces(glasswork):
    for name, flags in (("a", ""), ("b", "--disable inline --random-tactics 1")):
        assert glasswork(f"compile m.onnx --input in.npz --trace {name}.gwtrace {flags}").status == 0


def test_the_status_and_the_counts_say_whether_anything_differs(glasswork):
    for line in ("diff a.gwtrace a.gwtrace", "replay a.gwtrace b.gwtrace"):
        same = glasswork(f"{line} --json")
        assert (same.status, [same.json[key] for key in ("changed", "added", "removed")]) == (0, [0, 0, 0])
    other = glasswork("diff a.gwtrace b.gwtrace --json")
    assert other.status == 1
    assert other.json["changed"] > 0


def test_the_report_goes_from_causes_to_effects(glasswork):
    result = glasswork("diff a.gwtrace b.gwtrace --values --time --model m.onnx --input in.npz")
    labels = ["settings", "choices", "kernels", "ran", "time", "values", "result"]
    starts = [line.partition(" ")[0] for line in result.out.splitlines()]
    assert [word for word in starts if word in labels] == labels
    assert "the model's weights and the given inputs" in result.out
    assert "\x1b" not in result.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diff a.gwtrace absent.gwtrace", "absent.gwtrace: there is no such trace"),
        ("diff m.onnx a.gwtrace", "m.onnx: expected a trace"),
        ("diff a.gwtrace b.gwtrace --values --model head.onnx", "expected the recorded inputs"),
        ("diff a.gwtrace b.gwtrace --values --input out.npz", "there is no input 'tokens'"),
        ("replay", "Missing argument"),
        ("replay a.gwtrace --against ./m.onnx", "expected a Python"),
    ],
)
def test_an_error_is_one_message_and_status_2(glasswork, line, message):
    result = glasswork(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
