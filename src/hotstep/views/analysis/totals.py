"""The total of the rows that a filter kept."""

import numpy as np

from hotstep.model.nodes import NONE
from hotstep.model.table import Row, Table
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.rows import PROCESS, whole

# Columns in which no time is in two rows, unless a view says otherwise.
_ADD_UP = (
    *("calls", "ops", "modules", "count", "self_ns", "loop_self_ns", "op_ns", "own_ns", "time_ns"),
    *("forward_ns", "not_forward_ns", "backward_ns", "device_ns", "device_self_ns"),
    *("device_own_ns", "percent", "self_percent", "device_percent", "self_samples"),
    *("flops", "bytes", "saved_bytes", "page_faults"),
)


def of_one_process(rows: list[Row]) -> list[Row]:
    """A worker's time is never added to the main process's."""
    processes = [row.get(PROCESS.key) for row in rows]
    chosen = None if None in processes else next(iter(processes), None)
    return [row for row in rows if row.get(PROCESS.key) == chosen]


def worker_of(attribution: Attribution, row: Row) -> int:
    """As in Attribution.worker."""
    frames, workers = attribution.profile.frames, np.unique(attribution.worker).tolist()
    return next((w for w in workers if w != NONE and frames[w].name == row.get(PROCESS.key)), NONE)


def summed(table: Table, rows: list[Row]) -> Row:
    total: Row = {}
    for key in (column.key for column in table.columns if column.key in _ADD_UP):
        known = [row[key] for row in rows if row.get(key) is not None]
        total[key] = round(sum(known), 3) if known else None
    return total


def with_callees_once(attribution: Attribution, rows: list[Row]) -> Row:
    """For rows that are frames: their time with all that they called, nested calls once."""
    profile, nodes = attribution.profile, attribution.nodes
    if profile.flat:
        return {"total_ns": None, "device_ns": None}
    wanted = {(row["name"], row.get("file") or "", row.get("line") or 0) for row in rows}
    is_row = np.array([frame[1:] in wanted for frame in profile.frames], bool)[nodes.frame]
    below = (nodes.nearest(is_row) != NONE) & (
        attribution.worker == worker_of(attribution, rows[0])
    )
    return {
        "total_ns": whole(nodes.self_ns[below].sum()),
        "device_ns": whole(attribution.device_ns[below].sum()),
    }
