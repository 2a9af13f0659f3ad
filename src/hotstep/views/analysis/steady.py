"""A run without its warm-up."""

from dataclasses import dataclass

import numpy as np

from hotstep.model.frames import Kind
from hotstep.model.nodes import Measures
from hotstep.model.profile import Profile
from hotstep.views.analysis.rows import is_measured


@dataclass(frozen=True, eq=False)
class Steady:
    """Each node's measures after warm-up, or over all that was recorded if `steps` is None."""

    self_ns: Measures
    calls: Measures
    steps: int | None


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
