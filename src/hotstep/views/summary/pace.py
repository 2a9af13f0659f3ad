"""How fast the steps came, over all that were timed, whether or not they were recorded."""

from dataclasses import dataclass

import numpy as np

from hotstep.model.nodes import Mask
from hotstep.model.profile import Profile
from hotstep.model.steps import PHASE_COLUMNS


@dataclass(frozen=True)
class Pace:
    """The steps after warm-up, or all the steps if there are no others."""

    steps: int
    left_out: int
    mean_ns: float
    median_ns: float | None
    between_ns: float | None  # the mean gap before one
    samples_per_second: float | None  # of the steps and their gaps
    samples_are_counted: bool  # in every one of these steps
    phases: dict[str, float] | None  # summed over the `phase_steps` that were recorded
    phase_steps: int

    @property
    def loop_ns(self) -> float:
        return self.mean_ns + (self.between_ns or 0)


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
    gaps = chosen & ~np.isnan(steps.between_ns)
    between_ns = (
        float(steps.between_ns[gaps].sum() / steps.count[gaps].sum()) if gaps.any() else None
    )
    loop_ns = wall_ns + (between_ns or 0) * count
    return Pace(
        steps=int(count),
        left_out=int(steps.count[timed].sum() - count),
        mean_ns=float(wall_ns / count),
        median_ns=float(median_ns) if each_its_own else None,
        between_ns=between_ns,
        samples_per_second=float(samples * 1e9 / loop_ns) if samples and loop_ns else None,
        samples_are_counted=bool((counted == chosen).all()),
        phases=phases if recorded.any() else None,
        phase_steps=int(steps.count[recorded].sum()),
    )


def _after_warmup(profile: Profile, among: Mask) -> Mask:
    steady = among & ~(profile.steps.warmup > 0)
    return steady if steady.any() else among
