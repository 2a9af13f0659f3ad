"""What the operating system costs the loop: page faults, and other processes."""

import numpy as np

from hotstep.views.analysis.loop import Loop

LEAST_SHARE = 0.05  # of the loop, for either to be worth a mention
_FAULT_NS = 1000  # about what one costs with the zeroing of its page


def page_faults_matter(loop: Loop) -> bool:
    """There are enough of them to take a share of the loop, and the kernel's time bears it out."""
    whole = loop.attribution.whole
    faults = np.nansum(loop.page_faults[whole.in_main]) / loop.ranks
    system_ns = loop.mean_of(whole.profile.steps.system_ns)
    cost_ns = min(faults * _FAULT_NS, np.inf if system_ns is None else system_ns)
    own_ns = loop.wall_ns - (loop.mean_of(whole.profile.steps.preempted_ns) or 0)
    return bool(cost_ns >= LEAST_SHARE * max(own_ns, loop.wall_ns / 10) > 0)
