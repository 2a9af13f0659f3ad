"""One side of a comparison: each row's measures in each repeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hotstep.model.frames import FUNCTION_KINDS
from hotstep.model.nodes import NONE, Indices, Measures
from hotstep.model.profile import Profile
from hotstep.model.table import Row
from hotstep.views.attribution import Attribution
from hotstep.views.grouping import Grouping

FEWEST_STEPS_FOR_NOISE = 3
# Other programs only ever add time, so the quick steps are the ones that tell of the code.
_QUICK = 0.2


@dataclass(frozen=True, eq=False)
class Measured:
    """Repeats by rows. Times are a row's own, for one step or for all that was recorded."""

    mean_ns: Measures
    backward_ns: Measures  # the part of mean_ns
    device_ns: Measures
    total_ns: Measures  # with callees; only to recognise a function by
    calls: Measures
    typical_ns: Measures  # in a quick step; mean_ns where steps were not sampled
    error_ns: Measures  # typical_ns's standard error within its run; NaN where they were not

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
    whole_ns: Measures  # for each repeat, the mean step or the whole run
    typical_whole_ns: Measures
    ranks: int  # how many are summed in each row
    neighbours: list[set[str]]  # for each row, the functions that call it or that it calls

    @property
    def repeats(self) -> int:
        return len(self.whole_ns)


def steps_compared(profile: Profile) -> int:
    """How many steps stand behind the figures for one; 0 for a profile without steps."""
    return (profile.run.steady_steps if has_steady(profile) else _recorded_steps(profile)) or 0


def has_steady(profile: Profile) -> bool:
    return bool(profile.run.steady_steps) and not np.isnan(profile.nodes.steady_self_ns).all()


def _recorded_steps(profile: Profile) -> int | None:
    run = profile.run
    return run.steps if run.recorded_steps is None else run.recorded_steps


def measure(
    repeats: Sequence[Attribution],
    group: Callable[[Attribution], Grouping],
    *,
    per_step: bool,
    on_device: bool,
) -> Side:
    places: dict[tuple[Any, ...], int] = {}
    labels: list[Row] = []
    runs = []
    for whose in repeats:
        grouping = group(whose)
        for label in grouping.labels:
            if places.setdefault(_identity(label), len(labels)) == len(labels):
                labels.append(label)
        place = np.array([*(places[_identity(label)] for label in grouping.labels), NONE], np.int32)
        runs.append((whose, replace(grouping, row=place[grouping.row], labels=labels)))
    measures = [_measure_run(whose, grouping, per_step, on_device) for whose, grouping in runs]
    rows = Measured(*np.array(measures, np.float64).swapaxes(0, 1))
    ranks = max(len(repeats[0].profile.ranks), 1)
    if on_device:
        whole = typical_whole = np.nansum(rows.mean_ns, axis=1) / ranks
    else:
        wholes = np.array([_whole(whose.profile, per_step) for whose in repeats], np.float64).T
        whole, typical_whole = np.where(wholes > 0, wholes, np.nansum(rows.mean_ns, axis=1) / ranks)
    return Side(labels, rows, whole, typical_whole, ranks, _neighbours(*runs[0]))


def _identity(label: Row) -> tuple[Any, ...]:
    return tuple((key, value) for key, value in label.items() if value is not None)


def _measure_run(
    whose: Attribution, rows: Grouping, per_step: bool, on_device: bool
) -> list[Measures]:
    """In the order of Measured's fields."""
    profile, nodes = whose.profile, whose.nodes
    steps = (per_step and _recorded_steps(profile)) or 1
    device_steps = (per_step and profile.run.device_steps) or steps
    self_ns, calls = nodes.self_ns / steps, nodes.calls / steps
    samples = np.empty((0, len(nodes)))
    if on_device:
        self_ns, calls = nodes.device_ns / device_steps, nodes.calls / device_steps
    elif per_step and has_steady(profile):
        # A worker's calls are not tied to its parent's steps, so they are spread over them all.
        tied = whose.in_main | bool((nodes.steady_self_ns[~whose.in_main] > 0).any())
        steady = steps_compared(profile)
        self_ns = np.where(tied, nodes.steady_self_ns / steady, self_ns)
        calls = np.where(tied, nodes.steady_calls / steady, calls)
        if len(profile.step_samples) >= FEWEST_STEPS_FOR_NOISE:
            samples = np.where(whose.in_main, profile.step_samples, np.nan)
    mean_ns = rows.sum(self_ns)
    typical_ns, error_ns = mean_ns, np.full(len(rows), np.nan)
    if len(samples):
        sampled_ns, error_ns = _typical(np.array([rows.sum(step) for step in samples]))
        typical_ns = np.where(np.isnan(sampled_ns), mean_ns, sampled_ns)
    has_backward = whose.in_backward.any() and not profile.flat
    return [
        mean_ns,
        rows.sum(self_ns, whose.in_backward) if has_backward else np.full(len(rows), np.nan),
        rows.sum(whose.device_ns / device_steps),
        rows.count(nodes.cumulative_ns / steps),
        rows.count(calls),
        typical_ns,
        error_ns,
    ]


def _typical(samples: Measures) -> tuple[Measures, Measures]:
    """From steps by rows, each row's time in a quick step, and the standard error of that."""
    margin = np.sqrt(_QUICK * (1 - _QUICK) / len(samples))
    levels = np.clip([_QUICK - margin, _QUICK, _QUICK + margin], 0, 1)
    low, typical, high = np.quantile(samples, levels, axis=0)
    return typical, (high - low) / 2


def _whole(profile: Profile, per_step: bool) -> tuple[float, float]:
    """The mean and the quick step, or the run's length twice; NaN if it is unknown."""
    steps, run = profile.steps, profile.run
    timed = ~np.isnan(steps.wall_ns)
    if not per_step or not timed.any():
        whole = float(run.wall_ns or run.totals.get("self_ns") or np.nan)
        whole /= (per_step and run.steps) or 1
        return whole, whole
    for narrower in (steps.warmup == 0, ~np.isnan(steps.forward_ns)):  # as the rows are
        timed = timed & narrower if (timed & narrower).any() else timed
    wall, count = steps.wall_ns[timed], steps.count[timed]
    return wall.sum() / count.sum(), float(np.quantile(wall / count, _QUICK))


def _neighbours(whose: Attribution, rows: Grouping) -> list[set[str]]:
    is_function = whose.profile.is_kind(*FUNCTION_KINDS)
    above = whose.nodes.of_parent(whose.nodes.nearest(is_function))
    callees = np.flatnonzero(is_function & (above != NONE) & rows.heads)
    edges = set(zip(rows.row[above[callees]].tolist(), rows.row[callees].tolist(), strict=True))
    neighbours: list[set[str]] = [set() for _ in rows.labels]
    for caller, callee in edges:
        neighbours[caller].add(f"calls {rows.labels[callee]['name']}")
        neighbours[callee].add(f"is called by {rows.labels[caller]['name']}")
    return neighbours
