"""The thread that saves while the program runs: every few seconds, and before a signal acts."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from hotstep.record import threads
from hotstep.record.real_time import time

# From the start of one snapshot to the end of the next must stay within the promised 10 s.
INTERVAL_SECONDS, _PROMISE_SECONDS = 8.0, 9.5
_PATIENCE_SECONDS = 30  # for a write to a file system that has stopped answering


class SignalGuard(Protocol):
    """native/signal_guard.h."""

    def guard_signals(self, handled_by_python: int, /) -> None: ...
    def await_signal(self, seconds: float, /) -> int: ...
    def release_signals(self) -> None: ...
    def expect_last_save(self) -> None: ...
    def unguard_signals(self) -> None: ...


class _NoGuard:
    """Signals act at once."""

    def __init__(self) -> None:
        self._ending = threading.Event()

    def guard_signals(self, handled_by_python: int, /) -> None: ...
    def release_signals(self) -> None: ...
    def unguard_signals(self) -> None: ...

    def await_signal(self, seconds: float, /) -> int:
        self._ending.wait(seconds)
        return 0

    def expect_last_save(self) -> None:
        self._ending.set()


class Snapshots:
    """Calls `save` with the name of the signal that is waiting, if one is."""

    def __init__(self, save: Callable[[str | None], None], guard: SignalGuard | None) -> None:
        self._save, self._guard = save, guard or _NoGuard()
        self._ending = False
        self._running = threading.Lock()
        self._running.acquire()
        if guard:
            with _signal_handled_by_python() as handled, threads.signals_blocked():
                guard.guard_signals(handled)
        threads.start_unseen(self._run)

    def stop(self) -> None:
        """Ends the thread. Signals go on waiting, for the last save, until `close`."""
        self._ending = True
        self._guard.expect_last_save()
        self._running.acquire(timeout=_PATIENCE_SECONDS)

    def close(self) -> None:
        self._guard.unguard_signals()

    def _run(self) -> None:
        due = time.monotonic() + INTERVAL_SECONDS
        try:
            while True:
                number = self._guard.await_signal(max(0.0, due - time.monotonic()))
                if self._ending:
                    return
                started = time.monotonic()
                self._save(signal.Signals(number).name if number else None)
                if number:
                    self._guard.release_signals()
                took = time.monotonic() - started
                # A tree so large that the promise would take most of the program's time waits.
                due = started + max(2 * took, min(INTERVAL_SECONDS, _PROMISE_SECONDS - 2 * took))
        finally:
            self._running.release()


@contextlib.contextmanager
def _signal_handled_by_python() -> Iterator[int]:
    """Any such signal shows the guard how to recognise Python's handler. 0 if there is none."""
    handled = [n for n in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(n))]
    is_main = threading.get_ident() == threading.main_thread().ident
    if handled or not is_main or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
        yield handled[0] if handled else 0
        return
    # A shell starts a background job with SIGINT ignored. By default SIGURG does nothing.
    signal.signal(signal.SIGURG, lambda *_: None)
    try:
        yield signal.SIGURG
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL)
