import signal
import threading
import time

import pytest

from glasswork.tuner.measure.overlap import overlapped


def test_ctrl_c_while_waiting_for_the_compiler_lets_it_end_first():
    is_waiting, ended = threading.Event(), []

    def native():
        is_waiting.wait()
        time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.1)
        ended.append(True)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            overlapped(native, is_waiting.set)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert ended


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_whatever_the_compiler_raises_comes_out(error):
    def native():
        raise error

    with pytest.raises(error):
        overlapped(native, lambda: None)
