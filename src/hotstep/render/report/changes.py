"""Puts a diff's verdicts on the rows and frames that they are about."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hotstep.model.frames import DEVICE_KINDS, Frame, Kind
from hotstep.model.table import Column, Row, Table
from hotstep.render.report.packing import TONE
from hotstep.views.attribution import EVENT_KINDS
from hotstep.views.grouping import describe

_KEYS = {
    "modules": ("path",),
    "functions": ("name", "file", "line"),
    "ops": ("name",),
    "kernels": ("name",),
    "lines": ("file", "line"),
}
_SHOWN = (
    *("path", "name", "file", "line", "source", "process", "before_ns", "after_ns", "change_ns"),
    *("before_calls", "after_calls", "before_device_ns", "after_device_ns"),
    *("verdict", "cause", "moved_from"),
)
# With no measure of noise, a row is tinted if it moved by this much of itself and of the whole.
_OF_THE_ROW, _OF_THE_WHOLE = 0.1, 0.01


class Changes:
    def __init__(self, diffs: Mapping[str, Table]) -> None:
        self.tables = {view: _toned(table) for view, table in diffs.items()}
        self._rows = {
            (view, *_key(view, row)): row
            for view, table in self.tables.items()
            for row in table.rows
            if row["verdict"] != "removed"
        }
        per_step = any(table.beside["overall"]["per_step"] for table in diffs.values())
        self.heading = "own change" + " a step" * per_step

    def of_row(self, view: str, row: Row) -> Row | None:
        return self._rows.get((view, *_key(view, row))) if view in self.tables else None

    def of_frame(self, frame: Frame, process: str | None) -> Row | None:
        views = {Kind.MODULE: "modules"} | dict.fromkeys(EVENT_KINDS, "ops")
        view = (views | dict.fromkeys(DEVICE_KINDS, "kernels")).get(frame.kind, "functions")
        return self.of_row(view, describe(frame) | {"path": frame.name, "process": process})

    def marked(self, table: Table) -> Table:
        """The table of a view, with each row's change beside it."""
        if table.view not in self.tables:
            return table
        rows = []
        for row in table.rows:
            change = self.of_row(table.view, row) or {}
            rows.append(row | {key: change.get(key) for key in ("change_ns", "verdict", TONE)})
        columns = list(table.columns)
        first = next(i for i, column in enumerate(columns) if column.unit in ("count", "ns"))
        columns[first:first] = [Column("change_ns", "ns", self.heading), Column("verdict")]
        return replace(table, columns=columns, rows=rows)


def _key(view: str, row: Row) -> tuple[Any, ...]:
    return tuple(row.get(key) for key in (*_KEYS[view], "process"))


def _toned(table: Table) -> Table:
    whole_ns = table.beside["overall"]["before_ns"] or 0
    known = {column.key: column for column in table.columns}
    rows = [row | {TONE: _tone(row, whole_ns)} for row in table.rows]
    return replace(table, columns=[known[key] for key in _SHOWN if key in known], rows=rows)


def _tone(row: Row, whole_ns: int) -> str | None:
    verdict, change_ns = row["verdict"], row["change_ns"] or 0
    if verdict != "unknown":
        return None if verdict == "same" else str(verdict)
    if abs(change_ns) <= max(_OF_THE_ROW * (row["before_ns"] or 0), _OF_THE_WHOLE * whole_ns):
        return None
    return "up" if change_ns > 0 else "down"
