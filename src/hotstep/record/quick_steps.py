"""Short steps that are only timed are noted now and booked later, in a batch.

Booking one step runs a few dozen cold Python calls, which is 1% of a step of 5 ms.
"""

import threading
from collections.abc import Callable

# A snapshot lacks the steps that wait here, and a step that compiles must be booked at once.
MOST_WAITING = 24
LONGEST_NS = 40_000_000


class QuickSteps:
    def __init__(self, ticks: Callable[[], int], book: Callable[[int | None], None]) -> None:
        self._ticks, self._book = ticks, book
        self._waiting: list[tuple[int, int | None]] = []
        self._allowed = self._longest = self._last = self._thread = 0

    def step(self, samples: int | None, /) -> None:
        if self._allowed and self._thread == threading.get_ident():
            now = self._ticks()
            if now - self._last < self._longest:
                self._waiting.append((now - self._last, samples))
                self._last = now
                self._allowed -= 1
                return
        self._book(samples)

    def allow(self, count: int, longest_ticks: int) -> None:
        """Lets so many of this thread's next steps wait."""
        self._allowed, self._longest = count, longest_ticks
        self._thread, self._last = threading.get_ident(), self._ticks()

    def take(self) -> list[tuple[int, int | None]]:
        """The ticks and samples of each waiting step."""
        waiting, self._waiting, self._allowed = self._waiting, [], 0
        return waiting
