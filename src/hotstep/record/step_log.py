"""Every step's times, in bounded memory."""

import math
from array import array
from operator import add
from typing import NamedTuple

from hotstep.record.clocks import COMPILATIONS, OVERHEAD, SPENT, WALL, Span

ROW_LIMIT = 32_768

# A row is these, then the time of each Phase, then the overhead taken off each.
INDEX, COUNT, WARMUP, SAMPLES, NET_WALL, SLOWEST = range(6)
PHASES, PHASE_OVERHEADS = slice(6, 11), slice(11, 16)
WIDTH = 16


class Step(NamedTuple):
    span: Span
    samples: int | None
    recorded: bool

    @property
    def compiled(self) -> bool:
        return self.span[COMPILATIONS] > 0


class StepLog:
    """A row a step, until there are too many. Then rows are sums over ever longer buckets of
    steps, in which warm-up, recorded and unrecorded steps stay apart."""

    def __init__(self) -> None:
        self.rows = array("d")
        self.count = self.recorded = 0
        self._bucket = 1
        self._open: dict[tuple[int, float, bool], int] = {}  # where the last bucket's rows start

    def add(self, step: Step) -> float:
        """Returns the step's time without overhead."""
        wall = max(0, step.span[WALL])
        if step.recorded:
            spent = [max(0, wall - sum(step.span[SPENT])), *(max(0, t) for t in step.span[SPENT])]
            overhead = [max(0, min(t)) for t in zip(step.span[OVERHEAD], spent, strict=True)]
            phases: list[float] = [t - cost for t, cost in zip(spent, overhead, strict=True)]
            net = sum(phases)
        else:
            phases, overhead, net = [math.nan] * 5, [0] * 5, wall
        samples = math.nan if step.samples is None else step.samples
        warmup = self.count == 0 or step.compiled
        if len(self.rows) >= ROW_LIMIT * WIDTH:
            self._coarsen()
        self._place([self.count, 1, warmup, samples, net, net, *phases, *overhead])
        self.count += 1
        self.recorded += step.recorded
        return net

    def _place(self, row: list[float]) -> None:
        if self._bucket == 1:
            return self.rows.extend(row)
        key = (int(row[INDEX]) // self._bucket, row[WARMUP], math.isnan(row[PHASES.start]))
        if (start := self._open.get(key)) is None:
            self._open = {other: at for other, at in self._open.items() if other[0] == key[0]}
            self._open[key] = len(self.rows)
            return self.rows.extend(row)
        earlier = self.rows[start : start + WIDTH]
        summed = array("d", map(add, earlier, row))
        summed[INDEX], summed[WARMUP] = earlier[INDEX], earlier[WARMUP]
        summed[SLOWEST] = max(earlier[SLOWEST], row[SLOWEST])
        self.rows[start : start + WIDTH] = summed

    def _coarsen(self) -> None:
        rows, self.rows, self._open = self.rows, array("d"), {}
        self._bucket *= 2
        for start in range(0, len(rows), WIDTH):
            self._place(rows[start : start + WIDTH].tolist())
