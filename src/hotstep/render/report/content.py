"""The page's tabs. Each is a list of blocks, or the reason that the profile has nothing for it."""

from dataclasses import replace
from typing import Any

from hotstep import views
from hotstep.model.profile import Profile
from hotstep.model.table import INDENT, Row, Table
from hotstep.render.cells import printable
from hotstep.render.report import charts
from hotstep.render.report.changes import Changes
from hotstep.render.report.listing import listings
from hotstep.render.report.packing import MORE, OWNER, ROUTE, SHORT, TONE, Block, Packer, prose
from hotstep.render.report.routes import Routes
from hotstep.render.report.trimming import trimmed
from hotstep.views import parts
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.source import standing_notes
from hotstep.views.analysis.steady import steady_nodes
from hotstep.views.summary import highlights, saving_in_words
from hotstep.views.tree import flame

# A view that is not named here follows these, as a plain table.
_TITLES = {
    "summary": "Summary",
    "changes": "Changes",
    "flame": "Flame graph",
    "modules": "Modules",
    "source": "Source",
    "ops": "Operators",
}
_NAMES = {"ops": "operators"}
_LEADING_CHANGES = 5


def content(profile: Profile, summary: Table, changes: Changes | None) -> dict[str, Any]:
    return _Content(profile, summary, changes).build()


