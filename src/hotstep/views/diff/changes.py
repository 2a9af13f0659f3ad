"""The table of a diff: each row's change, and what it comes from."""

import numpy as np

from hotstep.model.nodes import Measures
from hotstep.model.table import Column, Row, Table
from hotstep.model.units import counted
from hotstep.views.analysis.rows import divide, tabulate
from hotstep.views.diff.aspects import Aspect
from hotstep.views.diff.noise import Judgement, judge, overall_change
from hotstep.views.diff.overall import describe_overall
from hotstep.views.diff.paired import Paired, pair
from hotstep.views.diff.side import Side
from hotstep.views.diff.verdicts import decide

_MOST = 0.75  # of a change, for one part to be named as its cause
_AFTER_THE_TIMES = [
    Column("before_calls", "count", "calls before"),
    Column("after_calls", "count", "calls after"),
    Column("verdict"),
]


def changes(before: Side, after: Side, aspect: Aspect, per_step: bool) -> Table:
    rows = pair(before, after, aspect)
    # The mean has what only some steps do, and a quick step holds on a busy machine.
    overall = overall_change(before.raw_whole_ns, after.raw_whole_ns)
    overall = overall or overall_change(before.typical_whole_ns, after.typical_whole_ns)
    whole_ns = float(before.typical_whole_ns.mean()) * before.ranks
    judgement = judge(rows.old, rows.new, whole_ns, all_changed=overall is not None)
    verdicts = decide(rows, judgement, per_step)

    table = tabulate("diff", aspect.keys, rows.labels, _measures(rows, judgement), verdicts.order)
    old_calls, new_calls = rows.where_present("calls")
    in_backward = _share_in_backward(rows, judgement)
    for index, row in zip(verdicts.order.tolist(), table.rows, strict=True):
        row["before_calls"], row["after_calls"] = _count(old_calls[index]), _count(new_calls[index])
        row["verdict"] = str(verdicts.words[index])
        by_device = verdicts.by_device[index]
        row["cause"] = "on the device" if by_device else _cause(row, in_backward[index])
    place = [column.key for column in table.columns].index("after_ns") + 1
    table.columns[place:place] = _AFTER_THE_TIMES
    table.columns += [Column("cause"), Column("moved_from", "path", "moved from")]
    table.rows = [{column.key: row[column.key] for column in table.columns} for row in table.rows]

    describe_overall(table, before, after, judgement, overall, verdicts.clear_ns, aspect, per_step)
    if per_step and (idle := len(rows.labels) - len(table.rows)):
        table.notes.append(
            f"Left out: {counted(idle, 'row')} with no time or calls in those steps."
        )
    return table


def _measures(rows: Paired, judgement: Judgement) -> dict[Column, Measures]:
    (old_ns, new_ns), (old_calls, new_calls) = rows.means("mean_ns"), rows.means("calls")
    change_ns, backward_ns = rows.change("mean_ns"), rows.change("backward_ns")
    unpaired = rows.added | rows.removed
    # Calls that were gained or lost are priced on the side that has them.
    price = np.where(new_calls > old_calls, divide(new_ns, new_calls), divide(old_ns, old_calls))
    from_calls_ns = np.where(unpaired, change_ns, np.rint(price * (new_calls - old_calls)))
    own_ns = np.where(judgement.known & ~unpaired, judgement.own_ns, np.nan)
    before_ns, after_ns = rows.where_present("mean_ns")
    measures = {
        Column("before_ns", "ns", "before"): before_ns,
        Column("after_ns", "ns", "after"): after_ns,
        Column("change_ns", "ns", "change"): change_ns,
        Column("own_change_ns", "ns", "own change"): own_ns,
        Column("from_calls_ns", "ns", "from calls"): from_calls_ns,
        Column("from_cost_ns", "ns", "from cost"): change_ns - from_calls_ns,
        Column("forward_change_ns", "ns", "in forward"): change_ns - backward_ns,
        Column("backward_change_ns", "ns", "in backward"): backward_ns,
    }
    if rows.has_device:
        before_ns, after_ns = rows.where_present("device_ns")
        measures[Column("before_device_ns", "ns", "device before")] = before_ns
        measures[Column("after_device_ns", "ns", "device after")] = after_ns
    return measures


def _share_in_backward(rows: Paired, judgement: Judgement) -> Measures:
    """Of each row's own change, in which disturbed steps have no say; NaN if it has no backward."""
    shift = np.where(judgement.known, judgement.shift or 1, 1)
    backward, whole = (
        new / shift - old for old, new in map(rows.means, ("typical_backward_ns", "typical_ns"))
    )
    has_backward = np.add(*rows.means("backward_ns")) > 0
    return np.where(has_backward, divide(backward * np.sign(whole), np.abs(whole)), np.nan)


def _cause(row: Row, in_backward: float) -> str | None:
    """Such as "dearer calls, in backward"."""
    change = {"slower": 1, "faster": -1, "unknown": row["change_ns"]}.get(row["verdict"])
    if not change:
        return None
    causes = []
    if row["from_calls_ns"] is not None:
        count, cost = ("more", "dearer") if change > 0 else ("fewer", "cheaper")
        share = row["from_calls_ns"] * np.sign(change) / (abs(row["change_ns"]) or 1)
        which = count if share >= _MOST else cost if share <= 1 - _MOST else f"{count} and {cost}"
        causes.append(f"{which} calls")
    if in_backward >= _MOST:
        causes.append("in backward")
    elif in_backward <= 1 - _MOST:
        causes.append("in forward")
    if change * row["change_ns"] < 0:
        causes.append("net of the shared shift")
    return ", ".join(causes) or None


def _count(calls: float) -> float | None:
    """A step's share of the calls need not be whole."""
    if np.isnan(calls):
        return None
    calls = round(float(calls), 4)
    return int(calls) if calls.is_integer() else calls
