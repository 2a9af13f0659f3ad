"""A thread of hotstep's own, and what it can see of the program's."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from hotstep.model.own_code import is_hotstep
from hotstep.model.run import Location, ThreadStack
from hotstep.record.roles import Role, role_of

_MOST_THREADS, _MOST_FRAMES = 64, 1000


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """Threads that start in here never take a signal that is meant for the program."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_unseen(function: Callable[[], object]) -> None:
    """`threading` does not know of it, and as its frames are hotstep's, nothing records it."""
    with signals_blocked():
        _thread.start_new_thread(function, ())


def thread_stacks() -> list[ThreadStack]:
    """The main thread comes first."""
    threads = dict(threading._active)  # type: ignore[attr-defined]
    frames, main = sys._current_frames(), threading.main_thread().ident
    del frames[threading.get_ident()]
    return [
        ThreadStack(threads[ident].name if ident in threads else f"thread {ident}", locations)
        for ident in sorted(frames, key=lambda ident: ident != main)[:_MOST_THREADS]
        if (locations := _locations(frames[ident]))
    ]


def _locations(frame: FrameType | None) -> list[Location]:
    found: list[Location] = []
    while frame is not None and len(found) < _MOST_FRAMES:
        code = frame.f_code
        if not is_hotstep(code.co_filename):
            found.append(Location(code.co_qualname, code.co_filename, frame.f_lineno or 0))
        elif (role := role_of(code)) == Role.ENTRANCE:
            break
        elif role == Role.HIDDEN:
            found.clear()  # what we called is ours too
        frame = frame.f_back
    return found
