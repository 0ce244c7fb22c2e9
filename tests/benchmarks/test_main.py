import pytest
from click.testing import CliRunner

from benchmarks.__main__ import benchmark, on_the_page, select
from benchmarks.models import NAMES


@pytest.mark.parametrize(
    ("parts", "patterns", "chosen"),
    [
        ([], [], {"speed": list(NAMES)}),
        ([], ["bert", "matmul-256"], {"speed": ["bert"], "matmuls": ["matmul-256"]}),
        ([], ["transpose*", "transpose"], {"bandwidth": ["transpose", "transpose-odd"]}),
        (["weights", "layers", "startup"], ["bert"], {"weights": ["bert"], "startup": ["bert"]}),
        (["all"], ["minilm-16"], {"shapes": ["minilm-16"], "symbolic": ["minilm-16"]}),
    ],
)
def test_choosing_cases(parts, patterns, chosen):
    assert select(parts, patterns) == chosen


def test_writing_all_parts_measures_only_those_on_the_page():
    chosen = on_the_page(select(["all"], []), everything=True)
    assert "speed" in chosen and "layers" not in chosen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--part", "layers", "bert"], "no case of layers matches 'bert'"),
        (["--write", "bert"], "whole tables"),
        (["--write", "--rounds", "1"], "at least 5 rounds"),
        (["--write", "--part", "layers"], "Run layers without --write"),
    ],
)
def test_refusals(arguments, message):
    result = CliRunner().invoke(benchmark, arguments)
    assert result.exit_code == 2 and message in result.output
