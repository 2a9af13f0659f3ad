"""What Lightning's SimpleProfiler prints: the total time of each action."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from hotstep.formats import limits
from hotstep.formats.text.page import Found, Line, Margin, Page, is_rule, squeezed
from hotstep.formats.text.rows import RowWalk
from hotstep.model.builder import Builder
from hotstep.model.frames import Kind
from hotstep.model.run import Run

_HEADING = re.compile(r"Action Mean duration \(s\) (Num calls )?Total time \(s\)( Percentage %)?")
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,20})?(?:[eE][-+]?[0-9]{1,2})?"
_TOTAL = re.compile(rf"Total - \S+ ({_NUMBER}) 100 ?%")
_ROW_LIKE = re.compile(r" [0-9]+\.[0-9]|^\[[A-Za-z_]+\]\w")
_NOTE = (
    "Lightning times each action with those inside it, as an epoch holds its batches. So the"
    " totals overlap, and there are no self times."
)


class _Action(NamedTuple):
    name: str
    calls: int  # 0 in a report made with extended=False
    total_ns: int


def find(page: Page) -> Iterator[Found]:
    floor = 0
    for line in page.anchors("duration"):
        if heading := _HEADING.search(text := _without_bars(line)):
            report = _Report(has_calls=bool(heading[1]), has_shares=bool(heading[2]))
            walk = RowWalk(page, line.end, "report")
            report.read(walk, Margin(text[: heading.start()]), _ends_in_bar(line))
            if report.actions:
                yield report.found(line, page.title(line.position, floor), walk.notes())
                floor = walk.end


def _without_bars(line: Line) -> str:
    return squeezed(line.text.replace("|", " | "))


def _ends_in_bar(line: Line) -> bool:
    return line.text.rstrip().endswith("|")


class _Report:
    def __init__(self, *, has_calls: bool, has_shares: bool) -> None:
        self.actions: list[_Action] = []
        self._has_calls = has_calls
        self._wall_ns: int | None = None
        self._closed = False
        calls = " ([0-9]{1,15})" if has_calls else "()"
        share = f" {_NUMBER}" if has_shares else ""
        self._cells = re.compile(rf" ({_NUMBER}){calls} ({_NUMBER}){share}$")

    def read(self, walk: RowWalk, margin: Margin, barred: bool) -> None:
        """Where rows are `barred`, one without its last bar may have lost digits too."""
        for line in walk:
            text = margin.strip(_without_bars(line))
            if _HEADING.search(text):
                return
            if is_rule(text):
                walk.take(line)
                if text and self.actions:
                    self._closed = True
                    return
            elif total := _TOTAL.fullmatch(text):
                walk.take(line)
                self._wall_ns = _nanoseconds(total[1])
            elif (_ends_in_bar(line) or not barred) and (action := self._parse(text)):
                walk.take(line)
                self.actions.append(action)
            elif "|" in line.text and _ROW_LIKE.search(text):
                walk.suspect(line)

    def _parse(self, text: str) -> _Action | None:
        if not (cells := self._cells.search(text)):
            return None
        calls, mean, total = int(cells[2] or 0), float(cells[1]), float(cells[3])
        if mean > 1.01 * total or (calls and abs(mean * calls - total) > 0.1 * total):
            return None
        return _Action(text[: cells.start()], calls, _nanoseconds(cells[3]))

    def found(self, heading: Line, title: str, notes: list[str]) -> Found:
        counts = ("calls", "primitive_calls") if self._has_calls else ()
        builder = Builder(("cumulative_ns", *counts))
        thread = builder.thread()
        for action in self.actions:
            node = builder.node(thread, builder.frame(Kind.PYTHON, action.name))
            builder.add(node, cumulative_ns=action.total_ns, **dict.fromkeys(counts, action.calls))
        if not self._closed:
            notes.append("The report has no closing rule, so it may be cut short.")
        run = Run("Lightning simple report", title=title, wall_ns=self._wall_ns)
        return Found(heading.position, builder.build(run, flat=True, notes=[*notes, _NOTE]))


def _nanoseconds(seconds: str) -> int:
    nanoseconds = round(Decimal(seconds) * 10**9)
    limits.require_at_most(nanoseconds, limits.MAX_NUMBER, "nanoseconds")
    return nanoseconds
