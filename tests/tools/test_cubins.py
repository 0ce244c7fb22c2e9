import pytest

from tests.support.compiled import given, graph_of
from tools import cubins
from tools.model_graphs import GRAPHS, current_text, stored_text

# A thread of a group of 1,024 has 64 registers, and this holds 96 numbers across a barrier.
SOURCE = """
extern "C" __global__ void __launch_bounds__(1024) crowded(volatile float *x) {
  float held[96];
  _Pragma("unroll") for (int k = 0; k < 96; ++k) held[k] = x[k];
  __syncthreads();
  _Pragma("unroll") for (int k = 0; k < 96; ++k) x[95 - k] = held[k];
}
extern "C" __global__ void roomy(float *x) { x[0] = x[1]; }
"""


def test_a_spill_is_found():
    found = cubins.usages(SOURCE, cubins.h100())
    assert found["crowded"].registers <= 64
    assert found["crowded"].local_bytes >= 4 * (96 - 64)
    assert found["roomy"].local_bytes == 0 < found["roomy"].registers


def test_a_spill_fails_the_command_and_names_its_layer(monkeypatch, capsys):
    monkeypatch.setattr(cubins, "stored_graph", lambda name: graph_of(twice=given("x", 1000) * 2))
    assert cubins.main(["bert"]) == 0
    measured = cubins.usages
    monkeypatch.setattr(cubins, "usages", lambda *x: dict.fromkeys(measured(*x), cubins.Usage(255, 8)))
    assert cubins.main(["bert"]) == 1
    assert "bert: layer 'twice' keeps 8 bytes in local memory" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_the_stored_graph_is_what_the_importer_makes_today(name):
    is_current = stored_text(name) == current_text(name)
    assert is_current, "run `python -m tools.model_graphs`"
