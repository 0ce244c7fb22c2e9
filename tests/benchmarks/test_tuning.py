import shutil

import pytest

from benchmarks.models import ROOT
from benchmarks.tuning import PARTS, publish
from benchmarks.tuning_kernels import KERNELS, compare_searches


def test_each_part_replaces_its_own_table(tmp_path):
    page = shutil.copy(ROOT / "docs/tuning.md", tmp_path / "tuning.md")
    for word in ("stale", "fresh"):
        for part in PARTS:
            publish(page, part, f"{word} {part}")
    text = page.read_text()
    assert all(text.count(f"fresh {part}") == 1 and f"stale {part}" not in text for part in PARTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_every_search_gives_a_curve_from_the_same_start(name):
    curves = [curve for seeds in compare_searches(KERNELS[name](), 1, 3, 1).values() for curve in seeds]
    assert len({curve[0] for curve in curves}) == 1
    assert all(len(curve) == 4 and curve == sorted(curve, reverse=True) for curve in curves)