class _Content:
    def __init__(self, profile: Profile, summary: Table, changes: Changes | None) -> None:
        self._profile, self._attribution, self._summary = profile, Attribution(profile), summary
        self._changes, self._diffs = changes, changes.tables if changes else {}
        files = [frame.file for frame in profile.frames]
        files += [row.get("file") or "" for table in self._diffs.values() for row in table.rows]
        self._packer = Packer(files)
        self._routes = Routes(self._packer)
        self._missing = {name: views.why_missing(self._attribution, name) for name in views.VIEWS}
        self._missing["flame"] = flame.lacks(self._attribution)
        self._whole = {
            name: self._view(name)
            for name in views.VIEWS
            if name != "summary" and not self._missing[name]
        }
        self._tables = {name: self._prepared(table) for name, table in self._whole.items()}
        lines = self._tables.get("lines", Table("lines", [], []))
        self._listings = listings(profile, lines, summary.rows)
        if not self._listings:
            self._missing["source"] = self._missing["lines"] or "no time is on a line of own code"
        targets = [self._tables[name] for name in ("modules", "ops") if name in self._tables]
        for table in (*targets, *self._listings.values()):
            for row in table.rows:
                row[ROUTE] = self._routes.add(table.view, row)

    def build(self) -> dict[str, Any]:
        titles = _TITLES | {name: name.capitalize() for name in views.VIEWS if name not in _TITLES}
        if not self._diffs:
            del titles["changes"]
        tabs = [{"name": name, "title": title, **self._tab(name)} for name, title in titles.items()]
        return {"tabs": tabs, "parts": self._parts(), "texts": self._packer.texts}

    def _tab(self, name: str) -> dict[str, Any]:
        if reason := self._missing.get(name):
            return {"missing": printable(f"There is nothing here, because {reason}.")}
        special = getattr(self, f"_{name}_tab", None)
        return {"blocks": special() if special else self._plain(self._tables[name])}

    def _view(self, name: str, **options: Any) -> Table:
        """Without the notes on the whole profile, which the summary has."""
        table, standing = views.view(self._profile, name, **options), standing_notes(self._profile)
        return replace(table, notes=[note for note in table.notes if note not in standing])

    def _prepared(self, table: Table) -> Table:
        rows, columns = table.rows, table.columns
        if table.view == "tree":
            rows = [row | {INDENT: row["depth"]} for row in rows]
            columns = sorted(columns[1:], key=lambda column: column.key != "name")
        elif table.view == "modules":
            rows = _nested(self._profile, rows)
        elif table.view == "ranks":
            rows = [row | {TONE: "slower" * row["straggler"]} for row in rows]
        table = trimmed(replace(table, columns=columns, rows=rows))
        return self._changes.marked(table) if self._changes else table

    def _table(self, table: Table, view: str | None = None, **options: Any) -> Block:
        """With a link from each row to the module, line or operator that it names."""
        rows = [{ROUTE: self._routes.find(view or table.view, row)} | row for row in table.rows]
        return self._packer.table(replace(table, rows=rows), **options)

    def _plain(self, table: Table, **options: Any) -> list[Block]:
        sections = [self._table(section, small=True) for section in table.sections]
        return [prose(table.lead), self._table(table, **options), *sections]

    def _summary_tab(self) -> list[Block]:
        summary, run = self._summary, self._profile.run
        blocks = [prose(summary.lead), self._findings()]
        for view, table in list(self._diffs.items())[:1]:
            rows = [row for row in table.rows if row[TONE]][:_LEADING_CHANGES]
            leading = replace(table, rows=rows, notes=[], title="What changed")
            blocks += [self._table(leading, view, small=True, lead=prose(table.lead))]
        if "steps" in self._whole:
            blocks.append(charts.steps_chart(self._whole["steps"]))
        if len(self._profile.ranks) > 1 and "ranks" in self._whole:
            blocks.append(charts.ranks_chart(self._whole["ranks"]))
        # A terminal cuts these short to make room for findings, and a page need not.
        dearest = highlights.tables(
            self._attribution, views.available(self._attribution), brief=False
        )
        dearest.sort(key=lambda table: table.view == "lines")  # the widest
        others = [table for table in summary.sections if table.view not in views.VIEWS]
        sections = [self._table(table, small=True, bars=True) for table in (*others, *dearest)]
        facts = ", ".join(f"{k} {v}" for k, v in (run.versions | run.hardware).items())
        notes = [*summary.notes, *[f"Recorded with {facts}."] * bool(facts)]
        return [*blocks, {"type": "grid", "blocks": sections}, prose(notes, "notes")]

    def _findings(self) -> Block:
        packer, items = self._packer, []
        steps = steady_nodes(self._profile).steps
        for row in self._summary.rows:
            links = [
                (packer.place(row), self._routes.find("lines", row)),
                (row["module"], self._routes.find("modules", {"path": row["module"]})),
            ]
            if row["kind"] in (tabs := {"straggler": "ranks", "deep-stack": "stacks"}):
                links.append((tabs[row["kind"]].capitalize(), tabs[row["kind"]]))
            source = self._profile.sources.get(row["file"], {}).get(row["line"], "")
            item = {key: printable(row[key]) for key in ("kind", "message", "advice")}
            item["source"] = printable(source.strip().expandtabs(4))
            linked = [[packer.text(name), packer.text(route)] for name, route in links if name]
            items.append({**item, "saving": saving_in_words(row, steps), "links": linked})
        return {"type": "findings", "items": items}

    def _changes_tab(self) -> list[Block]:
        choices = [
            {
                "title": _NAMES.get(view, view),
                "blocks": [prose(table.lead), self._table(trimmed(table), view)],
            }
            for view, table in self._diffs.items()
        ]
        return [{"type": "choice", "label": "Compare by", "choices": choices}]

    def _flame_tab(self) -> list[Block]:
        return [charts.flame_chart(self._attribution, self._packer, self._routes, self._changes)]

    def _modules_tab(self) -> list[Block]:
        table = self._tables["modules"]
        unused = {"recompute_ns"} if not any(row["recompute_ns"] for row in table.rows) else set()
        columns = [column for column in table.columns if column.key not in unused]
        return self._plain(replace(table, columns=columns), bars=True, opens=True)

    def _source_tab(self) -> list[Block]:
        notes = self._tables["lines"].notes if "lines" in self._tables else []
        choices = [
            {
                "title": printable(self._packer.path(file)),
                "blocks": [self._table(table, bars=True, opens=True, listing=True)],
            }
            for file, table in self._listings.items()
        ]
        if not self._profile.sources:
            notes = ["This profile holds no source text, so a line shows its function.", *notes]
        return [{"type": "choice", "label": "File", "choices": choices}, prose(notes, "notes")]

    def _ops_tab(self) -> list[Block]:
        blocks = self._plain(self._tables["ops"], bars=True, opens=True)
        if self._profile.shapes:
            by_shapes = replace(trimmed(self._view("ops", shapes=True)), title="By input shapes")
            blocks.append(self._table(by_shapes))
        return blocks

    def _steps_tab(self) -> list[Block]:
        return [charts.steps_chart(self._whole["steps"]), *self._plain(self._tables["steps"])]

    def _ranks_tab(self) -> list[Block]:
        return [charts.ranks_chart(self._whole["ranks"]), *self._plain(self._tables["ranks"])]

    def _parts(self) -> list[Block]:
        """What opens under a module, a line or an operator."""
        blocks = []
        for view, tables in parts.parts(self._attribution).items():
            for table in tables:
                rows = [
                    row | {OWNER: owner, MORE: row[parts.LEFT_OUT]}
                    for row in table.rows
                    if (owner := self._routes.exactly(view, row[parts.WHOLE]))
                ]
                columns = [column for column in table.columns if column.key != "process"]
                title = f"Its {_NAMES.get(table.view, table.view)}"
                table = replace(table, columns=columns, rows=rows, title=title)
                blocks += [self._table(table, small=True, bars=True)] * bool(rows)
        return blocks


def _nested(profile: Profile, rows: list[Row]) -> list[Row]:
    modules = profile.modules
    places: dict[str, Row] = {}
    for module in modules:
        owner = modules[module.parent].path if module.parent >= 0 else None
        places[module.path] = {
            INDENT: 0 if owner is None else places[owner][INDENT] + 1,
            SHORT: None if owner is None else module.path.removeprefix(f"{owner}."),
        }
    return [row | places.get(row["path"], {}) for row in rows]
