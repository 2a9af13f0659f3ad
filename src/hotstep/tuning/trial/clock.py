"""Times the ends of steps: on the device's clock where there is one, and never waiting for it."""

import os
import resource
import sys
import threading
import time
from itertools import pairwise
from typing import Any, NamedTuple

from hotstep.tuning.trial.processes import descendants

_open, _OTHERS_AT_MOST = os.open, 0.05


def device() -> Any:
    """torch.cuda, if the script uses it. ROCm answers to the same name."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


class Instant(NamedTuple):
    seconds: float
    waited: float
    event: Any


class Clock:
    """Time between `pause` and `resume` is the trial's own, and is left out."""

    def __init__(self) -> None:
        self._own = self._own_waited = 0.0
        self._paused = (0.0, 0.0)
        self._steady_since = (0.0, 0.0)
        self._awake_since = (time.monotonic(), _awake())
        self._threads: set[int] = set()  # that call the model or end steps
        self.start = self.now()

    def pause(self) -> None:
        self._paused = (time.perf_counter(), _waited())
        self._threads.add(threading.get_ident())

    def resume(self) -> None:
        self._own_waited += _waited() - self._paused[1]
        self._own += time.perf_counter() - self._paused[0]

    def now(self) -> Instant:
        event = None
        if cuda := device():
            event = cuda.Event(enable_timing=True)
            event.record()
        seconds, waited = self._paused if self._paused[0] else (time.perf_counter(), _waited())
        return Instant(seconds - self._own, waited - self._own_waited, event)

    def durations(self, ends: list[Instant]) -> list[tuple[float, float]]:
        """For each step, its seconds and how many of them it waited for a CPU."""
        if cuda := device():
            cuda.synchronize()
        return [
            (before.event.elapsed_time(after.event) / 1e3, 0.0)
            if before.event and after.event
            else (after.seconds - before.seconds, after.waited - before.waited)
            for before, after in pairwise([self.start, *ends])
        ]

    def warmed_up(self) -> None:
        self._steady_since = (time.thread_time(), _others_cpu())
        self._awake_since = (time.monotonic(), _awake())

    def share_asleep(self) -> float:
        """All of it if several threads take steps, since no one thread's clock tells."""
        if self._threads != {threading.get_ident()}:
            return 1
        began, awake = self._awake_since
        return 1 - (_awake() - awake) / (time.monotonic() - began)

    def is_solitary(self) -> bool:
        """If the script has other threads or processes at work, waiting may be its own fault."""
        own, others = self._steady_since
        limit = _OTHERS_AT_MOST * (time.thread_time() - own)
        return not device() and _others_cpu() - others <= limit


def _waited() -> float:
    try:
        descriptor = _open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        return 0.0
    try:
        return int(os.read(descriptor, 100).split()[1]) / 1e9
    finally:
        os.close(descriptor)


def _awake() -> float:
    return time.thread_time() + _waited()


def _others_cpu() -> float:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    threads = time.process_time() - time.thread_time()
    return threads + ended.ru_utime + ended.ru_stime + sum(descendants().values())


def peak_bytes() -> int:
    if cuda := device():
        return int(cuda.max_memory_allocated())
    return host_peak_bytes()


def host_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
