"""The kernel summary of Nsight Systems' `nsys stats`, and its summary of copies and fills.

It comes in columns, as a ruled table, or as CSV, with numbers in the machine's locale.
"""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, repeat
from typing import NamedTuple

from hotstep.formats import limits
from hotstep.formats.text.page import Found, Line, Margin, Page, is_rule, without_margin
from hotstep.formats.text.rows import RowWalk
from hotstep.model.builder import Builder
from hotstep.model.frames import Kind
from hotstep.model.notes import Note, Topic
from hotstep.model.run import Run

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_UNIT = rf"(?: ?\(({'|'.join(_NANOSECONDS)})(?:ec)?\))?"  # before 2020 there was none: nanoseconds
# A column's role, and its headings in all releases.
_HEADINGS = {
    "percent": r"Time ?\(%\)",
    "total": rf"(?:Total )?Time{_UNIT}",
    "kernels": "Instances",
    "copies": "Count|Operations",
    "mean": rf"(?:Avg|Average){_UNIT}",
    "other": rf"(?:Med|Median|Min|Minimum|Max|Maximum|StdDev){_UNIT}",
    "launch": "GridXYZ|BlockXYZ",
    "name": "(?:Kernel )?Name|Operation",
    "of another report": "Category|Source|Style|Range",
}
_ANY_HEADING = re.compile(
    "|".join(rf"(?:{each})(?!\S)" for each in _HEADINGS.values()) + r"|\S+", re.I
)
_START = re.compile(_HEADINGS["percent"], re.I)
_COPY = re.compile(r"\[CUDA (?:Unified Memory )?mem(cpy|set)")
_CELL = r"[0-9][0-9.,']*+%?"
_SPACED_CELL = rf"{_CELL}(?: [0-9]{{3}}(?:[.,][0-9]++)?(?!\S))*+"  # as in 3 000 000,0
_NUMBER = re.compile(r"[0-9]{1,19}(?:\.[0-9]{0,19})?(?:[eE][-+]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[0-9]{1,3}(?:[.,' ][0-9]{2,3})*[.,' ][0-9]{3}")
_ROW_START = re.compile(r'["|\s]*[0-9]{1,3}[.,][0-9]["%]?(?:[\s,;]|$)')


class _Row(NamedTuple):
    kind: Kind
    name: str
    calls: int
    device_ns: int
    percent: float


