from dataclasses import replace

import numpy as np

from hotstep.model.invariants import check
from hotstep.model.pruning import without
from hotstep.model.steps import Timeline
from tests.trees import tree


def test_what_points_at_nodes_follows_them():
    profile = tree("""
        thread Side
          poll side.py:1 self=9
        op aten::mm self=4 id=mm
        backward MmBackward0 origin=mm self=5
    """)
    self_ns, node = profile.nodes.self_ns, np.array([2, 4], np.int32)
    profile = replace(
        profile,
        step_samples=np.array([self_ns], np.float32),
        timelines=[Timeline("typical", 1, 18, 0, node, np.zeros(2), np.array([9.0, 4]), self_ns)],
        deepest=[int(profile.nodes.frame[2])],
    )
    pruned = without(profile, np.arange(len(self_ns)) == 1)
    check(pruned)
    assert pruned.nodes.self_ns.tolist() == pruned.step_samples[0].tolist() == [0, 0, 4, 5]
    assert pruned.frame_of(pruned.nodes.origin[-1]).name == "aten::mm"
    (timeline,) = pruned.timelines
    assert (timeline.node.tolist(), timeline.duration_ns.tolist()) == ([2], [4])
    assert pruned.deepest == []
