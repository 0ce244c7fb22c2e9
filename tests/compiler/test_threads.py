import threading

import pytest

from glasswork.compiler.backend import Backend
from glasswork.devices.cpu.targets import find_target
from glasswork.support.cache import Cache


def test_ctrl_c_while_the_threads_start_leaves_none_waiting(monkeypatch, tmp_path):
    started, start = [], threading.Thread.start

    def interrupted(thread):
        thread.daemon = True  # A failure must not keep pytest from ending.
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), Backend(find_target("native"), Cache(tmp_path)):
        pass
    assert [thread.is_alive() for thread in started] == [False]
