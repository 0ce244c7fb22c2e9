import shutil

import pytest

from benchmarks.__main__ import PAGE
from benchmarks.models import BenchmarkError
from benchmarks.parts import PARTS
from benchmarks.reporting.page import places, publish


def test_only_the_text_between_the_markers_changes(tmp_path):
    page, form = tmp_path / "page.md", "above\n<!-- a -->\n{}\n<!-- /a -->\n<!-- b -->\nkept\n<!-- /b -->\n"
    page.write_text(form.format("old"))
    publish(page, "a", r"new \1")
    assert page.read_text() == form.format(r"new \1")


@pytest.mark.parametrize("text", ["prose", "<!-- a -->\nprose", "<!-- /a -->\n<!-- a -->\n"])
def test_a_page_without_both_markers_is_left_alone(tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(BenchmarkError, match="no place for the part 'a'"):
        publish(page, "a", "figures")
    assert page.read_text() == text


def test_the_manual_has_a_place_for_the_parts_that_users_decide_by(tmp_path):
    page = shutil.copy(PAGE, tmp_path / "page.md")
    parts = places(page)
    assert {"speed", "quantised", "startup"} <= set(parts) <= set(PARTS)
    for part in parts:
        publish(page, part, f"figures of {part}.")
    assert all(page.read_text().count(f"figures of {part}.") == 1 for part in parts)
