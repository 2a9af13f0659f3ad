"""The addresses of modules, source lines and operators within the page."""

from hotstep.model.table import Row
from hotstep.render.report.packing import Packer
from hotstep.views.analysis.attribution import EVENT_KINDS

_VIEW_OF_KIND = {"module": "modules"} | {kind.name.lower(): "ops" for kind in EVENT_KINDS}


class Routes:
    """A route is a tab's name, a slash and a row's name. Only rows that the page has get one."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer
        self._known: dict[str, str] = {}

    def add(self, view: str, row: Row) -> str | None:
        if route := self._route(view, row):
            self._known[route] = route
            # A finding names no process, and may mean a worker's line.
            self._known.setdefault(self._route(view, row | {"process": None}) or route, route)
        return route

    def find(self, view: str, row: Row) -> str | None:
        return self._known.get(self._route(view, row) or "")

    def exactly(self, view: str, row: Row) -> str | None:
        route = self._route(view, row)
        return route if route and self._known.get(route) == route else None

    def _route(self, view: str, row: Row) -> str | None:
        if view == "tree":
            view, row = _VIEW_OF_KIND.get(row["kind"], "lines"), row | {"path": row["name"]}
        if view in ("modules", "ops"):
            tab, name = view, row.get("path" if view == "modules" else "name")
        else:
            tab, name = "source", self._packer.place(row)
        process = f" [{row['process']}]" if row.get("process") else ""
        return f"{tab}/{name}{process}" if name else None
