"""Each class of modules, with its time over all of them: attention against MLP."""

import numpy as np

from hotstep.model.table import Column, Row, Table
from hotstep.views import modules
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.bound import bound
from hotstep.views.analysis.definition import Options, View
from hotstep.views.analysis.loop import Loop
from hotstep.views.analysis.module_rows import DEVICE_OWN, OWN, ModuleRows, together
from hotstep.views.analysis.selection import for_screen

_KEYS = [Column("class"), Column("modules", "count")]
_SHARES = {
    OWN: Column("percent", "percent", "own %"),
    DEVICE_OWN: Column("device_percent", "percent", "device %"),
}
_ON_HOST = ("forward_ns", "backward_ns", "recompute_ns", "own_ns", "percent")
_ON_DEVICE = ("device_forward_ns", "device_backward_ns", "device_own_ns", "device_percent")


def build(attribution: Attribution, options: Options) -> Table:
    names = [module.class_name for module in attribution.profile.modules]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    row = np.array([numbers[name] for name in names], np.int32)
    labels = [
        {"class": name, "modules": count}
        for name, count in zip(numbers, np.bincount(row).tolist(), strict=True)
    ]
    table = ModuleRows(attribution, row).table("classes", _KEYS, labels)
    for time, share in _SHARES.items():
        table.columns.insert(table.columns.index(time) + 1, share)
        _add_shares(table.rows, time.key, share.key)
    table.sorted_by = DEVICE_OWN.key if bound(Loop(attribution)).on_device else OWN.key
    table.rows.sort(key=lambda row: (bool(row.get("process")), -(row[table.sorted_by] or 0)))
    table.notes = modules.notes(attribution)
    return table


def _add_shares(rows: list[Row], time: str, share: str) -> None:
    """Of the time in all the modules of the row's process."""
    sums: dict[str | None, int] = {}
    for row in rows:
        sums[row.get("process")] = sums.get(row.get("process"), 0) + (row[time] or 0)
    for row in rows:
        whole = sums[row.get("process")]
        row[share] = round(100 * row[time] / whole, 3) if whole and row[time] is not None else None


def total(attribution: Attribution, rows: list[Row]) -> Row:
    names = {row["class"] for row in rows}
    return together(attribution, [m.class_name in names for m in attribution.profile.modules], rows)


def screen(table: Table, attribution: Attribution, options: Options) -> Table:
    keys: tuple[str, ...]
    if not attribution.has_device:
        keys = (*_ON_HOST, "calls", "parameters")
    elif bound(Loop(attribution)).on_device:
        keys = (*_ON_DEVICE, "own_ns")
    else:
        keys = (*_ON_HOST, "device_own_ns")
    used = [key for key in keys if any(row[key] for row in table.rows)]
    shown = for_screen(table, ("class", "process", "modules", *used), limit=options.limit)
    shown.notes.append("Forward and backward include submodules; own time leaves them out.")
    return shown


VIEW = View(build, modules.lacks, screen, topics=modules.TOPICS, total=total)
