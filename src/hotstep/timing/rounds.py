"""Warms variants up, sizes their loops and times them in rounds, each in a random order."""

import gc
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median_low
from time import perf_counter

from hotstep.timing.ranking import Ranking, rank
from hotstep.timing.timers import Loop, Timer
from hotstep.timing.variants import FAILURES, describe

# Shorter than a scheduler's time slice, so that on a busy machine most blocks run undisturbed.
_BLOCK_S = 0.001
_DEVICE_BLOCK_S = 0.005  # long beside the wait for a block's first launch
_WARM_UP_S = 0.05
_FEWEST_ROUNDS = 3
# Settling needs this many, and this long, so that one quiet or busy moment cannot decide.
_ROUNDS_TO_SETTLE = 20
_SECONDS_TO_SETTLE = 0.75


@dataclass
class Rounds:
    timer: Timer
    asynchronous: bool = False
    prepare: Callable[[], None] | None = None  # untimed, before every call
    clock: Callable[[], float] = perf_counter
    shuffler: random.Random = field(default_factory=random.Random)  # not the program's own
    timings: dict[str, list[float]] = field(default_factory=dict)  # nanoseconds a call
    errors: dict[str, str] = field(default_factory=dict)
    _calls: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.timings.values()), ()))

    def run(self, loops: Mapping[str, Loop], budget_s: float) -> Ranking:
        for name, loop in loops.items():
            self.timings[name] = []
            self._guarded(self._calibrate, name, loop, min(_WARM_UP_S, budget_s / len(loops)))
        start, next_look = self.clock(), _ROUNDS_TO_SETTLE
        while self.timings:
            for name in self.shuffler.sample(list(self.timings), len(self.timings)):
                self._guarded(self._sample, name, loops[name])
            elapsed = self.clock() - start
            if len(self) >= _FEWEST_ROUNDS and elapsed >= budget_s:
                break
            if len(self) >= next_look and elapsed >= _SECONDS_TO_SETTLE:
                # Each look is a chance to stop on a fluke, so there are few.
                next_look = len(self) * 3 // 2
                if rank(self.timings).settled:
                    break
        return rank(self.timings) if self.timings else Ranking([], settled=False)

    def _guarded(self, action: Callable[..., None], name: str, *arguments: object) -> None:
        try:
            action(name, *arguments)
        except FAILURES as error:
            self.errors[name] = describe(error)
            del self.timings[name]

    def _calibrate(self, name: str, loop: Loop, warm_up_s: float) -> None:
        block_s = _DEVICE_BLOCK_S if self.asynchronous else _BLOCK_S
        calls, seconds_a_call, start = 1, [], self.clock()
        while True:
            before = self.clock()
            self._block(loop, calls)
            now = self.clock()
            seconds_a_call.append(max(now - before, 1e-9) / calls)
            wanted = max(1, round(block_s / median_low(seconds_a_call[-5:])))
            if now - start >= warm_up_s and wanted <= 2 * calls:
                self._calls[name] = wanted
                return
            calls = min(wanted, 10 * calls)

    def _sample(self, name: str, loop: Loop) -> None:
        self.timings[name].append(self._block(loop, self._calls[name]))

    def _block(self, loop: Loop, calls: int) -> float:
        # As in timeit: a collection would be charged to whichever variant happened to be running.
        collecting = gc.isenabled()
        gc.disable()
        try:
            if self.prepare is None:
                return self.timer.time(loop, calls) / calls
            return sum(self.timer.time(loop, 1, self.prepare) for _ in range(calls)) / calls
        finally:
            if collecting:
                gc.enable()
