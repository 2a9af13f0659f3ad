"""What the slowest recorded step did that a typical one did not."""

import numpy as np

from hotstep.model.nodes import NONE
from hotstep.model.paths import place
from hotstep.model.table import Column, Row, Table
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import by_function, by_line, by_operator
from hotstep.views.analysis.rows import whole
from hotstep.views.analysis.selection import PLACE
from hotstep.views.lines import source_line

_MOST_CAUSES = 5
_LEAST_SHARE = 0.05  # of the difference between the two steps


def compare_steps(attribution: Attribution) -> Row | None:
    """The two steps, and the `causes` of their difference, largest first. Times are as measured."""
    timelines = {timeline.title: timeline for timeline in attribution.profile.timelines}
    slowest, typical = timelines.get("slowest"), timelines.get("typical")
    if slowest is None or typical is None or slowest.wall_ns <= typical.wall_ns:
        return None
    least = _LEAST_SHARE * (slowest.wall_ns - typical.wall_ns)
    causes: list[Row] = []
    # Time goes to its line; if it has none, to its function; failing that, to its operator.
    left = attribution.in_main & ~attribution.in_background
    for rows in by_line(attribution), by_function(attribution), by_operator(attribution):
        slow_ns, typical_ns = rows.sum(slowest.self_ns, left), rows.sum(typical.self_ns, left)
        for index in np.flatnonzero(slow_ns - typical_ns >= least).tolist():
            label = rows.labels[index]
            cause = {"file": label.get("file"), "line": label.get("line")}
            cause["function"] = label.get("function", label.get("name"))
            cause["source"] = source_line(attribution.profile, cause)
            cause["slowest_ns"], cause["typical_ns"] = map(
                whole, (slow_ns[index], typical_ns[index])
            )
            causes.append(cause | {"extra_ns": whole(slow_ns[index] - typical_ns[index])})
        left = left & (rows.row == NONE)
    causes.sort(key=lambda cause: -cause["extra_ns"])
    return {
        "step": slowest.step,
        "wall_ns": slowest.wall_ns,
        "typical_step": typical.step,
        "typical_wall_ns": typical.wall_ns,
        "causes": causes[:_MOST_CAUSES],
    }


def in_words(comparison: Row) -> str:
    text = (
        f"With overhead left in, the slowest recorded step, {comparison['step']:,},"
        f" took {duration(comparison['wall_ns'])}"
        f" against a typical {duration(comparison['typical_wall_ns'])}"
    )
    if not comparison["causes"]:
        return f"{text}; no one line stands out."
    cause = comparison["causes"][0]
    where = place(cause["file"], cause["line"])
    where = f"at {where}, in" if where else "in"
    return f"{text}: {duration(cause['extra_ns'])} more {where} {cause['function']}."


def as_table(comparison: Row) -> Table:
    columns = [
        PLACE,
        Column("slowest_ns", "ns", f"step {comparison['step']}"),
        Column("typical_ns", "ns", f"step {comparison['typical_step']}"),
        Column("source", "source"),
    ]
    rows = [
        cause
        | {"place": place(cause["file"], cause["line"])}
        | {"source": cause["source"] or cause["function"]}
        for cause in comparison["causes"]
    ]
    return Table("slowest_step", columns, rows, title="Where the slowest step lost its time")
