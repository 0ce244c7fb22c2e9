import numpy as np
import pytest

from benchmarks import worker
from benchmarks.measure import Bench, Entry, throughput
from benchmarks.models import BenchmarkError
from benchmarks.synthetic import Case


@pytest.fixture
def model(tmp_path):
    """Its expected output is twice the true one, which makes the relative error exactly a half."""
    model = Case(("y = Neg(x)",), {"x": (4,)}).prepare("negate", tmp_path)
    np.save(model.expected_file, -2 * model.feeds()["x"])
    return model


@pytest.fixture
def bench():
    return Bench(threads=1, rounds=2, seconds=0)


def test_every_round_is_checked_and_only_glassworks_errors_are_faults(bench, model):
    entries = {"peer": Entry("onnxruntime"), "ours": Entry()}
    with bench.workers(model, entries) as workers:
        bench.faults.clear()
        race = bench.time(model, entries, workers)
    assert [each.error for name in entries for each in race[name]] == [0.5] * 4
    assert bench.faults == ["negate: Glasswork's error is 5.0e-01; the limit is 2e-05"]


def test_a_peer_that_fails_has_no_rounds(bench, model):
    model.onnx_file.write_text("not a model")
    assert bench.race(model, {"peer": Entry("onnxruntime")}) == {"peer": []}


def test_options_reach_glasswork_and_its_failure_ends_the_run(bench, model):
    with pytest.raises(BenchmarkError, match="Glasswork on negate failed"):
        bench.race(model, {"ours": Entry(options={"device": "abacus"})})


def test_a_teams_rounds_overlap_and_its_stalls_count():
    events = []

    class Member:
        def begin_round(self, seconds):
            events.append("begin")

        def end_round(self):
            events.append("end")
            return worker.Round(median_s=0.01, mean_s=0.1, cores=1, error=0)

    assert throughput([Member(), Member()], 0)[0] == 20
    assert events == ["begin", "begin", "end", "end"]


@pytest.mark.parametrize(("calls", "median", "mean"), [([0.5, 0.1, 0.1, 0.4], 0.1, 0.2), ([3], 3, 3)])
def test_a_rounds_first_call_counts_only_if_it_is_long(monkeypatch, calls, median, mean):
    remaining, done = iter(calls), []
    monkeypatch.setattr(worker.time, "perf_counter", lambda: sum(done))
    result = worker.time_round(lambda: done.append(next(remaining)), seconds=0)
    assert (result.median_s, result.mean_s) == pytest.approx((median, mean))
