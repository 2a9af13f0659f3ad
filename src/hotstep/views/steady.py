"""A run without its warm-up."""

from dataclasses import dataclass

import numpy as np

from hotstep.model.nodes import Mask, Measures
from hotstep.model.profile import Profile
from hotstep.model.steps import PHASE_COLUMNS
from hotstep.views.rows import is_measured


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
    phases: dict[str, float] | None  # summed over the `phase_steps` that were recorded
    phase_steps: int


def steady_nodes(profile: Profile) -> Steady:
    nodes, steps = profile.nodes, profile.run.steady_steps
    if steps and is_measured(nodes.steady_self_ns):
        return Steady(nodes.steady_self_ns, nodes.steady_calls, steps)
    return Steady(nodes.self_ns, nodes.calls, None)


def pace(profile: Profile) -> Pace | None:
    steps = profile.steps
    timed = ~np.isnan(steps.wall_ns)
    if not timed.any():
        return None
    chosen = _after_warmup(profile, timed)
    count, wall_ns = steps.count[chosen].sum(), steps.wall_ns[chosen].sum()
    with_samples = chosen & ~np.isnan(steps.samples)
    samples, samples_ns = steps.samples[with_samples].sum(), steps.wall_ns[with_samples].sum()
    if not with_samples.any() and profile.run.samples and profile.run.steps:
        samples, samples_ns = profile.run.samples / profile.run.steps * count, wall_ns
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
        samples_per_second=float(samples * 1e9 / samples_ns) if samples and samples_ns else None,
        phases=phases if recorded.any() else None,
        phase_steps=int(steps.count[recorded].sum()),
    )


def _after_warmup(profile: Profile, among: Mask) -> Mask:
    steady = among & ~(profile.steps.warmup > 0)
    return steady if steady.any() else among
