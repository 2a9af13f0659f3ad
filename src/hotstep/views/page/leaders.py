"""The Summary's short tables. They are the first rows of the tabs', so their figures agree."""

from collections.abc import Iterator
from dataclasses import replace

from hotstep.model.page import SHORT
from hotstep.model.table import INDENT, Row, Table
from hotstep.model.torch_names import ANY_PROFILER_STEP
from hotstep.views.analysis.samples import SAMPLE_KEYS
from hotstep.views.page.scope import Tables

_ROWS = 8
_NEGLIGIBLE = 0.002
_PLACE = ("file", "line")
_PASSES = ("forward_ns", "backward_ns", "not_forward_ns")


def leaders(tables: Tables) -> Iterator[Table]:
    views = tables.by_view | ({"modules": tables.folded} if tables.folded else {})
    side = "device_" if tables.on_device else ""
    own, self_ns = f"{side}own_ns", f"{side}self_ns"
    passes = f"{side}forward_ns", f"{side}backward_ns"
    # Each one's title, the columns whose sum ranks it, and its other columns.
    wanted = {
        "causes": ("Causes", ("time_ns",), ("cause", "percent")),
        "modules": ("Modules, by own time", (own,), ("path", *passes)),
        "classes": ("Classes, by own time", (own,), ("class", "modules", f"{side}percent")),
        "ops": ("Operators", (self_ns,), ("name", "calls", "percent_of_peak")),
        "kernels": ("Kernels", ("device_ns",), ("name", "calls")),
        "functions": ("Functions", (), ("name", "calls", "self_ns", "total_ns", *SAMPLE_KEYS)),
        "lines": ("Lines", ("device_ns",) if side else _PASSES, (*_PLACE, "device_ns", "source")),
    }
    if side:
        del wanted["functions"]
    for view, (title, cost, others) in wanted.items():
        if (table := views.get(view)) and (rows := _first(table.rows, cost)):
            columns = [column for column in table.columns if column.key in (*cost, *others)]
            sorted_by = cost[0] if len(cost) == 1 else ""
            columns[1:] = sorted(columns[1:], key=lambda column: column.key != own)
            yield replace(
                table,
                columns=columns,
                rows=rows,
                title=title,
                lead=[],
                notes=[],
                sorted_by=sorted_by,
            )


def _first(rows: list[Row], keys: tuple[str, ...]) -> list[Row]:
    """Of the main process. Without `keys`, they keep their order."""

    def cost(row: Row) -> float:
        return sum(row.get(key) or 0 for key in keys)

    # ProfilerStep's self time is all the Python of the step.
    rows = [row for row in rows if not row.get("process") and row.get("name") != ANY_PROFILER_STEP]
    if keys:
        least = _NEGLIGIBLE * sum(map(cost, rows))
        rows = sorted((row for row in rows if cost(row) > least), key=cost, reverse=True)
    return [
        row | {INDENT: 0, SHORT: None, "source": row.get("source") or row.get("function")}
        for row in rows[:_ROWS]
    ]
