import pytest

from benchmarks.models import BenchmarkError
from benchmarks.parts.networks import details
from benchmarks.parts.resources import attention_table, memory_table, sharing_table, startup_table
from benchmarks.reporting.report import speed_table
from benchmarks.worker import Round, Start

MIB = 1 << 20


def rounds(*milliseconds):
    return [Round(time / 1e3, time / 1e3, 2, 1e-6) for time in milliseconds]


RACES = {
    "a": {"glasswork": rounds(1, 2, 4), "onnxruntime": rounds(9, 4, 32), "openvino": rounds(8, 20, 40)},
    "b": {"glasswork": rounds(4, 4, 4), "onnxruntime": rounds(2, 2, 2), "openvino": []},
}


def test_speed_ups_losses_and_failed_peers():
    text = speed_table(RACES)
    assert "| a | 2.00 | 9.00 | 20.0 | 8.00x (2.00x-8.00x) | 1.0e-06 |" in text
    assert "| b | 4.00 | 2.00 | fails | 0.50x (0.50x-0.50x) **slower** | 1.0e-06 |" in text


def test_the_mean_of_speed_ups_is_geometric():
    assert speed_table(RACES).endswith("| geometric mean |  |  |  | 2.00x |  |")


def test_glasswork_under_other_options_is_no_peer():
    race = {"untuned": rounds(1), "glasswork": rounds(2), "openvino": rounds(6)}
    assert "| 3.00x (3.00x-3.00x) |" in speed_table({"a": race})
    with pytest.raises(BenchmarkError, match="every peer failed"):
        speed_table({"a": race | {"openvino": []}})


def test_shares_of_the_ceiling():
    text = "\n".join(details(RACES, {"a": 10**8, "b": 2 * 10**8}, 200e9))
    assert "| b | 0.2 | 50 (25%) | 100 (50%) | fails |" in text


def test_start_up_and_memory_are_compared_with_the_peer():
    starts = {
        "cold": [Start(11, 4, 500 * MIB, 0, 0)],
        "warm": [Start(1, 0.8, 100 * MIB, 0, 0)],
        "peer": [Start(0.5, 0.25, 200 * MIB, 0, 0)],
    }
    assert "| a | 11.00 | 1.00 | 0.50 | 2.00x |" in startup_table({"a": starts}, "with_import_s")
    assert "| a | 4.00 | 0.80 | 0.25 | 3.20x |" in startup_table({"a": starts}, "after_import_s")
    assert "| a | 500 | 100 | 200 | 2.50x | 0.50x |" in memory_table({"a": starts})


@pytest.mark.parametrize(("peak", "cell"), [(1020, "| 10.0x |"), (1200, "| 100.0x |")])
def test_a_large_process_does_not_hide_quadratic_attention(peak, cell):
    peaks = {16: (1000, 50), 512: (1002, 60), 5120: (peak, 950)}
    last = attention_table({n: (a * MIB, b * MIB) for n, (a, b) in peaks.items()}).splitlines()[-1]
    assert cell in last and last.endswith("| 90.0x |")


def test_crowded_teams_are_compared_with_the_best_of_their_round():
    rates = {"1 x 2": [100, 50], "2 x 1": [80, 200], "1 x 4": [90, 160], "2 x 2": [50, 140]}
    assert sharing_table({"a": rates}).endswith("| 85% (80%-90%) | 60% (50%-70%) |")
