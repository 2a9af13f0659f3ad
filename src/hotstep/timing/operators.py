"""Explains a ranking: the operators that each variant dispatches, from a run that is not timed."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from hotstep.errors import HotstepError
from hotstep.model.call_paths import merge_call_paths
from hotstep.model.frames import OPERATOR_KINDS
from hotstep.model.nodes import Measures
from hotstep.model.profile import Profile
from hotstep.model.table import HEADING, INDENT, Column, Row, Table
from hotstep.timing.values import loaded_torch
from hotstep.timing.variants import FAILURES, Variant, describe

# `hotstep.profile`. It is entered here, since what the rest of hotstep calls is never recorded.
Recorder = Callable[[], AbstractContextManager[Any]]

_RECORDED_NS = 20e6
_MOST_CALLS = 200
_ROWS_SHOWN = 15  # of each variant
_COLUMNS = [
    Column("name", heading="operator"),
    Column("calls", "count"),
    Column("self_ns", "ns", "self"),
    Column("total_ns", "ns", "total"),
    Column("device_total_ns", "ns", "device"),
]


def add_operators(
    table: Table, variants: Mapping[str, Variant], record: Recorder, reset: Callable[[], object]
) -> None:
    """Fills each row's `ops`, and puts the operators' own rows beside the table."""
    table.beside["operators"] = []
    shown = Table("operators", _COLUMNS, [], title="Operators in a call, from a run apart")
    for row in table.rows:
        if row["error"]:
            continue
        if loaded_torch() is None:
            row["ops"] = []
            continue
        affordable = int(_RECORDED_NS / max(row["median_ns"], 1))
        calls = 1 if row["changes_inputs"] else min(max(affordable, 1), _MOST_CALLS)
        reset()
        try:
            with record() as recording:
                variants[row["name"]].loop(calls)
            profile = recording.result.data
        except HotstepError as error:
            table.notes.append(f"Operators are not shown, since recording failed: {error}")
            return
        except FAILURES as error:
            table.notes.append(f"`{row['name']}` raised {describe(error)} while being recorded.")
            continue
        found = operator_rows(profile, calls)
        row["ops"] = list(dict.fromkeys(operator["name"] for operator in found))
        table.beside["operators"] += [{"variant": row["name"], **operator} for operator in found]
        if found:
            table.sections = [shown]
            shown.rows += [{HEADING: row["name"]}, *_dearest(found)]
        if len(found) > _ROWS_SHOWN:
            shown.notes.append(
                f"These are the dearest {_ROWS_SHOWN} of {len(found):,} rows of `{row['name']}`; "
                "the JSON has all."
            )


def _dearest(rows: list[Row]) -> list[Row]:
    """A caller's total is no less than its callee's, so what is kept is still a tree."""
    ranked = sorted(rows, key=lambda row: -(row["total_ns"] or 0))
    kept = {id(row) for row in ranked[:_ROWS_SHOWN]}
    return [row | {INDENT: row["depth"] + 1} for row in rows if id(row) in kept]


def operator_rows(profile: Profile, calls: int) -> list[Row]:
    """The operators as a tree, each followed by those it calls, for one of `calls` calls."""
    nodes = profile.nodes
    is_operator = profile.is_kind(*OPERATOR_KINDS)
    names = np.unique([frame.name for frame in profile.frames], return_inverse=True)[1]
    paths = merge_call_paths(nodes.parent, names[nodes.frame], is_operator)

    def summed(values: Measures) -> Measures:
        return paths.sum(np.where(is_operator, values, 0))

    def each_call(total: float) -> int | None:
        return None if np.isnan(total) else round(total / calls)

    counts, self_ns, total_ns = map(summed, (nodes.calls, nodes.self_ns, profile.total_ns))
    device_ns = summed(nodes.subtree_sums(nodes.device_ns))
    return [
        {
            "depth": int(paths.depth[path]) - 1,
            "name": profile.frame_of(paths.first_node[path]).name,
            "calls": _tidy(counts[path] / calls),
            "self_ns": each_call(self_ns[path]),
            "total_ns": each_call(total_ns[path]),
            "device_total_ns": each_call(device_ns[path]),
        }
        for path in paths.depth_first()
    ]


def _tidy(count: float) -> float:
    return int(count) if count.is_integer() else round(float(count), 3)
