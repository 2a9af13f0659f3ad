"""The addresses of the rows that open, and the links that lead to them."""

from collections.abc import Iterable
from dataclasses import replace

from hotstep.model.frames import DEVICE_KINDS
from hotstep.model.page import ALSO, ROUTE
from hotstep.model.paths import short_path
from hotstep.model.table import Row, Table
from hotstep.views.analysis.attribution import EVENT_KINDS
from hotstep.views.analysis.selection import PLACE

_NAMED_BY = {"modules": "path", "classes": "class", "causes": "cause"}
_VIEW_OF_KIND = {
    "module": "modules",
    **{kind.name.lower(): "ops" for kind in EVENT_KINDS},
    **{kind.name.lower(): "kernels" for kind in DEVICE_KINDS},
}
_LONG = ("place", "module", "function", "source", "shapes")


class Routes:
    """Only rows that the page has, in either scope, get a route."""

    def __init__(self, files: Iterable[str]) -> None:
        self._known: dict[str, str] = {}
        by_name: dict[str, list[str]] = {}
        for file in set(files):
            by_name.setdefault(short_path(file), []).append(file)
        # Two files with one short name keep their long ones.
        self._paths = {same[0]: name for name, same in by_name.items() if len(same) == 1}

    def path(self, file: str) -> str:
        return self._paths.get(file, file)

    def place(self, row: Row) -> str | None:
        file, line = row.get("file"), row.get("line")
        return file and (f"{self.path(file)}:{line}" if line else self.path(file))

    def add(self, view: str, row: Row) -> None:
        if route := self._route(view, row):
            self._known[route] = route
            # A finding names no process, and may mean a worker's line.
            self._known.setdefault(self._route(view, row | {"process": None}) or route, route)

    def find(self, view: str, row: Row) -> str | None:
        return self._known.get(self._route(view, row) or "")

    def exactly(self, view: str, row: Row) -> str | None:
        route = self._route(view, row)
        return route if route and self._known.get(route) == route else None

    def source(self, row: Row) -> str | None:
        if not row.get("file"):
            return None
        return self.find("lines", row) or self.find("lines", row | {"process": None})

    def linked(self, table: Table, view: str | None = None) -> Table:
        """With a route for each row, and `file` and `line` as one column that leads to the source.

        Long texts come last, so that the numbers stay in view.
        """
        columns, rows = table.columns, []
        if {"file", "line"} <= {column.key for column in columns}:
            columns = [PLACE if c.key == "file" else c for c in columns if c.key != "line"]
        for row in table.rows:
            row = {ROUTE: self.find(view or table.view, row)} | row
            if row.get("file"):
                row["place"], source = self.place(row), self.source(row)
                row[ROUTE] = row[ROUTE] or source
                row[ALSO] = None if source == row[ROUTE] else source
            rows.append(row)
        columns = [*columns[:1], *sorted(columns[1:], key=lambda column: column.key in _LONG)]
        return replace(table, columns=columns, rows=rows)

    def _route(self, view: str, row: Row) -> str | None:
        if view == "tree":
            view, row = _VIEW_OF_KIND.get(row["kind"], "functions"), row | {"path": row["name"]}
        name = row.get(_NAMED_BY.get(view, "name"))
        if view in ("functions", "stacks"):
            view, name = "functions", " ".join(filter(None, (name, self.place(row))))
        elif view == "lines" and row.get("file"):
            view, name = "source", self.place(row)
        elif view == "lines":
            name = row.get("function")
        process = f" [{row['process']}]" if row.get("process") else ""
        return f"{view}/{name}{process}" if name else None
