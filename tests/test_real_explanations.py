"""Every choice in the benchmark's models has a reason, and each alternative compiles when it is forced."""

import pytest

from benchmarks.models import NAMES, prepare
from tests.support.alternatives import assert_all_have_reasons, compile_and_explain, force_all_alternatives

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::glasswork.GlassworkWarning")]


@pytest.mark.parametrize("name", NAMES)
def test_each_choice_has_a_reason_and_alternatives_that_compile(name, tmp_path):
    files, trace = prepare(name), tmp_path / "t.gwtrace"
    words = [str(files.onnx_file), "--input", str(files.feeds_file)]
    compilation, choices = compile_and_explain(words, trace)
    assert_all_have_reasons(compilation, choices)
    assert force_all_alternatives(words, choices, trace) == sum(len(x["alternatives"]) for x in choices) > 100
