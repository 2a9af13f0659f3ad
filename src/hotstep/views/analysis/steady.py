"""A run without its warm-up."""

from dataclasses import dataclass

import numpy as np

from hotstep.model.frames import Kind
from hotstep.model.nodes import Mask, Measures
from hotstep.model.profile import Profile
from hotstep.model.steps import PHASE_COLUMNS
from hotstep.views.analysis.rows import is_measured


@dataclass(frozen=True, eq=False)
class Steady:
    """Each node's measures after warm-up, or over all that was recorded if `steps` is None."""

    self_ns: Measures
    calls: Measures
    steps: int | None


@dataclass(frozen=True)
class Pace:
    """The steps after warm-up, or all the steps if there are no others."""

    steps: int
    left_out: int
    mean_ns: float
    median_ns: float | None
    samples_per_second: float | None
    samples_are_counted: bool  # in every one of these steps
    phases: dict[str, float] | None  # summed over the `phase_steps` that were recorded
    phase_steps: int


def steady_nodes(profile: Profile) -> Steady:
    nodes, steps = profile.nodes, profile.run.steady_steps
    if steps and is_measured(nodes.steady_self_ns):
        return Steady(*over_steps(profile, nodes.steady_self_ns, nodes.steady_calls, steps), steps)
    return Steady(nodes.self_ns, nodes.calls, None)


def over_steps(
    profile: Profile, self_ns: Measures, calls: Measures, steps: int
) -> tuple[Measures, Measures]:
    """Self times and calls over `steps` steps, fit to be divided by that number.

    A recording sees calls into the device's runtime only in the steps that device time covers.
    In the others their time is in their callers' own, so it is taken from there.
    """
    covered, parent = profile.run.device_steps, profile.nodes.parent
    if not covered or covered >= steps:
        return self_ns, calls
    runtime, factor = np.flatnonzero(profile.is_kind(Kind.RUNTIME)), steps / covered
    unseen = np.nan_to_num(self_ns[runtime]) * (factor - 1)
    owed = np.bincount(parent[runtime], unseen, len(parent))
    paid = np.minimum(owed, np.nan_to_num(self_ns))
    self_ns, calls = self_ns - paid, calls.copy()
    self_ns[runtime] += unseen * (paid / np.where(owed > 0, owed, 1))[parent[runtime]]
    calls[runtime] *= factor
    return self_ns, calls


def pace(profile: Profile) -> Pace | None:
    steps = profile.steps
    timed = ~np.isnan(steps.wall_ns)
    if not timed.any():
        return None
    chosen = _after_warmup(profile, timed)
    count, wall_ns = steps.count[chosen].sum(), steps.wall_ns[chosen].sum()
    # Steps that were only timed have no count of samples, and are taken to be like the others.
    counted = chosen & ~np.isnan(steps.samples)
    if counted.any():
        samples = steps.samples[counted].sum() / steps.count[counted].sum() * count
    else:
        samples = (profile.run.samples or 0) / (profile.run.steps or count) * count
    recorded = _after_warmup(profile, ~np.isnan(steps.forward_ns))
    phases = {name: float(getattr(steps, name)[recorded].sum()) for name in PHASE_COLUMNS}
    each_its_own = (steps.count[chosen] == 1).all()
    ordered = np.sort(steps.wall_ns[chosen])  # np.median would import numpy.ma, for 20 ms
    median_ns = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    return Pace(
        steps=int(count),
        left_out=int(steps.count[timed].sum() - count),
        mean_ns=float(wall_ns / count),
        median_ns=float(median_ns) if each_its_own else None,
        samples_per_second=float(samples * 1e9 / wall_ns) if samples and wall_ns else None,
        samples_are_counted=bool((counted == chosen).all()),
        phases=phases if recorded.any() else None,
        phase_steps=int(steps.count[recorded].sum()),
    )


def _after_warmup(profile: Profile, among: Mask) -> Mask:
    steady = among & ~(profile.steps.warmup > 0)
    return steady if steady.any() else among
