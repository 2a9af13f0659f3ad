"""One run's measures by node, for one step or for all that was recorded.

Verdicts rest on times as measured. The overhead that is taken off the others is an estimate, and
its errors from run to run would pass for changes.
"""

from dataclasses import dataclass

import numpy as np

from hotstep.model.frames import Phase
from hotstep.model.nodes import Measures
from hotstep.model.profile import Profile
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.steady import over_steps
from hotstep.views.diff.quick_step import FEWEST_STEPS, QUICK, quick_step


@dataclass(frozen=True, eq=False)
class RunTimes:
    attribution: Attribution
    ranks: int  # how many are summed in each node
    self_ns: Measures  # the mean
    device_ns: Measures
    cumulative_ns: Measures
    calls: Measures
    whole_ns: float  # of one rank
    # The rest are as measured.
    samples: Measures  # steps by nodes
    typical_ns: Measures  # in a quick step; the mean where steps were not sampled
    error_ns: Measures  # typical_ns's standard error within the run; NaN where they were not
    raw_whole_ns: float
    typical_whole_ns: float


def steps_compared(profile: Profile) -> int:
    """How many steps stand behind the figures for one; 0 for a profile without steps."""
    return (profile.run.steady_steps if has_steady(profile) else _recorded_steps(profile)) or 0


def has_steady(profile: Profile) -> bool:
    return bool(profile.run.steady_steps) and not np.isnan(profile.nodes.steady_self_ns).all()


def run_times(attribution: Attribution, *, per_step: bool, on_device: bool) -> RunTimes:
    profile, nodes, raw = attribution.profile, attribution.nodes, attribution.profile.raw()
    ranks = max(len(profile.ranks), 1)
    steps = (per_step and _recorded_steps(profile)) or 1
    device_steps = (per_step and profile.run.device_steps) or steps
    steady = per_step and has_steady(profile) and not on_device
    # A worker's calls are not tied to its parent's steps, so they are spread over them all.
    tied = steady & (
        attribution.in_main | bool((nodes.steady_self_ns[~attribution.in_main] > 0).any())
    )

    def mean(of: Profile) -> tuple[Measures, Measures]:
        count = steps_compared(of) or 1
        steady_ns, steady_calls = over_steps(of, of.nodes.steady_self_ns, nodes.steady_calls, count)
        all_ns, all_calls = over_steps(of, of.nodes.self_ns, nodes.calls, steps)
        return (
            np.where(tied, steady_ns / count, all_ns / steps),
            np.where(tied, steady_calls / count, all_calls / steps),
        )

    if on_device:
        self_ns = raw_ns = nodes.device_ns / device_steps
        calls = nodes.calls / device_steps
    else:
        (self_ns, calls), (raw_ns, _) = mean(profile), mean(raw)
    # Side threads wait for as long as the step takes, and would pass for its cause.
    counted = ~attribution.on_side_thread | on_device
    self_ns, raw_ns, calls = self_ns * counted, raw_ns * counted, calls * counted
    timed = not on_device and bool(attribution.in_main.any())
    whole_ns, raw_whole_ns, typical_whole_ns = (
        (timed and known) or float(np.nansum(times[attribution.in_main])) / ranks
        for known, times in zip(
            (_whole(profile, per_step)[0], *_whole(raw, per_step)),
            (self_ns, raw_ns, raw_ns),
            strict=True,
        )
    )

    samples, typical_ns, error_ns = np.empty((0, len(nodes))), raw_ns, np.full(len(nodes), np.nan)
    if steady and len(profile.step_samples) >= FEWEST_STEPS:
        samples = raw.step_samples.astype(np.float64) * counted
        quick_ns, quick_error_ns = (ns * counted for ns in quick_step(profile, raw))
        # Workers deliver in bursts, so a quick step has no wait however slow they are.
        waits = (nodes.phase == Phase.DATA) & attribution.in_main & (not attribution.in_main.all())
        waited = np.nan_to_num(samples[:, waits])
        typical_whole_ns += float(waited.sum()) / len(samples) / ranks
        quick_ns[waits] = waited.mean(axis=0)
        quick_error_ns[waits] = waited.std(axis=0, ddof=1) / np.sqrt(len(samples))
        typical_ns = np.where(attribution.in_main, quick_ns, raw_ns)
        error_ns = np.where(attribution.in_main, quick_error_ns, np.nan)
        # On a busy machine no whole step is quick.
        typical_whole_ns = min(typical_whole_ns, float(quick_ns.sum()) / ranks) or typical_whole_ns
    return RunTimes(
        attribution,
        ranks,
        self_ns,
        attribution.device_ns / device_steps,
        nodes.cumulative_ns / steps,
        calls,
        whole_ns,
        samples,
        typical_ns,
        error_ns,
        raw_whole_ns,
        typical_whole_ns,
    )


def _recorded_steps(profile: Profile) -> int | None:
    run = profile.run
    return run.steps if run.recorded_steps is None else run.recorded_steps


def _whole(profile: Profile, per_step: bool) -> tuple[float, float]:
    """The mean step and a quick one, or the run's length twice; 0 if it is unknown."""
    steps, run = profile.steps, profile.run
    timed = ~np.isnan(steps.wall_ns)
    if not per_step or not timed.any():
        whole = (run.wall_ns or run.totals.get("self_ns", 0)) / ((per_step and run.steps) or 1)
        return whole, whole
    for narrower in (steps.warmup == 0, ~np.isnan(steps.forward_ns)):  # as the nodes are
        timed = timed & narrower if (timed & narrower).any() else timed
    wall, count = steps.wall_ns[timed], steps.count[timed]
    return float(wall.sum() / count.sum()), float(np.quantile(wall / count, QUICK))
