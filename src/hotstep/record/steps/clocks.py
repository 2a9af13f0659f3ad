"""The running totals that steps are cut from."""

from collections.abc import Callable
from operator import add, sub

from hotstep.record.spool.records import Span

# A Span's fields. In ticks: wall time, the time in each Phase but OTHER, which is the rest, the
# overhead in each Phase, and the time in libraries' imports.
WALL, SPENT, OVERHEAD, IMPORTS = 0, slice(1, 5), slice(5, 10), 10
UPDATES, COMPILATIONS = 11, 12  # counts; the first is of torch_names.UPDATE_OPERATORS
CPU_NS, SYSTEM_NS, PAGE_FAULTS, PREEMPTED_NS = 13, 14, 15, 16
NO_TIME: Span = (0,) * 17


def plus(first: Span, second: Span) -> Span:
    return second if first is NO_TIME else tuple(map(add, first, second))


def between(start: Span, end: Span) -> Span:
    return tuple(map(sub, end, start))


def at_one_moment(first: Callable[[], int], second: Callable[[], int]) -> tuple[int, int]:
    """Reads two clocks: the closest of a few tries, in case one is interrupted."""
    tries = [(first(), second(), first()) for _ in range(3)]
    before, reading, after = min(tries, key=lambda times: times[2] - times[0])
    return (before + after) // 2, reading
