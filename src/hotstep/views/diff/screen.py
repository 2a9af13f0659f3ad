"""What people are shown of a diff."""

from collections import Counter, defaultdict
from dataclasses import replace

from hotstep.model.paths import short_path
from hotstep.model.table import Column, Row, Table
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.blocks import fold
from hotstep.views.analysis.selection import PLACE, SCREEN_ROWS, for_screen
from hotstep.views.diff.changes import ON_DEVICE

_UNCHANGED_ROWS = 5
_WHY = Column("why", "prose")
_CHANGE = Column("change", "ns")
_DEVICE = Column("device", "ns", "on device")
_ON_HOST = Column("host", "ns", "on host")
_TIMES = ("before_ns", "after_ns", _CHANGE.key, _DEVICE.key, "verdict")
_DEVICE_TIMES = ("before_device_ns", "after_device_ns", _CHANGE.key, _ON_HOST.key, "verdict")


def screen(table: Table, keys: list[Column], limit: int | None, after: Attribution) -> Table:
    named = [key.key for key in keys if key.key not in ("file", "line", "class", "kind")]
    named = named or [keys[0].key]
    has_place = any(key.key == "file" for key in keys)
    if "source" in named and any(row["source"] for row in table.rows):
        named = ["source"]
    rows, notes = table.rows, []
    if limit is None:
        if named == ["path"] and len(rows) > SCREEN_ROWS:
            rows = _folded(rows, after)
        same = [row for row in rows if row["verdict"] == "same"]
        hidden = {id(row) for row in same[_UNCHANGED_ROWS:]}
        rows = [row for row in rows if id(row) not in hidden]
        if hidden:
            notes.append(
                f"Rows that are the same and not shown: {len(hidden):,}; --limit N shows them."
            )
    has_device = any(column.key == "after_device_ns" for column in table.columns)
    device_first = has_device and table.beside["overall"]["bound"] == "device"
    rows = [row | _in_words(row, device_first) for row in rows]
    whole = replace(table, columns=[*table.columns, _CHANGE, _DEVICE, _ON_HOST, _WHY], rows=rows)
    shown = [*named, "process", *(_DEVICE_TIMES if device_first else _TIMES)]
    shown += [PLACE.key, _WHY.key] if has_place else [_WHY.key]
    narrowed = for_screen(whole, shown, limit=limit)
    narrowed.notes += notes
    return narrowed


def _folded(rows: list[Row], after: Attribution) -> list[Row]:
    """One row for a module of repeated blocks, if it has the same verdict in them all."""
    blocks = fold(after)
    paths = zip(after.profile.modules, blocks.of_module, strict=True)
    pattern_of = {module.path: blocks.folded[which].path for module, which in paths}
    groups = defaultdict(list)
    for row in rows:
        groups[pattern_of.get(row["path"], row["path"]), row.get("process")].append(row)
    folded = []
    for (pattern, _), same in groups.items():
        if len(same) == 1 or len({row["verdict"] for row in same}) > 1:
            folded += same
            continue
        amounts = [key for key, value in same[0].items() if isinstance(value, int | float)]
        sums = {key: round(sum(row[key] or 0 for row in same), 4) for key in amounts}
        causes = Counter(row["cause"] for row in same)
        cause = causes.most_common(1)[0][0]
        folded.append(same[0] | sums | {"path": pattern, "cause": cause, "moved_from": None})

    def rank(row: Row) -> tuple[bool, bool, int]:
        on_device = (row.get("after_device_ns") or 0) - (row.get("before_device_ns") or 0)
        size = max(abs(on_device), abs(row["change_ns"] or 0))
        return row["verdict"] == "same", row["verdict"] == "unknown", -size

    return sorted(folded, key=rank)


def _in_words(row: Row, device_first: bool) -> Row:
    if device_first and row["cause"] == ON_DEVICE:  # which the columns say
        row = row | {"cause": None}
    words = {_CHANGE.key: _signed(row["change_ns"]), _WHY.key: _why(row)}
    if "after_device_ns" in row:
        words[_DEVICE.key] = _signed((row["after_device_ns"] or 0) - (row["before_device_ns"] or 0))
    if device_first:
        words |= {_ON_HOST.key: words[_CHANGE.key], _CHANGE.key: words[_DEVICE.key]}
    if "source" in row:
        words["source"] = row["source"] or row["function"]
    return words


def _signed(ns: int | None) -> str | None:
    return None if ns is None else f"{'+' if ns > 0 else ''}{duration(ns)}"


def _why(row: Row) -> str | None:
    parts = [said] if (said := row["cause"] or row["inputs"]) else []
    old, new = row["before_calls"], row["after_calls"]
    if None not in (old, new, row["from_calls_ns"]) and old != new and row["verdict"] != "same":
        parts.append(f"{old:,} to {new:,} calls ({_signed(row['from_calls_ns'])})")
    if row["moved_from"]:
        parts.append(f"moved from {short_path(row['moved_from'])}")
    return "; ".join(parts) or None


def for_review(table: Table) -> Table:
    """The screenful as a table of its own, since a pull request has no room for every row."""
    shown = table.screen or table
    notes = [*shown.notes, *table.notes] if table.screen else table.notes
    return replace(table, columns=shown.columns, rows=shown.rows, notes=notes, screen=None)
