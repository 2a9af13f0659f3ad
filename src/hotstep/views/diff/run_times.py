"""One run's measures by node, for one step and its gap or for all that was recorded.

Verdicts rest on times as measured. The overhead that is taken off the others is an estimate, and
its errors from run to run would pass for changes.
"""

from dataclasses import dataclass, replace

import numpy as np

from hotstep.model.frames import Kind, Phase
from hotstep.model.nodes import Mask, Measures
from hotstep.model.profile import Profile
from hotstep.model.torch_names import WAITING_RUNTIME_CALLS
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.loop import Loop
from hotstep.views.analysis.rows import divide
from hotstep.views.diff.clock import Clock, clock_of
from hotstep.views.diff.noise import FEWEST_STEPS, QUICK, quick_step

_RARE = 0.15  # calls a step


@dataclass(frozen=True, eq=False)
class RunTimes:
    attribution: Attribution
    clock: Clock
    ranks: int  # how many are summed in each node
    self_ns: Measures  # the mean
    cumulative_ns: Measures
    calls: Measures
    page_faults: Measures
    waits: Mask  # for the device
    device_ns: Measures
    device_samples: Measures  # steps by nodes
    # The rest are as measured.
    samples: Measures  # steps by nodes, without the gaps
    typical_ns: Measures  # in a quick step and gap; the mean where steps were not sampled
    error_ns: Measures  # typical_ns's standard error within the run; NaN where they were not


def steps_compared(profile: Profile) -> int:
    """How many steps stand behind the figures for one; 0 for a profile without steps."""
    return (profile.run.steady_steps if has_steady(profile) else _recorded_steps(profile)) or 0


def has_steady(profile: Profile) -> bool:
    return bool(profile.run.steady_steps) and not np.isnan(profile.nodes.steady_self_ns).all()


def run_times(attribution: Attribution, per_step: bool) -> RunTimes:
    profile, nodes = attribution.profile, attribution.nodes
    if has_steady(profile) and not per_step:
        attribution = Attribution(replace(profile, run=replace(profile.run, steady_steps=None)))
    loop = Loop(attribution)
    recorded = (per_step and _recorded_steps(profile)) or 1
    steps = 1 if loop.steps else recorded
    device_steps = 1 if loop.steps else (per_step and profile.run.device_steps) or recorded
    # Side threads wait for as long as the step takes, and so does a thread that waits for
    # backward on another. Either would pass for the cause of any change.
    counted = np.where(
        attribution.awaits_backward,
        np.nan_to_num(divide(loop.clock_ns * loop.ranks, loop.self_ns)),
        ~attribution.on_side_thread,
    )
    overhead_a_call = np.nan_to_num(divide(nodes.overhead_ns, nodes.calls))
    raw_ns = (loop.self_ns + overhead_a_call * np.nan_to_num(loop.calls)) / steps
    gap_overhead_ns = overhead_a_call * np.nan_to_num(nodes.between_calls) / (loop.steps or np.inf)

    samples = device_samples = np.empty((0, len(nodes)))
    typical_ns, error_ns = raw_ns, np.full(len(nodes), np.nan)
    if loop.steps and len(profile.step_samples) >= FEWEST_STEPS:
        raw = profile.raw()
        samples = np.nan_to_num(raw.step_samples).astype(np.float64)
        in_step, in_step_error = _in_steps(loop, raw, samples)
        in_gap, in_gap_error = _in_gaps(loop, loop.between_self_ns + gap_overhead_ns)
        typical_ns = np.where(attribution.in_main, in_step + in_gap, raw_ns)
        error_ns = np.where(attribution.in_main, np.hypot(in_step_error, in_gap_error), np.nan)
    if loop.steps and len(profile.device_samples) >= FEWEST_STEPS:
        device_samples = np.nan_to_num(profile.device_samples).astype(np.float64)
    return RunTimes(
        attribution,
        clock_of(loop, per_step, float(gap_overhead_ns @ counted) / loop.ranks),
        loop.ranks,
        self_ns=loop.self_ns * counted / steps,
        cumulative_ns=nodes.cumulative_ns / recorded,
        calls=loop.calls * ~attribution.on_side_thread / steps,
        page_faults=loop.page_faults * counted / steps,
        waits=_waits(profile),
        device_ns=loop.device_ns / device_steps,
        device_samples=device_samples,
        samples=samples * counted,
        typical_ns=typical_ns * counted,
        error_ns=error_ns * counted,
    )


def _recorded_steps(profile: Profile) -> int | None:
    run = profile.run
    return run.steps if run.recorded_steps is None else run.recorded_steps


def _in_steps(loop: Loop, raw: Profile, samples: Measures) -> tuple[Measures, Measures]:
    """Each node's typical time inside a step, and its standard error."""
    attribution, nodes, steps = loop.attribution.whole, raw.nodes, loop.steps or 1
    typical, error = quick_step(samples, (attribution.profile.step_samples > 0).sum(axis=0))

    # A call that is made in few steps, as at each epoch, may have missed the sample. Its count is
    # exact, so it is taken at its mean, and each call is assumed to vary by as much as it takes.
    calls = nodes.steady_calls / loop.ranks
    rare = (calls >= FEWEST_STEPS) & (calls < _RARE * steps)
    typical[rare] = nodes.steady_self_ns[rare] / steps
    error[rare] = typical[rare] / np.sqrt(calls[rare])

    # Workers deliver in bursts, so a quick step has no wait however slow they are.
    waits = (nodes.phase == Phase.DATA) & (not attribution.in_main.all())
    typical[waits] = samples[:, waits].mean(axis=0)
    error[waits] = samples[:, waits].std(axis=0, ddof=1) / np.sqrt(len(samples))
    return typical, error


def _in_gaps(loop: Loop, mean_ns: Measures) -> tuple[Measures, Measures]:
    """The same between steps. Only the gaps' lengths are kept, so all nodes vary as those do."""
    steps = loop.attribution.whole.profile.steps
    gaps = np.nan_to_num(steps.between_ns / steps.count)[loop.entries]
    long = gaps[gaps > gaps.sum() / max(len(gaps), 1) / 4]  # such as the ones that evaluate
    if len(long) < FEWEST_STEPS:
        return mean_ns, mean_ns
    margin = np.sqrt(QUICK * (1 - QUICK) / len(long))
    low, quick, high = np.quantile(long, [max(QUICK - margin, 0), QUICK, QUICK + margin])
    # A run may have ended just before one more of them.
    uncounted = (1 - len(long) / len(gaps)) / (2 * len(long))
    typical = mean_ns * quick / long.mean()
    return typical, typical * np.hypot((high - low) / 2 / quick, uncounted)


def _waits(profile: Profile) -> Mask:
    """With their callers, which hold the wait in the steps that device time does not cover."""
    named = [
        frame.kind == Kind.RUNTIME and any(word in frame.name for word in WAITING_RUNTIME_CALLS)
        for frame in profile.frames
    ]
    waits = np.array(named, bool)[profile.nodes.frame]
    waits[profile.nodes.parent[waits]] = True
    return np.asarray(waits)
