"""One side of a comparison: each row's measures in each repeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hotstep.model.frames import FUNCTION_KINDS, Kind
from hotstep.model.nodes import NONE, Indices, Measures
from hotstep.model.table import Row
from hotstep.model.torch_names import ALL_CONVOLUTIONS, ALL_PRODUCTS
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
    waiting_ns: Measures  # the part that waits for the device
    operator_ns: Measures  # the part in its most expensive operator
    total_ns: Measures  # with callees; only to recognise a function by
    calls: Measures
    page_faults: Measures
    typical_ns: Measures  # as in RunTimes
    typical_backward_ns: Measures
    error_ns: Measures
    lagging_ns: Measures  # what slow steps add to a quick one on average, without the very slowest
    device_ns: Measures
    device_backward_ns: Measures
    device_error_ns: Measures  # from its spread over the steps that it covers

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
    first: RunTimes  # the repeat that stands for them all in what is exact
    grouping: Grouping  # of its nodes
    neighbours: list[set[str]]  # for each row, the functions that call it or that it calls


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
    runs = list(map(_measure_run, repeats, groupings))
    rows = Measured(**{name: np.array([run[name] for run in runs]) for name in runs[0]})
    neighbours = _neighbours(repeats[0].attribution, groupings[0])
    return Side(labels, rows, repeats[0], groupings[0], neighbours)


def _identity(label: Row) -> tuple[Any, ...]:
    return tuple((key, value) for key, value in label.items() if value is not None)


def _measure_run(run: RunTimes, rows: Grouping) -> dict[str, Measures]:
    in_backward = run.attribution.in_backward
    unmeasured = device_error_ns = np.full(len(rows), np.nan)
    has_backward = in_backward.any() and not run.attribution.profile.flat
    typical_ns, error_ns = rows.sum(run.typical_ns), np.sqrt(rows.sum(run.error_ns**2))
    lagging_ns = np.zeros(len(rows))
    if len(run.samples) >= _STEPS_FOR_A_TAIL:
        steps = np.sort([rows.sum(step) for step in run.samples], axis=0)
        lagging_ns = np.fmax(steps[:-_ONE_OFFS].mean(axis=0) - typical_ns, 0)
    if len(run.device_samples):
        steps = np.array([rows.sum(step) for step in run.device_samples])
        device_error_ns = steps.std(axis=0, ddof=1) / np.sqrt(len(steps))
    return {
        "mean_ns": rows.sum(run.self_ns),
        "backward_ns": rows.sum(run.self_ns, in_backward) if has_backward else unmeasured,
        "waiting_ns": rows.sum(run.self_ns, run.waits),
        "operator_ns": _in_top_operator(run, rows),
        "total_ns": rows.count(run.cumulative_ns),
        "calls": rows.count(run.calls),
        "page_faults": rows.sum(run.page_faults),
        "typical_ns": typical_ns,
        "typical_backward_ns": rows.sum(run.typical_ns, in_backward),
        "error_ns": error_ns,
        "lagging_ns": np.where(np.isnan(error_ns), 0, lagging_ns),
        "device_ns": rows.sum(run.device_ns),
        "device_backward_ns": rows.sum(run.device_ns, in_backward) if has_backward else unmeasured,
        "device_error_ns": device_error_ns,
    }


def _in_top_operator(run: RunTimes, rows: Grouping) -> Measures:
    profile = run.attribution.profile
    chosen = profile.is_kind(Kind.OPERATOR) & (rows.row != NONE)
    # Products count as one, since a layer's forward and backward call different ones.
    multiplies = [f.name in ALL_PRODUCTS or f.name in ALL_CONVOLUTIONS for f in profile.frames]
    kind = np.where(multiplies, len(multiplies), np.arange(len(multiplies)))
    keys = (rows.row[chosen].astype(np.int64) << 32) + kind[profile.nodes.frame[chosen]]
    keys, which = np.unique(keys, return_inverse=True)
    top_ns = np.zeros(len(rows))
    np.maximum.at(top_ns, keys >> 32, np.bincount(which, np.nan_to_num(run.self_ns[chosen])))
    return top_ns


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
