"""Tables as the page's script reads them. Each distinct text is stored once."""

import re
from collections.abc import Iterable
from typing import Any

from hotstep.model.paths import short_path
from hotstep.model.table import HEADING, INDENT, Column, Row, Table
from hotstep.render.cells import cell, filled_columns, heading, is_number, printable

Block = dict[str, Any]

# Keys that a row may have beside its columns.
ROUTE = "_route"  # where a click on it leads, such as "modules/Net.stem"
TONE = "_tone"  # how it changed, or that it stands out
SHORT = "_short"  # its name when it is shown under its parent
OWNER = "_owner"  # the route of the row that it is a part of
MORE = "_more"  # how many cheaper parts of that are left out

_TEXTS = {"route": ROUTE, "tone": TONE, "short": SHORT, "owner": OWNER, "heading": HEADING}
_COUNTS = {"indent": INDENT, "more": MORE}
_LONG = ("place", "function", "source", "shapes")
_PLACE = re.compile(r"(.*\D):([1-9][0-9]{0,8})")
_LONGEST_TEXT = 1000  # a templated kernel's name can run to pages


class Packer:
    def __init__(self, files: Iterable[str]) -> None:
        self._indices = {"": 0}
        self.texts: list[str | list[int]] = [""]
        by_name: dict[str, list[str]] = {}
        for file in set(files):
            by_name.setdefault(short_path(file), []).append(file)
        # Two files with one short name keep their long ones.
        self._paths = {same[0]: name for name, same in by_name.items() if len(same) == 1}

    def text(self, text: str | None) -> int:
        """Its index in `texts`. One that ends in ":12" is the index of the rest, and the 12."""
        text = printable(text or "")
        if text not in self._indices:
            place = _PLACE.fullmatch(text)
            self.texts.append([self.text(place[1]), int(place[2])] if place else text)
            self._indices[text] = len(self.texts) - 1
        return self._indices[text]

    def path(self, file: str) -> str:
        return self._paths.get(file, file)

    def place(self, row: Row) -> str | None:
        file, line = row.get("file"), row.get("line")
        return file and self.path(file) + f":{line}" * bool(line)

    def table(self, table: Table, **options: Any) -> Block:
        """A number stays a number, and any other cell is the index of its text."""
        table = self._with_places(table)
        columns, rows = filled_columns(table), table.rows
        if not options.get("listing"):  # long texts come last, so that the numbers stay in view
            columns[1:] = sorted(columns[1:], key=lambda column: column.key in _LONG)
        block: Block = {
            "type": "table",
            "title": printable(table.title),
            "columns": [{"key": c.key, "unit": c.unit, "heading": heading(c)} for c in columns],
            "rows": [[self._cell(row.get(c.key), c) for c in columns] for row in rows],
            "notes": sentences(table.notes),
        }
        for name, key in _TEXTS.items():
            if any(row.get(key) for row in rows):
                block[name] = [self.text(row.get(key)) for row in rows]
        for name, key in _COUNTS.items():
            if any(row.get(key) for row in rows):
                block[name] = [row.get(key, 0) for row in rows]
        return block | options

    def _with_places(self, table: Table) -> Table:
        """`file` and `line` as one column."""
        if not {"file", "line"} <= {column.key for column in table.columns}:
            return table
        where = Column("place", "place", "where")
        columns = [where if c.key == "file" else c for c in table.columns if c.key != "line"]
        rows = [row | {"place": self.place(row)} for row in table.rows]
        return Table(table.view, columns, rows, table.notes, title=table.title)

    def _cell(self, value: Any, column: Column) -> Any:
        if is_number(column):
            return printable(value) if isinstance(value, str) else value
        if isinstance(value, bool):
            return self.text("yes" * value)
        if column.unit == "source" and value:
            value = value.expandtabs(4)
        text = cell(value, column)
        return self.text(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…")


def sentences(texts: Iterable[str]) -> list[str]:
    return [printable(text) for text in texts]


def prose(texts: Iterable[str], style: str = "lead") -> Block:
    return {"type": "prose", "style": style, "sentences": sentences(texts)}
