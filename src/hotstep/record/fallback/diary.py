"""The program's clock, and the diary of what happened by it."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from hotstep.model.frames import Phase
from hotstep.record.clocks import Span
from hotstep.record.fallback.replay import Line
from hotstep.record.real_time import time

_HEADROOM = 200  # frames, for hotstep's own work when the program is near its limit


class Diary:
    """The program's clock stands still while hotstep works."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.paused = 0
        self._thread = threading.get_ident()
        self.stopped_at: int | None = None
        self.compilations = 0
        self.set_eval_frame: Callable[[object], object] | None = None  # dynamo's
        self._spent = [0] * len(Phase)
        self._phase, self._phase_since = int(Phase.OTHER), 0
        self._other_before_forward: int | None = None

    def now(self) -> int:
        return (self.stopped_at or time.perf_counter_ns()) - self.paused

    def write(self, act: Callable[..., object], *arguments: object) -> None:
        real = self.stopped_at or time.perf_counter_ns()
        self.lines.append((real, real - self.paused, act, arguments))

    def resume(self) -> None:
        if self.stopped_at:
            self.paused += time.perf_counter_ns() - self.stopped_at
            self.stopped_at = None

    def enter_phase(self, phase: int) -> None:
        now = self.now()
        self._spent[self._phase] += now - self._phase_since
        self._phase, self._phase_since = phase, now

    def forward_begins(self) -> None:
        if self._other_before_forward is None:
            self.enter_phase(self._phase)
            self._other_before_forward = self._spent[Phase.OTHER]

    def leave_out_of_forward(self, elapsed: int) -> None:
        if self._other_before_forward is not None and self._phase == Phase.OTHER:
            self._other_before_forward += elapsed

    def backward_begins(self) -> None:
        """What ran since the model was called with gradients, such as the loss, was forward."""
        if (before := self._other_before_forward) is not None:
            self.enter_phase(self._phase)
            self._spent[Phase.FORWARD] += self._spent[Phase.OTHER] - before
            self._spent[Phase.OTHER], self._other_before_forward = before, None

    def clocks(self, ends_stretch: bool) -> Span:
        self.enter_phase(self._phase)
        if ends_stretch:
            self._other_before_forward = None
        return (self._phase_since, *self._spent[1:], *[0] * len(Phase), self.compilations)

    def shielded(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Hotstep's own work is not timed, not compiled by dynamo and not short of stack."""
        if threading.get_ident() != self._thread:
            return function(*arguments)
        was_running, switch = self.stopped_at is None, self.set_eval_frame
        self.stopped_at = self.stopped_at or time.perf_counter_ns()
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _HEADROOM)
        compiler = switch(None) if switch else None
        try:
            return function(*arguments)
        finally:
            if switch:
                switch(compiler)
            if sys.getrecursionlimit() == limit + _HEADROOM:
                sys.setrecursionlimit(limit)
            if was_running:
                self.resume()
