import pytest

from hotstep.record import collector


@pytest.fixture
def spend():
    """A fake clock in the collector. `spend(ns)` is a built-in that takes exactly so long."""
    core, _ = collector.core()
    core.use_fake_clock(True)
    yield core.advance_fake_clock
    core.use_fake_clock(False)
