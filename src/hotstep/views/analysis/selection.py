"""Filters, sorts and limits any table, and says what that left out."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hotstep.errors import HotstepError
from hotstep.model.paths import place
from hotstep.model.table import Column, Row, Table

SCREEN_ROWS = 20
PLACE = Column("place", "place", "where")

_WORDS = ("text", "path", "place", "source", "prose", "stack")
# What cProfile and torch.profiler call their orders.
_ALIASES = {
    "self_ns": ("tottime", "time", "self_cpu_time_total"),
    "total_ns": ("cumtime", "cumulative", "cpu_time_total"),
    "calls": ("ncalls", "count"),
    "primitive_calls": ("pcalls",),
    "file": ("filename", "module", "stdname"),
    "name": ("nfl",),
    "mean_ns": ("cpu_time",),
    "device_self_ns": ("self_cuda_time_total", "self_device_time_total"),
    "device_total_ns": ("cuda_time_total", "device_time_total"),
}
_TIE_BREAKS = {"file": ("line",), "name": ("file", "line")}


def matching(table: Table, text: str) -> list[Row]:
    keys = [column.key for column in table.columns if column.unit in _WORDS]
    wanted = text.casefold()
    return [row for row in table.rows if any(wanted in _text(row.get(k)).casefold() for k in keys)]


def limit_note(kept: int, rows: int) -> str:
    return f"The limit leaves out {rows - kept:,} of {rows:,} rows."


def select(
    table: Table, *, sort: str | None = None, limit: int | None = None, filter: str | None = None
) -> Table:
    rows, notes, sorted_by = table.rows, [], table.sorted_by
    if filter:
        rows = matching(table, filter)
        notes.append(f"{len(rows):,} of {len(table.rows):,} rows contain {filter!r}.")
    if sort:
        column = _column(table, sort)
        rows, sorted_by = _sorted(rows, column), column.key
    if limit is not None and limit < len(rows):
        notes.append(limit_note(limit, len(rows)))
        rows = rows[:limit]
    return replace(table, rows=rows, notes=[*table.notes, *notes], sorted_by=sorted_by)


def for_screen(
    table: Table, keys: Sequence[str] | None = None, *, limit: int | None = None
) -> Table:
    """The first screenful, unless a limit has chosen the rows, with these columns of it.

    The key "place" stands for `file` and `line` as one column.
    """
    rows, notes = table.rows, []
    if limit is None and len(rows) > SCREEN_ROWS:
        notes.append(f"These are {SCREEN_ROWS} of {len(rows):,} rows; --limit N shows more.")
        rows = rows[:SCREEN_ROWS]
    known = {column.key: column for column in (*table.columns, PLACE)}
    keys = list(keys or (column.key for column in table.columns))
    if "flops" in keys and any(row.get("percent_of_peak") for row in table.rows):
        # It says more than the two together, and they seldom both fit.
        keys[keys.index("flops")] = "percent_of_peak"
        keys = [key for key in dict.fromkeys(keys) if key != "flops_per_s"]
    if PLACE.key in keys:
        rows = [row | {PLACE.key: place(row["file"], row["line"])} for row in rows]
    if table.sorted_by not in (*keys, "") and known[table.sorted_by].unit not in (
        *_WORDS,
        "number",
    ):
        keys.append(table.sorted_by)
    if "process" in known:  # few rows have one, so it goes under those and takes no column
        known["process"] = Column("process", "prose")
    columns = [known[key] for key in keys if key in known]
    return Table(table.view, columns, rows, notes, sorted_by=table.sorted_by, total=table.total)


def _column(table: Table, name: str) -> Column:
    columns = {column.key: column for column in table.columns}
    aliased = (key for key, aliases in _ALIASES.items() if name in aliases)
    for key in (name, f"{name}_ns", *aliased):
        if key in columns:
            return columns[key]
    raise HotstepError(
        f"the {table.view} view has no column {name!r}; sort by one of {', '.join(columns)}"
    )


def _sorted(rows: list[Row], column: Column) -> list[Row]:
    """Measures go downwards and names upwards. What is missing comes last."""
    key = column.key
    known = [row for row in rows if row.get(key) is not None]
    if column.unit in _WORDS:
        keys = (key, *_TIE_BREAKS.get(key, ()))
        known.sort(key=lambda row: [_comparable(row.get(k)) for k in keys])
    else:
        known.sort(key=lambda row: row[key], reverse=column.unit != "number")
    return known + [row for row in rows if row.get(key) is None]


def _comparable(value: Any) -> tuple[int, str]:
    return (value, "") if isinstance(value, int) else (0, _text(value))


def _text(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return "\n".join(str(part) for item in value for part in item.values())
    if isinstance(value, str) or value is None:
        return value or ""
    return json.dumps(value)
