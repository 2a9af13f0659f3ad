import pytest

from hotstep.record import unpatched
from hotstep.record.collector import native


@pytest.fixture
def spend(monkeypatch):
    """A fake clock in both collectors. `spend(ns)` is a built-in that takes exactly so long."""
    core, _ = native.load_core()
    core.use_fake_clock(True)
    monkeypatch.setattr(unpatched.time, "perf_counter_ns", core.ticks)
    yield core.advance_fake_clock
    core.use_fake_clock(False)