@dataclass
class _Summary:
    position: int
    title: str
    rows: list[_Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find(page: Page) -> Iterator[Found]:
    """nsys prints a run's copies after its kernels, and the two make one profile."""
    summary, floor = None, 0
    for line in page.anchors("(%)"):
        if not (layout := _layout_of(line.text)):
            continue
        walk = RowWalk(page, line.end, "table")
        if not (rows := _read_rows(walk, layout)):
            continue
        if summary and (layout.of_kernels or summary.rows[-1].kind != Kind.KERNEL):
            yield _found(summary)
            summary = None
        summary = summary or _Summary(line.position, page.title(line.position, floor))
        summary.rows += rows
        summary.notes += walk.notes()
        # Each share is rounded to a tenth.
        if (share := sum(row.percent for row in rows)) < 99 - 0.05 * len(rows):
            what = "kernels" if layout.of_kernels else "copies"
            summary.notes.append(
                f"The table is partial: it holds {share:.0f}% of the {what}' time."
            )
        floor = walk.end
    if summary:
        yield _found(summary)


class _Layout:
    def __init__(self, headings: list[str], delimiter: str, margin: Callable[[str], str]) -> None:
        self.without_margin = margin
        self._delimiter = delimiter
        self._roles = [_role(heading) for heading in headings]
        self._units = {
            role: _unit_of(text)
            for role, text in zip(self._roles, headings, strict=True)
            if role in ("total", "mean")
        }
        self.of_kernels = "kernels" in self._roles

    def is_summary(self) -> bool:
        roles = set(self._roles)
        is_whole = {"percent", "total", "name"} <= roles and bool(roles & {"kernels", "copies"})
        if not is_whole or "of another report" in roles:
            return False
        # Without delimiters, the cells of an unknown column cannot be told from the name.
        return bool(self._delimiter) or (None not in roles and self._roles[-1] == "name")

    def is_like_a_row(self, text: str) -> bool:
        cells = _split_csv(text, self._delimiter) if self._delimiter else text.split()
        numbers = sum(bool(re.fullmatch(_SPACED_CELL, cell)) for cell in cells[: len(self._roles)])
        return bool(_ROW_START.match(text)) or 2 * numbers > len(self._roles)

    def parse(self, text: str) -> _Row | None:
        return next(filter(None, map(self._row, self._ways_to_split(text))), None)

    def _ways_to_split(self, text: str) -> Iterator[list[str]]:
        if self._delimiter:
            yield _split_csv(text, self._delimiter)
            return
        text = text.replace("|", "  ").strip()
        for cell, gap in ((_SPACED_CELL, r"\s{2,}+"), (_CELL, r"\s++")):
            launch = r"([0-9]++\s++[0-9]++\s++[0-9]++)\s++"
            cells = (launch if role == "launch" else f"({cell}){gap}" for role in self._roles[:-1])
            if row := re.fullmatch("".join(cells) + "(.+)", text):
                yield list(row.groups())

    def _row(self, cells: list[str]) -> _Row | None:
        if any(cells[len(self._roles) :]):
            return None
        named = dict(zip(self._roles, chain(cells, repeat("")), strict=False))
        name, share = named["name"], named["percent"]
        # A share is below 1,000, so a mark in it is the decimal one.
        point = "," if "," in share or ("." not in share and self._delimiter == ";") else "."
        count = named["kernels" if self.of_kernels else "copies"]
        percent, calls, total = (_number(cell, point) for cell in (share, count, named["total"]))
        copy = _COPY.match(name)
        if percent is None or not calls or calls % 1 or total is None or not name:
            return None
        device_ns = round(total * self._units["total"])
        if "mean" in named and not self._agrees(_number(named["mean"], point), calls, device_ns):
            return None
        if not (copy or self.of_kernels):
            return None
        limits.require_at_most(max(device_ns, int(calls)), limits.MAX_NUMBER, "in one cell")
        kind = Kind.KERNEL if not copy else Kind.MEMCPY if copy[1] == "cpy" else Kind.MEMSET
        return _Row(kind, name, int(calls), device_ns, float(percent))

    def _agrees(self, mean: Decimal | None, calls: Decimal, total_ns: int) -> bool:
        """So that a number which was damaged, or is in another locale, is never taken."""
        if mean is None:
            return False
        last_digit = Decimal(1).scaleb(int(mean.as_tuple().exponent))
        unit = self._units["mean"]
        return abs(mean * unit * calls - total_ns) <= last_digit * unit * calls + total_ns // 100


def _layout_of(heading: str) -> _Layout | None:
    if len(heading) > limits.MAX_NAME_LENGTH:
        return None
    for delimiter in ",;\t":
        cells = _split_csv(without_margin(heading), delimiter)
        if (layout := _Layout(cells, delimiter, without_margin)).is_summary():
            return layout
    if not (start := _START.search(heading)):
        return None
    words = " ".join(heading[start.start() :].replace("|", " ").split())
    headings = [found[0] for found in _ANY_HEADING.finditer(words)]
    layout = _Layout(headings, "", Margin(heading[: start.start()]).strip)
    return layout if layout.is_summary() else None


def _role(heading: str) -> str | None:
    return next((r for r, form in _HEADINGS.items() if re.fullmatch(form, heading, re.I)), None)


def _unit_of(heading: str) -> int:
    unit = re.search(r"\((\w+?)(?:ec)?\)", heading.casefold())
    return _NANOSECONDS[unit[1]] if unit else 1


def _split_csv(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _number(cell: str, point: str) -> Decimal | None:
    whole, _, fraction = cell.rstrip("% ").partition(point)
    if _GROUPED.fullmatch(whole):
        whole = re.sub("[^0-9]", "", whole)
    elif "." in whole:
        return None
    plain = f"{whole}.{fraction}" if fraction else whole
    return Decimal(plain) if _NUMBER.fullmatch(plain) else None


def _read_rows(walk: RowWalk, layout: _Layout) -> list[_Row]:
    rows = []
    for line in walk:
        text = layout.without_margin(line.text)
        if row := layout.parse(text):
            walk.take(line)
            rows.append(row)
        elif _is_next_report(line):
            break
        elif is_rule(text.strip(",;\t ")):
            walk.take(line)
        elif layout.is_like_a_row(text):
            walk.suspect(line)
    return rows


def _is_next_report(line: Line) -> bool:
    return any(sign in line.text for sign in ("(%)", "Total", " ** ", "Processing [", "Statistics"))


def _found(summary: _Summary) -> Found:
    builder = Builder(("calls", "primitive_calls", "device_ns", "device_cumulative_ns"))
    for kind, name, calls, device_ns, _ in summary.rows:
        node = builder.node(builder.thread(), builder.frame(kind, name))
        builder.add(node, calls=calls, primitive_calls=calls)
        builder.add(node, device_ns=device_ns, device_cumulative_ns=device_ns)
    if all(row.kind != Kind.KERNEL for row in summary.rows):
        summary.notes.append("These are copies and fills only: no kernel summary was read.")
    if cut := sum(row.name.endswith("...") for row in summary.rows):
        note = (
            f"Rows whose name nsys cut short: {cut:,}. Those that read alike were added up;"
            " `nsys stats --format csv` keeps whole names."
        )
        summary.notes.append(Note(note, Topic.DEVICE))
    run = Run("Nsight Systems summary", title=summary.title)
    return Found(summary.position, builder.build(run, flat=True, notes=summary.notes))
