import gc
import os
import sys

import pytest

from glasswork.support.gil import fewer_collections, short_switch_interval


def test_the_interval_is_restored_though_two_uses_overlap():
    usual, first, second = sys.getswitchinterval(), short_switch_interval(), short_switch_interval()
    first.__enter__()
    with second:
        assert sys.getswitchinterval() < usual / 10
        first.__exit__(None, None, None)
    assert sys.getswitchinterval() == usual


def test_an_interval_that_the_program_sets_meanwhile_stays():
    usual = sys.getswitchinterval()
    with short_switch_interval():
        sys.setswitchinterval(0.25)
    kept = sys.getswitchinterval()
    sys.setswitchinterval(usual)
    assert kept == 0.25


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_gets_the_usual_interval():
    usual = sys.getswitchinterval()
    with short_switch_interval():
        if not (child := os.fork()):
            os._exit(sys.getswitchinterval() != usual)
    assert os.waitpid(child, 0)[1] == 0


def test_the_collector_gets_its_threshold_back_unless_the_program_set_another():
    usual = gc.get_threshold()
    with fewer_collections():
        with fewer_collections():
            pass
        assert gc.get_threshold()[0] > usual[0]
    assert gc.get_threshold() == usual
    try:
        with fewer_collections():
            gc.set_threshold(0)
        assert gc.get_threshold()[0] == 0
    finally:
        gc.set_threshold(*usual)
