import pytest
from click.testing import CliRunner

from benchmarks import gpu as benchmark
from glasswork.errors import DeviceError

SMALL = ["matmul", "softmax", "--size", "48", "--rounds", "1", "--seconds", "0"]


def invoke(*arguments):
    return CliRunner().invoke(benchmark.benchmark, arguments, catch_exceptions=False)


def test_the_probe_names_the_gpu_or_says_that_it_is_not_there(gpu):
    assert invoke("--device", gpu, "--probe").output.startswith(f"{gpu} is ")
    with pytest.raises(DeviceError, match="there is no device"):
        invoke("--device", f"{gpu.partition(':')[0]}:99", "--probe")
    assert "must name a GPU" in invoke("--device", "cpu", "--probe").output


@pytest.mark.slow
def test_both_kernels_are_timed_and_a_wrong_result_fails(gpu, monkeypatch):
    done = invoke(*SMALL, "--device", gpu)
    assert done.exit_code == 0
    assert "| matmul 48 |" in done.stdout and "| softmax 5x1024 |" in done.stdout
    monkeypatch.setattr(benchmark.gw, "softmax", benchmark.gw.exp)
    done = invoke(*SMALL, "--device", gpu)
    assert done.exit_code == 1
    assert "**Wrong:** softmax" in done.stdout
