import re

import pytest
from click.testing import CliRunner

from benchmarks import gpu as benchmark
from benchmarks import overlap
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


@pytest.mark.slow
def test_the_overlap_of_both_copies_is_read_from_a_trace(gpu, tmp_path):
    arguments = ["--device", gpu, "--size", "32", "--products", "2", "--trace", str(tmp_path / "t.gwtrace")]
    done = CliRunner().invoke(overlap.benchmark, arguments, catch_exceptions=False)
    assert done.exit_code == 0
    shares = dict(re.findall(r"\| (\w+) from .* (\d+)% \|", done.stdout))
    assert list(shares) == ["download", "upload"] and all(int(x) <= 100 for x in shares.values())
