"""One side of a comparison: each row's measures in each repeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hotstep.model.frames import FUNCTION_KINDS
from hotstep.model.nodes import NONE, Indices, Measures
from hotstep.model.table import Row
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import Grouping
from hotstep.views.diff.run_times import RunTimes

_STEPS_FOR_A_TAIL = 10
_ONE_OFFS = 2


@dataclass(frozen=True, eq=False)
class Measured:
    """Repeats by rows. Times are a row's own, for one step or for all that was recorded."""

    mean_ns: Measures
    backward_ns: Measures  # the part of mean_ns
    device_ns: Measures
    total_ns: Measures  # with callees; only to recognise a function by
    calls: Measures
    typical_ns: Measures  # as in RunTimes
    typical_backward_ns: Measures
    error_ns: Measures
    lagging_ns: Measures  # what slow steps add to a quick one on average, without the very slowest

    def pick(self, rows: Indices) -> "Measured":
        """These rows, with NONE giving one that took no time."""

        def picked(values: Measures) -> Measures:
            nothing = np.nan if values.size and np.isnan(values).all() else 0
            return np.pad(values, ((0, 0), (0, 1)), constant_values=nothing)[:, rows]

        return Measured(*(picked(getattr(self, field.name)) for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Side:
    labels: list[Row]
    rows: Measured
    whole_ns: Measures  # for each repeat, as in RunTimes
    raw_whole_ns: Measures
    typical_whole_ns: Measures
    ranks: int  # how many are summed in each row
    neighbours: list[set[str]]  # for each row, the functions that call it or that it calls

    @property
    def repeats(self) -> int:
        return len(self.whole_ns)


def measure(repeats: Sequence[RunTimes], group: Callable[[Attribution], Grouping]) -> Side:
    places: dict[tuple[Any, ...], int] = {}
    labels: list[Row] = []
    groupings = []
    for run in repeats:
        grouping = group(run.attribution)
        for label in grouping.labels:
            if places.setdefault(_identity(label), len(labels)) == len(labels):
                labels.append(label)
        place = np.array([*(places[_identity(label)] for label in grouping.labels), NONE], np.int32)
        groupings.append(replace(grouping, row=place[grouping.row], labels=labels))
    measures = np.array(list(map(_measure_run, repeats, groupings)), np.float64)
    return Side(
        labels,
        Measured(*measures.swapaxes(0, 1)),
        whole_ns=np.array([run.whole_ns for run in repeats]),
        raw_whole_ns=np.array([run.raw_whole_ns for run in repeats]),
        typical_whole_ns=np.array([run.typical_whole_ns for run in repeats]),
        ranks=repeats[0].ranks,
        neighbours=_neighbours(repeats[0].attribution, groupings[0]),
    )


def _identity(label: Row) -> tuple[Any, ...]:
    return tuple((key, value) for key, value in label.items() if value is not None)


def _measure_run(run: RunTimes, rows: Grouping) -> list[Measures]:
    """In the order of Measured's fields."""
    attribution = run.attribution
    has_backward = attribution.in_backward.any() and not attribution.profile.flat
    mean_ns = rows.sum(run.self_ns)
    typical_ns, error_ns = rows.sum(run.typical_ns), np.sqrt(rows.sum(run.error_ns**2))
    lagging_ns = np.zeros(len(rows))
    if len(run.samples) >= _STEPS_FOR_A_TAIL:
        steps = np.sort([rows.sum(step) for step in run.samples], axis=0)
        lagging_ns = np.fmax(steps[:-_ONE_OFFS].mean(axis=0) - typical_ns, 0)
    return [
        mean_ns,
        rows.sum(run.self_ns, attribution.in_backward)
        if has_backward
        else np.full(len(rows), np.nan),
        rows.sum(run.device_ns),
        rows.count(run.cumulative_ns),
        rows.count(run.calls),
        typical_ns,
        rows.sum(run.typical_ns, attribution.in_backward),
        error_ns,
        np.where(np.isnan(error_ns), 0, lagging_ns),
    ]


def _neighbours(attribution: Attribution, rows: Grouping) -> list[set[str]]:
    is_function = attribution.profile.is_kind(*FUNCTION_KINDS)
    above = attribution.nodes.of_parent(attribution.nodes.nearest(is_function))
    callees = np.flatnonzero(is_function & (above != NONE) & rows.heads)
    edges = set(zip(rows.row[above[callees]].tolist(), rows.row[callees].tolist(), strict=True))
    neighbours: list[set[str]] = [set() for _ in rows.labels]
    for caller, callee in edges:
        neighbours[caller].add(f"calls {rows.labels[callee]['name']}")
        neighbours[callee].add(f"is called by {rows.labels[caller]['name']}")
    return neighbours
