"""The rows of a diff: each one's change, what it comes from, and its verdict."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.model.nodes import NONE, Mask, Measures
from hotstep.model.table import Column, Row, Table
from hotstep.model.units import counted
from hotstep.views.diff.aspects import Aspect
from hotstep.views.diff.matching import Matcher
from hotstep.views.diff.noise import Judgement, judge, overall_change
from hotstep.views.diff.overall import describe_overall
from hotstep.views.diff.side import Measured, Side
from hotstep.views.rows import divide, is_measured, largest_first, tabulate

_RARE_CALLS = 0.5  # a step
_MOST = 0.75  # of a change, for one part to be named as its cause


def changes(before: Side, after: Side, aspect: Aspect, per_step: bool) -> Table:
    matcher = Matcher(before, after)
    aspect.match(matcher)
    came_from = {new: old for old, new in matcher.pairs.items()}
    pairs = [(came_from.get(new, NONE), new) for new in range(len(after.labels))]
    pairs += [(old, NONE) for old in range(len(before.labels)) if old not in matcher.pairs]
    olds, news = np.array(pairs, np.int32).reshape(-1, 2).T
    old, new = before.rows.pick(olds), after.rows.pick(news)
    added, removed = olds == NONE, news == NONE

    overall = overall_change(before.typical_whole_ns, after.typical_whole_ns)
    whole_ns = float(before.typical_whole_ns.mean()) * before.ranks
    judgement = judge(old, new, whole_ns, all_changed=overall is not None)
    measures = _measures(old, new, added, removed, judgement)
    change_ns = measures[_CHANGE]
    rare = per_step & (np.fmax(old.calls, new.calls).mean(axis=0) < _RARE_CALLS)
    material = np.abs(change_ns) >= judgement.least_ns
    # Such as a finaliser that happened to run in one of the two.
    by_chance = rare & ~material & judgement.known
    verdicts = np.select(
        [added & ~by_chance, removed & ~by_chance, ~judgement.known, ~judgement.clear],
        ["added", "removed", "unknown", "same"],
        np.where(judgement.own_ns > 0, "slower", "faster"),
    )

    labels = [
        dict(before.labels[old] if new == NONE else after.labels[new], verdict=str(verdict))
        for (old, new), verdict in zip(pairs, verdicts, strict=True)
    ]
    has_workers = any(label.get("process") for label in labels)
    for (was, now), label in zip(pairs, labels, strict=True):
        moved = NONE not in (was, now) and matcher.moved(was, now)
        label["moved_from"] = _where(before.labels[was]) if moved else None
        if (process := label.pop("process", None)) or has_workers:
            label["process"] = process

    ran = np.any([m > 0 for side in (old, new) for m in (*side.mean_ns, *side.calls)], axis=0)
    # A large row that only went along with the machine must not stand above the cause.
    leads = (verdicts != "same") & (material | judgement.clear | ~judgement.known)
    order = largest_first(leads.astype(np.float64), np.abs(change_ns), keep=ran)
    table = tabulate("diff", aspect.keys, labels, measures, order)
    for index, row in zip(order.tolist(), table.rows, strict=True):
        row["before_calls"] = None if added[index] else _count(old.calls[:, index].mean())
        row["after_calls"] = None if removed[index] else _count(new.calls[:, index].mean())
        row["cause"] = _cause(row)
    after_times = [column.key for column in table.columns].index("after_ns") + 1
    table.columns[after_times:after_times] = _BESIDE_THE_TIMES
    table.columns += [Column("cause"), Column("moved_from", "path", "moved from")]
    table.rows = [{column.key: row[column.key] for column in table.columns} for row in table.rows]

    in_step = np.array([not label.get("process") for label in labels], bool)
    own_ns = np.where(added | removed, change_ns, judgement.own_ns)
    clear_ns = np.nansum(own_ns[in_step & judgement.known & (verdicts != "same")])
    describe_overall(table, before, after, judgement, overall, float(clear_ns), aspect, per_step)
    if per_step and not ran.all():
        idle = counted(np.count_nonzero(~ran), "row")
        table.notes.append(f"Left out: {idle} with no time or calls in those steps.")
    return table


_CHANGE = Column("change_ns", "ns", "change")
_BESIDE_THE_TIMES = [
    Column("before_calls", "count", "calls before"),
    Column("after_calls", "count", "calls after"),
    Column("verdict"),
]


def _measures(
    old: Measured, new: Measured, added: Mask, removed: Mask, judgement: Judgement
) -> dict[Column, NDArray[Any]]:
    def both(name: str) -> tuple[Measures, Measures]:
        return getattr(old, name).mean(axis=0), getattr(new, name).mean(axis=0)

    (old_ns, new_ns), (old_calls, new_calls) = both("mean_ns"), both("calls")
    old_ns, new_ns = np.rint(old_ns), np.rint(new_ns)
    change_ns = new_ns - old_ns
    # The calls that were gained or lost, at what a call cost before.
    from_calls_ns = np.where(
        added | removed | ((old_calls == 0) & (new_calls > 0)),
        change_ns,
        np.rint(divide(old_ns, old_calls) * (new_calls - old_calls)),
    )
    judged = judgement.known & ~added & ~removed
    measures: dict[Column, NDArray[Any]] = {
        Column("before_ns", "ns", "before"): np.where(added, np.nan, old_ns),
        Column("after_ns", "ns", "after"): np.where(removed, np.nan, new_ns),
        _CHANGE: change_ns,
        Column("own_change_ns", "ns", "own change"): np.where(judged, judgement.own_ns, np.nan),
        Column("from_calls_ns", "ns", "from calls"): from_calls_ns,
        Column("from_cost_ns", "ns", "from cost"): change_ns - from_calls_ns,
    }
    backward_ns = np.rint(np.diff(both("backward_ns"), axis=0)[0])
    measures[Column("forward_change_ns", "ns", "in forward")] = change_ns - backward_ns
    measures[Column("backward_change_ns", "ns", "in backward")] = backward_ns
    old_device, new_device = both("device_ns")
    if is_measured(old_device + new_device):
        measures[Column("before_device_ns", "ns", "device before")] = np.where(
            added, np.nan, old_device
        )
        measures[Column("after_device_ns", "ns", "device after")] = np.where(
            removed, np.nan, new_device
        )
    return measures


def _cause(row: Row) -> str | None:
    """Such as "dearer calls, in backward"."""
    change = row["change_ns"]
    if not change or row["verdict"] not in ("slower", "faster", "unknown"):
        return None
    if row["verdict"] != "unknown" and (row["verdict"] == "slower") != (change > 0):
        return "against the shared shift"
    causes = []
    if row["from_calls_ns"] is not None:
        count, cost = ("more", "dearer") if change > 0 else ("fewer", "cheaper")
        share = row["from_calls_ns"] / change
        which = count if share >= _MOST else cost if share <= 1 - _MOST else f"{count} and {cost}"
        causes.append(f"{which} calls")
    if row["backward_change_ns"] is not None:
        if row["backward_change_ns"] / change >= _MOST:
            causes.append("in backward")
        elif row["backward_change_ns"] and row["forward_change_ns"] / change >= _MOST:
            causes.append("in forward")
    return ", ".join(causes) or None


def _count(calls: float) -> float | None:
    """A step's share of the calls need not be whole."""
    if np.isnan(calls):
        return None
    calls = round(float(calls), 4)
    return int(calls) if calls.is_integer() else calls


def _where(label: Row) -> str:
    if "path" in label:
        return str(label["path"])
    return f"{label['file']}:{label['line']}" if label["line"] else str(label["file"])
