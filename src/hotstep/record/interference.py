"""How much of the program's time hotstep's snapshots may have taken, by holding the GIL."""

import contextlib
from collections.abc import Iterator

from hotstep.record.real_time import time

# Beside the thread's own processor time there is that of handing the GIL over, and of cold caches.
_MARGIN = 2

_taken_ns = 0
_since_ns: int | None = None


@contextlib.contextmanager
def working() -> Iterator[None]:
    global _taken_ns, _since_ns
    started, used = time.perf_counter_ns(), time.thread_time_ns()
    _since_ns = started
    try:
        yield
    finally:
        lasted = time.perf_counter_ns() - started
        _since_ns, _taken_ns = (
            None,
            _taken_ns + min(lasted, _MARGIN * (time.thread_time_ns() - used)),
        )


class Meter:
    def __init__(self) -> None:
        self._at_ns, self._taken_ns = time.perf_counter_ns(), _taken_ns

    def share(self) -> float:
        """At most so much of the time since the last call went to a snapshot."""
        now, since, taken = time.perf_counter_ns(), _since_ns, _taken_ns
        lost = taken - self._taken_ns + (0 if since is None else now - since)
        elapsed, self._at_ns, self._taken_ns = now - self._at_ns, now, taken
        return min(1.0, lost / elapsed) if lost and elapsed else 0.0
