"""Chooses the few steps whose detail is kept: a fair sample, the slowest and a typical one."""

import random
from typing import NamedTuple

from hotstep.record.clocks import Ledger

SAMPLE_SIZE = 48
SLOWEST, TYPICAL = SAMPLE_SIZE, SAMPLE_SIZE + 1  # the ledger's slots after the sample's


class KeptStep(NamedTuple):
    number: int
    net_ticks: float
    raw_ticks: int


class StepDetails:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._random = random.Random(0)  # never the program's own generator
        self._sample: list[float] = []
        self._median = self._slowest_ticks = 0.0
        self.steady_steps = 0
        self.timelines: dict[int, KeptStep] = {}

    def offer(self, step: KeptStep, disturbed: float) -> None:
        """Called for each steady step, before the ledger ends it. A snapshot may have taken the
        share `disturbed` of it, which must not make it the slowest."""
        ticks = step.net_ticks
        filling = self.steady_steps < SAMPLE_SIZE
        slot = self.steady_steps if filling else self._random.randrange(self.steady_steps + 1)
        self.steady_steps += 1
        if slot < SAMPLE_SIZE:
            self._sample[slot : slot + 1] = [ticks]
            self._median = sorted(self._sample)[(len(self._sample) - 1) // 2]
            self._ledger.keep_step(slot, False)
        slowest, typical = self.timelines.get(SLOWEST), self.timelines.get(TYPICAL)
        if slowest is None or ticks * (1 - disturbed) > self._slowest_ticks:
            self._slowest_ticks = ticks * (1 - disturbed)
            self._keep(SLOWEST, step)
        if typical is None or abs(ticks - self._median) < abs(typical.net_ticks - self._median):
            self._keep(TYPICAL, step)

    def _keep(self, slot: int, step: KeptStep) -> None:
        self.timelines[slot] = step
        self._ledger.keep_step(slot, True)
