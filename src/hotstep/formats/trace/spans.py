"""Sets of instants, held as spans of time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hotstep.formats.trace.times import Times
from hotstep.model.nodes import Mask


@dataclass(frozen=True, eq=False)
class Spans:
    """In order, and none overlaps another. A span holds its start and not its end."""

    start: Times
    end: Times

    @classmethod
    def union(cls, start: Times, end: Times) -> Self:
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start[opens], reach[np.roll(opens, -1)])

    @property
    def total_ns(self) -> int:
        return int((self.end - self.start).sum())

    def holds(self, times: Times) -> Mask:
        begun = np.searchsorted(self.start, times, side="right")
        return np.asarray(begun > np.searchsorted(self.end, times, side="right"))

    def within(self, start: Times, end: Times) -> Times:
        """How much of the set lies between each start and its end."""
        return self._before(end) - self._before(start)

    def __or__(self, other: "Spans") -> "Spans":
        return Spans.union(np.append(self.start, other.start), np.append(self.end, other.end))

    def __and__(self, other: "Spans") -> "Spans":
        return self._where(other, True)

    def __sub__(self, other: "Spans") -> "Spans":
        return self._where(other, False)

    def _where(self, other: "Spans", inside: bool) -> "Spans":
        cuts = np.sort(np.concatenate([self.start, self.end, other.start, other.end]))
        start, end = cuts[:-1], cuts[1:]
        kept = (start < end) & self.holds(start) & (other.holds(start) == inside)
        return Spans(start[kept], end[kept])

    def _before(self, times: Times) -> Times:
        if not len(self.start):
            return np.zeros(times.shape, np.int64)
        sums = np.cumsum(self.end - self.start)
        last = np.searchsorted(self.start, times, side="right") - 1
        return np.where(last < 0, 0, sums[last] - np.maximum(self.end[last] - times, 0))
