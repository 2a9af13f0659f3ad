"""One line on a terminal's standard error while a long read goes on."""

import os
import sys
import time
from collections.abc import Callable

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_NAME_WIDTH = 40


class ReadingProgress:
    """A `formats.source.Progress`. As a context manager, it wipes its line on leaving."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._next_draw = clock() + _QUIET_SECONDS
        self._width = 0

    def __call__(self, name: str, done: int, size: int | None) -> None:
        if self._clock() < self._next_draw or not (sys.stderr and sys.stderr.isatty()):
            return
        self._next_draw = self._clock() + _REDRAW_SECONDS
        shown = "".join(filter(str.isprintable, os.path.basename(name)))[-_NAME_WIDTH:]
        amount = f"{done / size:.0%} of {size / 1e6:,.0f} MB" if size else f"{done / 1e6:,.0f} MB"
        self._draw(f"Reading {shown}: {amount}")

    def __enter__(self) -> "ReadingProgress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._width:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
        self._width = len(line)
