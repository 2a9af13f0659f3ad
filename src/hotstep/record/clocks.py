"""The running totals that steps are cut from."""

from collections.abc import Callable
from operator import add, sub
from typing import Protocol

# A reading of one thread's clocks, or the difference of two: wall time; time in each Phase but
# OTHER, which is the rest; the overhead in each Phase; and the number of compilations.
Span = tuple[int, ...]
WALL, SPENT, OVERHEAD, COMPILATIONS = 0, slice(1, 5), slice(5, 10), 10
NO_TIME: Span = (0,) * 11


def plus(first: Span, second: Span) -> Span:
    return tuple(map(add, first, second))


def between(start: Span, end: Span) -> Span:
    return tuple(map(sub, end, start))


def at_one_moment(first: Callable[[], int], second: Callable[[], int]) -> tuple[int, int]:
    """Reads two clocks: the closest of a few tries, in case one is interrupted."""
    tries = [(first(), second(), first()) for _ in range(3)]
    before, reading, after = min(tries, key=lambda times: times[2] - times[0])
    return (before + after) // 2, reading


class Ledger(Protocol):
    """Divides a collector's tree among steps; native/ledger.h says how."""

    def clocks(self, ends_stretch: bool, /) -> Span: ...
    def cut(self, in_step: bool, /) -> None: ...
    def keep_step(self, slot: int, with_calls: bool, /) -> None: ...
    def end_step(self, steady: bool, /) -> None: ...
    def forget_steps(self) -> None: ...
