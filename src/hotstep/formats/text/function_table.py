"""What pstats prints, and so cProfile, `%prun` and Lightning's advanced profiler."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from hotstep.formats import limits
from hotstep.formats.cprofile_dump import NO_FILE, Figures, Key, frame_of
from hotstep.formats.text.page import SEARCHED_LINES, Found, Line, Margin, Page, is_rule, squeezed
from hotstep.formats.text.rows import RowWalk
from hotstep.model.builder import Builder
from hotstep.model.run import Run

_HEADING = re.compile(r"ncalls tottime percall cumtime percall(?: filename:lineno\(function\))?")
_SECONDS = r"-?[0-9]{1,9}\.[0-9]{1,9}"
_CALLS = r"([0-9]{1,15})(?:/([0-9]{1,15}))?"
# A time for each call is left blank where there are no calls to divide by.
_ROW_START = re.compile(rf"(?<!\S){_CALLS} ((?:{_SECONDS} ){{2,4}})")
_ROW_LIKE = re.compile(rf"{_CALLS}(?: -?[0-9]+\.|$)")
_PLACE = re.compile(r":([0-9]{1,9})\(")
_TOTALS = re.compile(
    r"(?<![0-9])([0-9]{1,15}) function calls (?:\(([0-9]{1,15}) primitive calls\) )?"
    rf"in ({_SECONDS}) (?:CPU )?seconds"
)
_SECTION = re.compile(r"Profile stats for: (.{1,1000})")
_PREAMBLE_LINES = 6


def find(page: Page) -> Iterator[Found]:
    """Lightning prints a table for each of some eighty hooks, so those come longest first."""
    sections = []
    for is_section, found in islice(_tables(page), limits.MAX_PROFILES + 1):
        if is_section:
            sections.append(found)
        else:
            yield found
    by_time = sorted(sections, key=lambda each: -(each.profile.run.wall_ns or 0))
    for place, section in zip(sections, by_time, strict=True):
        yield Found(place.position, section.profile)


def _tables(page: Page) -> Iterator[tuple[bool, Found]]:
    floor = 0
    for line in page.anchors("ncalls"):
        text = squeezed(line.text)
        if heading := _HEADING.search(text):
            table = _Table(page, Margin(text[: heading.start()]))
            table.add_run_together(text[heading.end() :])
            walk = table.add_rows(line.end)
            if table.rows:
                preamble = Line(line.position, text[: heading.start()])
                found = table.found(preamble, floor, walk.notes())
                yield table.is_section, found
                floor = walk.end


def find_without_heading(page: Page) -> Iterator[Found]:
    """Rows alone, as `grep` or `tail` leaves them."""
    for line in islice(page.lines(), SEARCHED_LINES):
        text = squeezed(line.text)
        if "." in text and (start := _ROW_START.search(text)) and _parse_row(text[start.start() :]):
            table = _Table(page, Margin(text[: start.start()]))
            walk = table.add_rows(line.position)
            if table.rows:
                note = "The rows have no heading; they were read as cProfile prints them."
                yield table.found(Line(line.position, ""), 0, [note, *walk.notes()])
            return


class _Table:
    def __init__(self, page: Page, margin: Margin) -> None:
        self.rows: list[tuple[Key, Figures]] = []
        self.is_section = False  # of Lightning's report
        self._page = page
        self._margin = margin

    def add_run_together(self, text: str) -> None:
        """A web page that lost the line ends has the rows on the heading's line."""
        starts = [row.start() for row in islice(_ROW_START.finditer(text), limits.MAX_ROWS + 1)]
        limits.require_at_most(len(starts), limits.MAX_ROWS, "lines in one table")
        for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
            closed = max(text.rfind(")", start, end), text.rfind("}", start, end))
            if row := _parse_row(text[start : closed + 1]):
                self.rows.append(row)

    def add_rows(self, position: int) -> RowWalk:
        walk = RowWalk(self._page, position, "table")
        for line in walk:
            text = self._margin.strip(squeezed(line.text))
            if row := _parse_row(text):
                walk.take(line)
                self.rows.append(row)
            elif "ncalls" in text or " function calls " in text:
                break
            elif not self.rows and is_rule(text):
                walk.take(line)
            elif _ROW_LIKE.match(text):
                walk.suspect(line)
        return walk

    def found(self, preamble: Line, floor: int, notes: list[str]) -> Found:
        builder = Builder(Figures._fields)
        thread = builder.thread()
        for key, figures in self.rows:
            builder.add(builder.node(thread, builder.frame(*frame_of(key))), **figures._asdict())
        run = self._run(preamble, floor)
        listed = int(sum(builder.measures["calls"]))
        if listed < run.totals.get("calls", 0):
            whole = run.totals["calls"]
            notes.append(f"The table is partial: its rows hold {listed:,} of {whole:,} calls.")
        if run.wall_ns and max(builder.measures["cumulative_ns"]) > 1.1 * run.wall_ns + 2e6:
            notes.append(
                "A row's total is above the whole run's: strip_dirs() adds up functions whose "
                "files have the same name."
            )
        return Found(preamble.position, builder.build(run, flat=True, notes=notes))

    def _run(self, preamble: Line, floor: int) -> Run:
        page, position = self._page, preamble.position
        for line in [preamble, *page.lines_before(position, _PREAMBLE_LINES)]:
            if line.position >= floor and (totals := _TOTALS.search(squeezed(line.text))):
                calls, primitive = int(totals[1]), int(totals[2] or totals[1])
                return Run(
                    "cProfile table",
                    title=self._title(line, totals, floor),
                    wall_ns=_nanoseconds(totals[3]),
                    totals={"calls": calls, "primitive_calls": primitive},
                )
        return Run("cProfile table")

    def _title(self, line: Line, totals: re.Match[str], floor: int) -> str:
        above = [each for each in self._page.lines_before(line.position, 1) if each[0] >= floor]
        for text in [totals.string[: totals.start()], *(squeezed(each.text) for each in above)]:
            if section := _SECTION.search(text):
                self.is_section = True
                return section[1].strip()
        return self._page.title(line.position, floor)


def _parse_row(text: str) -> tuple[Key, Figures] | None:
    row = _ROW_START.match(text)
    if not row or not (key := _parse_name(text[row.end() :])):
        return None
    calls, primitive, times = int(row[1]), int(row[2] or row[1]), row[3].split()
    if len(times) != 2 + bool(calls) + bool(primitive):
        return None
    own, cumulative = times[0], times[2 if calls else 1]
    return key, Figures(calls, primitive, _nanoseconds(own), _nanoseconds(cumulative))


def _parse_name(text: str) -> Key | None:
    if text.startswith("{") and text.endswith("}"):
        return NO_FILE, 0, f"<{text[1:-1]}>"  # pstats prints braces for cProfile's brackets
    if text.endswith(")") and (place := _PLACE.search(text)):
        file, line, name = text[: place.start()], int(place[1]), text[place.end() : -1]
        return file or NO_FILE, line, name
    return None


def _nanoseconds(seconds: str) -> int:
    return max(int(Decimal(seconds) * 10**9), 0)
