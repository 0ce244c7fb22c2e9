import sys

from glasswork.runtime.gil import quick_handovers


def test_the_interval_is_restored_though_two_uses_overlap():
    usual, first, second = sys.getswitchinterval(), quick_handovers(), quick_handovers()
    first.__enter__()
    with second:
        assert sys.getswitchinterval() < usual / 10
        first.__exit__(None, None, None)
    assert sys.getswitchinterval() == usual
