"""Keeps a table small enough for a page, and says what that left out."""

from dataclasses import replace

import numpy as np

from hotstep.model.table import INDENT, Row, Table

MOST_ROWS = 3000
_MEASURES = ("count", "ns", "bytes", "flops", "flops_per_s")


def trimmed(table: Table, most: int = MOST_ROWS) -> Table:
    """The rows that lead in any measure, so that the top of every order is right."""
    rows = table.rows
    if len(rows) <= most:
        return table
    best = np.full(len(rows), len(rows))
    for column in table.columns:
        if column.unit in _MEASURES:
            values = np.abs(np.array([row.get(column.key) or 0 for row in rows], np.float64))
            places = np.argsort(np.argsort(-values, kind="stable"))
            best = np.minimum(best, np.where(values > 0, places, len(rows)))
    for child, parent in reversed(list(enumerate(_parents(rows)))):
        if parent is not None:  # a row needs its parent, which comes before it
            best[parent] = min(best[parent], best[child])
    kept = np.sort(np.argsort(best, kind="stable")[:most])
    command = "diff" if table.view == "diff" else f"show --by {table.view}"
    note = (
        f"Pruned: {len(rows) - most:,} of {len(rows):,} rows, which lead in no column."
        f" `hotstep {command} --format csv` has them all."
    )
    return replace(table, rows=[rows[i] for i in kept.tolist()], notes=[note, *table.notes])


def _parents(rows: list[Row]) -> list[int | None]:
    parents: list[int | None] = []
    above: list[int] = []
    for index, row in enumerate(rows):
        del above[row.get(INDENT, 0) :]
        parents.append(above[-1] if above else None)
        above.append(index)
    return parents
