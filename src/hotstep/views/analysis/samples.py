"""Counts of stack samples, which stand in for times where a sampler gave no unit."""

from hotstep.model.nodes import Measures
from hotstep.model.profile import Profile
from hotstep.model.table import Column
from hotstep.views.analysis.grouping import Grouping

SELF_SAMPLES = Column("self_samples", "count", "self samples")
TOTAL_SAMPLES = Column("total_samples", "count", "total samples")
SAMPLE_KEYS = (SELF_SAMPLES.key, TOTAL_SAMPLES.key)


def is_sampled(profile: Profile) -> bool:
    """A dump is one sample of each thread, which says nothing of where time goes."""
    return bool((profile.nodes.stack_samples > 0).any()) and not profile.thread_stacks


def sample_measures(profile: Profile, rows: Grouping | None = None) -> dict[Column, Measures]:
    """For each row, or else each node. Empty unless the profile is sampled."""
    if not is_sampled(profile):
        return {}
    nodes = profile.nodes
    own, total = nodes.stack_samples, nodes.subtree_sums(nodes.stack_samples)
    if rows is not None:
        own, total = rows.sum(own), rows.count(total * nodes.outermost(nodes.frame))
    return {SELF_SAMPLES: own, TOTAL_SAMPLES: total}
