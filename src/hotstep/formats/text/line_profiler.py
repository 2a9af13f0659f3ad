"""What line_profiler prints, and so `kernprof -v` and `%lprun`: hits and time by source line."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hotstep.formats import limits
from hotstep.formats.text.page import Found, Line, Margin, Page, is_rule
from hotstep.formats.text.rows import RowWalk
from hotstep.model.builder import Builder
from hotstep.model.frames import Kind
from hotstep.model.run import Run

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?"
_HEADING = re.compile(r"Line #(\s++Hits\s++Time\s++Per Hit\s++% Time\s++)Line Contents")
_UNIT = re.compile(rf"Timer unit:\s+({_NUMBER})\s+s\b")
_TOTAL = re.compile(rf"Total time:\s+({_NUMBER})\s+s\b")
_FILE = re.compile(r"(?:File:|Could not find file)\s+(\S.*)")
_FUNCTION = re.compile(r"Function:\s+(\S+)\s+at line\s+([0-9]{1,9})\b")
_LINE_NUMBER = re.compile(r"[0-9]{1,9}(?!\S)")
# The share is left blank in a function that took no time.
_FIGURES = re.compile(
    rf"\s++({_NUMBER})\s++({_NUMBER})\s++({_NUMBER})(?:\s++([0-9]{{1,3}}\.[0-9]))?(?:\s{{1,2}}|$)"
)
_PREAMBLE_LINES = 6
_NOTE = "A line's time includes all that it called, backward and other listed functions too."


class _Timed(NamedTuple):
    hits: float
    time: float  # in the timer's units
    percent: float


@dataclass
class _Function:
    heading: Line
    name: str = ""
    file: str = "(unknown file)"
    line: int = 0
    total_ns: float | None = None
    timed: dict[int, _Timed] = field(default_factory=dict)
    source: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def find(page: Page) -> Iterator[Found]:
    """A report is a `Timer unit` line and the functions that follow it."""
    report, floor = _Report(page), 0
    for line in page.anchors("Timer", "Contents"):
        if line.position < floor:
            continue
        if unit := _UNIT.search(line.text):
            yield from report.found()
            report = _Report(page, float(unit[1]) * 1e9, page.title(line.position, floor))
            floor = line.end
        elif heading := _HEADING.search(line.text):
            function = _from_preamble(page, line, floor)
            walk = RowWalk(page, line.end, "report")
            _read_rows(function, walk, Margin(line.text[: heading.start()]), len(heading[1]))
            report.add(function)
            floor = walk.end
    yield from report.found()


def _from_preamble(page: Page, heading: Line, floor: int) -> _Function:
    function = _Function(heading)
    for line in page.lines_before(heading.position, _PREAMBLE_LINES)[::-1]:
        if line.position < floor:
            continue
        if total := _TOTAL.search(line.text):
            function.total_ns = float(total[1]) * 1e9
        elif file := _FILE.search(line.text):
            function.file = file[1].strip()
        elif named := _FUNCTION.search(line.text):
            function.name, function.line = named[1], int(named[2])
    return function


def _read_rows(function: _Function, walk: RowWalk, margin: Margin, width: int) -> None:
    """`width` is that of the figures. Where spacing was kept, it tells them from source."""
    aligned = width > len(" Hits Time Per Hit % Time ")
    last = 0
    for line in walk:
        text = margin.strip(line.text)
        if not (start := _LINE_NUMBER.match(text)):
            if _TOTAL.search(text) or _UNIT.search(text) or _HEADING.search(text):
                break
            if not text or (not last and is_rule(text)):
                walk.take(line)
            continue
        number, rest = int(start[0]), text[start.end() :]
        figures = _FIGURES.match(rest) if not aligned or rest[:width].strip() else None
        if figures and number > last and (timed := _timed(figures)):
            function.timed[number], source = timed, rest[figures.end() :]
        elif figures or (aligned and rest[:width].strip()[:1].isdigit()):
            walk.suspect(line)
            continue
        elif not last or number == last + 1 or (aligned and not rest[:width].strip()):
            source = rest.removeprefix(" " * width)
        else:
            continue
        walk.take(line)
        function.line = function.line or number
        if source:
            function.source[number] = source
        last = number
    function.notes = walk.notes()


def _timed(figures: re.Match[str]) -> _Timed | None:
    """None unless the figures agree, as far as they were printed."""
    hits, time, each = (float(cell) for cell in figures.groups()[:3])
    if abs(hits * each - time) > 0.051 * (hits + 1) + 0.011 * time or (time and not figures[4]):
        return None
    return _Timed(hits, time, float(figures[4] or 0))


class _Report:
    def __init__(self, page: Page, unit_ns: float | None = None, title: str = "") -> None:
        self._page = page
        self._unit_ns = unit_ns
        self._title = title
        self._position: int | None = None
        self._builder = Builder(("calls", "self_ns", "cumulative_ns"))
        self._sources: dict[str, dict[int, str]] = {}
        self._notes: list[str] = []

    def add(self, function: _Function) -> None:
        if not function.timed:
            return
        builder, unit_ns = self._builder, self._unit_ns or self._unit_from_total(function)
        name = function.name or f"(function at line {function.line})"
        frame = builder.frame(Kind.PYTHON, name, function.file, function.line)
        node, listed_ns = builder.node(builder.thread(), frame), 0
        for number, timed in function.timed.items():
            time_ns = round(timed.time * unit_ns)
            listed_ns += time_ns
            limits.require_at_most(max(listed_ns, timed.hits), limits.MAX_NUMBER, "as a total")
            line = builder.node(node, builder.frame(Kind.GROUP, f"line {number}"), number)
            builder.add(line, calls=timed.hits, self_ns=time_ns, cumulative_ns=time_ns)
        limits.require_at_most(len(builder), limits.MAX_TEXT_NODES, "nodes")
        total_ns = listed_ns if function.total_ns is None else round(function.total_ns)
        limits.require_at_most(total_ns, limits.MAX_NUMBER, "as a total")
        # Its lines include their callees, so the function's self time is not known.
        builder.add(node, calls=math.nan, self_ns=math.nan, cumulative_ns=total_ns)
        rounding_ns = 0.05 * unit_ns * len(function.timed)
        if total_ns and abs(listed_ns - total_ns) > 0.01 * total_ns + rounding_ns:
            self._notes.append(f"The lines of {name} hold {listed_ns / total_ns:.0%} of its time.")
        self._notes += function.notes
        self._sources.setdefault(function.file, {}).update(function.source)
        self._position = function.heading.position if self._position is None else self._position

    def _unit_from_total(self, function: _Function) -> float:
        rows = function.timed.values()
        time, is_whole = sum(row.time for row in rows), sum(row.percent for row in rows) > 99
        if not (function.total_ns and time and is_whole):
            cause = "this line_profiler table does not say what unit its times are in"
            raise self._page.error(function.heading, cause, "put its `Timer unit` line above it")
        self._notes.append("There is no `Timer unit` line; the unit follows from the total time.")
        return function.total_ns / time

    def found(self) -> Iterator[Found]:
        if self._position is not None:
            run = Run("line_profiler report", title=self._title)
            notes = [*dict.fromkeys(self._notes), _NOTE]
            profile = self._builder.build(run, flat=True, sources=self._sources, notes=notes)
            yield Found(self._position, profile)
