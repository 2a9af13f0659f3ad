"""Fits a table's rows to a width: it moves, shortens and at last drops columns, and says so."""

import textwrap
from collections.abc import Iterator

from hotstep.model.table import HEADING, INDENT, Column, Row, Table
from hotstep.render.cells import (
    cell,
    filled_columns,
    frames,
    heading,
    is_number,
    printable,
    rows_with_total,
)
from hotstep.render.shortening import shorten, shorten_together, width_of

Line = list[tuple[str, str]]  # pieces of text, each with its rich style

_GAP = 2
_BELOW = 4  # the indent of what is shown under a row
_LEAST = {"source": 30, "place": 22, "path": 26}
_LEAST_FIRST, _LEAST_OTHER = 24, 12
_STYLES = {"place": "dim", "source": "cyan"}


def wrapped(text: str, width: int, style: str = "", indent: int = 0, hang: int = 0) -> list[Line]:
    text, margin = printable(text), " " * indent
    for room in range(width, indent + hang + 1, -2):  # wide characters need narrower lines
        lines = textwrap.wrap(
            text,
            room,
            initial_indent=margin,
            subsequent_indent=margin + " " * hang,
            break_on_hyphens=False,
        )
        if all(width_of(line) <= width for line in lines):
            break
    return [[(line.replace("\xa0", " "), style)] for line in lines]


class Grid:
    def __init__(self, table: Table, width: int) -> None:
        self.notes: list[str] = []
        self._rows, self._width = rows_with_total(table), width
        columns = filled_columns(table)
        self._below = [column for column in columns if column.unit in ("stack", "prose")]
        self._columns = [column for column in columns if column not in self._below]
        self._first = next((column for column in self._columns if not is_number(column)), None)
        # Deep trees indent by one space a level, and then no further than a third of the line.
        deepest = max((row.get(INDENT, 0) for row in table.rows), default=0)
        self._step = 2 if deepest * 2 <= width // 4 else 1
        self._widths = {column: self._natural_width(column) for column in self._columns}
        self._fit(table.sorted_by)
        self._short = {c: self._shortened(c) for c in self._columns if not is_number(c)}

    def lines(self) -> list[Line]:
        if not self._columns and not self._below:
            return []
        lines = [
            self._line(
                {c: shorten(heading(c), self._widths[c], "source") for c in self._columns}, "bold"
            )
        ]
        if len(self._columns) < 2:
            lines.clear()
        for index, row in enumerate(self._rows):
            if HEADING in row:
                lines.append([(shorten(printable(row[HEADING]), self._width, "path"), "bold")])
                continue
            cells = {
                c: self._short[c][index] if c in self._short else cell(row.get(c.key), c)
                for c in self._columns
            }
            lines += [self._line(cells), *self._lines_below(row)]
        return lines

    def _indent(self, row: Row) -> int:
        return int(min(row.get(INDENT, 0) * self._step, self._width // 3))

    def _natural_width(self, column: Column) -> int:
        widths = (
            width_of(cell(row.get(column.key), column))
            + self._indent(row) * (column == self._first)
            for row in self._rows
        )
        return max(width_of(heading(column)), *widths)

    def _least_width(self, column: Column) -> int:
        if is_number(column):
            return self._widths[column]
        least = _LEAST_FIRST if column == self._first else _LEAST_OTHER
        if column.unit != "source" or column == self._first:  # beside its place, it can give way
            least = _LEAST.get(column.unit, least)
        return min(self._widths[column], least)

    def _spare(self, widths: Iterator[int]) -> int:
        return self._width + _GAP - sum(width + _GAP for width in widths)

    def _fit(self, keep: str) -> None:
        columns, dropped = self._columns, []
        for column in [c for c in columns[1:] if c.unit == "place"]:
            room = (
                self._least_width(c) if c == column else min(self._widths[c], 30) for c in columns
            )
            if self._spare(room) < 0:
                columns.remove(column)
                self._below.insert(0, column)
        while self._spare(map(self._least_width, columns)) < 0:
            droppable = [c for c in columns[1:] if c.key != keep and c != self._first]
            numbers = [column for column in droppable if is_number(column)]
            if not droppable:
                break
            dropped.append((numbers[1:] or droppable)[-1])
            columns.remove(dropped[-1])
        if dropped:
            names = ", ".join(column.key for column in reversed(dropped))
            self.notes.append(f"No room for {names}: widen the terminal, or use --format csv.")
        words = [column for column in columns if not is_number(column)]
        least = {c: min(self._widths[c], _LEAST.get(c.unit, self._least_width(c))) for c in words}
        for column in words:
            self._widths[column] = min(self._widths[column], self._width)
        while words and self._spare(self._widths[column] for column in columns) < 0:
            roomiest = max(words, key=lambda c: self._widths[c] / least[c])
            if self._widths[roomiest] <= 1:
                break
            self._widths[roomiest] -= 1

    def _shortened(self, column: Column) -> list[str]:
        """Each row's cell, indented."""
        width = self._widths[column]
        margins = [
            min(self._indent(row), width // 2) if column == self._first else 0 for row in self._rows
        ]
        texts = [cell(row.get(column.key), column) for row in self._rows]
        short = shorten_together(texts, [width - margin for margin in margins], column.unit)
        return [" " * margin + text for margin, text in zip(margins, short, strict=True)]

    def _line(self, cells: dict[Column, str], style: str = "") -> Line:
        line: Line = []
        for column, text in cells.items():
            width = self._widths[column]
            padding = " " * (width - width_of(text))
            text = padding + text if is_number(column) else text + padding
            line.append((" " * _GAP * bool(line) + text, style or _STYLES.get(column.unit, "")))
        return [*line[:-1], *((text.rstrip(), style) for text, style in line[-1:])]

    def _lines_below(self, row: Row) -> Iterator[Line]:
        indent = self._indent(row) + _BELOW
        for column in self._below:
            if not (value := row.get(column.key)):
                continue
            if column.unit == "prose":
                yield from wrapped(cell(value, column), self._width, indent=indent)
                continue
            for text in frames(value) if column.unit == "stack" else [cell(value, column)]:
                yield [(" " * indent + shorten(text, self._width - indent, "path"), "dim")]
