from benchmarks.decoding.engines import Turn
from benchmarks.parts.decoding import CACHE_BYTES, GENAI, OURS, growth_table, memory_table, rate_table

TURNS = {n: {OURS: [Turn(0.1, 0.004, 0, [])], GENAI: [Turn(0.3, 0.007, 0, [])]} for n in (128, 1024)}


def test_rates_are_compared_and_a_missing_peer_is_spelt_out():
    rows = rate_table(TURNS).splitlines()
    assert "| a prompt of 128 | 1,280 | 427 | 3.00x (3.00x-3.00x) | missing |  |" in rows
    assert "| decoding after 128 | 250 | 143 | 1.75x (1.75x-1.75x) | missing |  |" in rows
    assert f"| {OURS} | 130 | 1.30x |" in memory_table({OURS: 130 << 20, GENAI: 100 << 20})


def test_the_share_of_the_bandwidth_counts_the_weights_and_the_cache():
    table = growth_table(TURNS, 10**8 - 160 * CACHE_BYTES, 50e9)
    assert "| 128 | 4.00 | 2.00 | 50% | 7.00 | missing |" in table
