import gc
import os
import signal
import sys
import threading

import pytest

# It takes seconds, for each new cache and number of threads.
os.environ.setdefault("HOTSTEP_MEASURE_PEAKS", "0")
# nohup and a shell's `&` ignore these, which the programs that tests signal would inherit.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_hook_is_left():
    yield
    assert sys.getprofile() is None
    assert threading.getprofile() is None
    assert not [callback for callback in gc.callbacks if "hotstep" in repr(callback)]
    if sys.version_info >= (3, 12):
        assert "hotstep" not in map(sys.monitoring.get_tool, range(6))
