"""Every step's times, in bounded memory."""

import math
import struct
from operator import add
from typing import NamedTuple

from hotstep.record.clocks import COMPILATIONS, OVERHEAD, SPENT, WALL, Span

ROW_LIMIT = 32_768

# A row is these, then the time of each Phase as measured, then the overhead in each.
INDEX, COUNT, WARMUP, SAMPLES, NET_WALL, SLOWEST = range(6)
PHASES, PHASE_OVERHEADS = slice(6, 11), slice(11, 16)
WIDTH = 16
_ROW = struct.Struct(f"{WIDTH}d")
_NOT_RECORDED = (math.nan,) * 5 + (0,) * 5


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
        # Grown rarely, because a large allocation in every step would cost more than all the rest.
        self._rows, self._size = bytearray(256 * _ROW.size), 0
        self.count = self.recorded = 0
        self._bucket = 1
        self._open: dict[tuple[int, float, bool], int] = {}  # where the last bucket's rows start

    def add(self, step: Step) -> float:
        """Returns the step's time without overhead."""
        span, samples, recorded = step
        net = wall = span[WALL]
        phases: tuple[float, ...] = _NOT_RECORDED
        if recorded:
            spent, overhead = span[SPENT], span[OVERHEAD]
            phases, net = (wall - sum(spent), *spent, *overhead), wall - sum(overhead)
        warmup = self.count == 0 or span[COMPILATIONS] > 0
        row = [self.count, 1, warmup, math.nan if samples is None else samples, net, net, *phases]
        if self._size >= ROW_LIMIT * _ROW.size:
            self._coarsen()
        self._place(row)
        self.count += 1
        self.recorded += recorded
        return max(0, net)

    def packed(self) -> bytes:
        """The rows, as doubles."""
        return bytes(self._rows[: self._size])

    def _place(self, row: list[float]) -> None:
        if self._bucket > 1:
            key = (int(row[INDEX]) // self._bucket, row[WARMUP], math.isnan(row[PHASES.start]))
            if key in self._open:
                return self._add_to(self._open[key], row)
            self._open = {other: at for other, at in self._open.items() if other[0] == key[0]}
            self._open[key] = self._size
        if self._size == len(self._rows):
            self._rows += bytes(self._size)
        _ROW.pack_into(self._rows, self._size, *row)
        self._size += _ROW.size

    def _add_to(self, start: int, row: list[float]) -> None:
        earlier = _ROW.unpack_from(self._rows, start)
        summed = list(map(add, earlier, row))
        summed[INDEX], summed[WARMUP] = earlier[INDEX], earlier[WARMUP]
        summed[SLOWEST] = max(earlier[SLOWEST], row[SLOWEST])
        _ROW.pack_into(self._rows, start, *summed)

    def _coarsen(self) -> None:
        # Beside this log, which a snapshot may be reading.
        coarser = StepLog()
        coarser._bucket = self._bucket * 2
        for row in _ROW.iter_unpack(self.packed()):
            coarser._place(list(row))
        self._bucket, self._open = coarser._bucket, coarser._open
        self._rows, self._size = coarser._rows, coarser._size
