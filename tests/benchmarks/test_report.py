import math

from benchmarks.ceilings import Ceilings
from benchmarks.report import report
from benchmarks.results import Results
from benchmarks.worker import Round, Start


def results(**parts):
    return Results("command", "hardware", {}, threads=2, target="x86-64-v3", **parts)


def rounds(*milliseconds, error=1e-6):
    return [Round(time / 1e3, 3, error) for time in milliseconds]


def test_speed_ups_and_their_geometric_mean():
    speed = {
        "a": {"glasswork": rounds(1, 2, 4), "onnxruntime": rounds(9, 4, 32), "openvino": rounds(8, 20, 40)},
        "b": {"glasswork": rounds(4, 4, 4), "onnxruntime": rounds(2, 2, 2), "openvino": rounds(3, 3, 3)},
    }
    text = report(results(speed=speed, flops={"a": 10**8, "b": 2 * 10**8}, ceilings=Ceilings(200e9, 30e9)))
    assert "| a | 2.0 | 9.0 | 20.0 | 8.00x | 2.00-8.00 |" in text
    assert "| b | 4.0 | 2.0 | 3.0 | 0.50x | 0.50-0.50 |" in text
    assert "**2.00x**" in text
    assert "| b | 0.2 | 50 (25%) | 100 (50%) | 67 (33%) |" in text


def test_start_up_and_memory_ratios():
    startup = {
        "cold": [Start(5, 4, 300 << 20, 0)],
        "warm": [Start(1, 0.75, 100 << 20, 0)],
        "peer": [Start(0.5, 0.25, 200 << 20, 0)],
    }
    text = report(results(startup={"a": startup}))
    assert "| a | 5.00 | 1.00 | 0.50 | 2.00x |" in text
    assert "| a | 4.00 | 0.75 | 0.25 | 3.00x |" in text
    assert "| a | 300 | 100 | 200 | 1.50x | 0.50x |" in text


def test_any_wrong_result_of_ours_fails_the_run_and_a_peers_does_not():
    speed = {
        "right": {"glasswork": rounds(1), "openvino": rounds(1, error=1)},
        "once wrong": {"glasswork": rounds(1, error=3e-5) + rounds(1), "openvino": rounds(1)},
    }
    startup = {"wrong when warm": {"cold": [Start(1, 1, 1, 0)], "warm": [Start(1, 1, 1, math.inf)]}}
    assert results(speed=speed, startup=startup).inaccurate() == {
        "once wrong": 3e-5,
        "wrong when warm": math.inf,
    }
