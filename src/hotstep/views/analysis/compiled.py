"""Finds the modules that torch.compile or TorchScript has merged into their owner's graph."""

import numpy as np

from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Mask
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.module_totals import ModuleTotals

INSIDE_COMPILED = (
    "Modules inside a compiled region are not told apart, and count towards the module that called"
    " it. To see each block, compile the blocks one by one."
)


def inside_compiled(attribution: Attribution, totals: ModuleTotals) -> Mask:
    """For each module, whether it was never seen to run though an owner ran compiled code."""
    profile = attribution.profile
    frames = [f.name.startswith("Torch-Compiled Region") for f in profile.frames]
    is_region = np.array(frames, bool)[attribution.nodes.frame] & profile.is_kind(Kind.OPERATOR)
    is_forward = np.array([frame.name == "forward" for frame in profile.frames], bool)
    is_region |= is_forward[attribution.nodes.frame] & profile.is_kind(Kind.SCRIPT)
    inside = np.zeros(len(profile.modules), bool)
    if not is_region.any():
        return inside
    callers = attribution.charged_module_node[is_region]
    compiled = set(attribution.nodes.module[callers[callers != NONE]].tolist())
    everywhere = np.ones(len(attribution.nodes), bool)
    ran = totals.sum(everywhere.astype(np.float64), everywhere) > 0
    for index, module in enumerate(profile.modules):
        if module.parent in compiled:
            compiled.add(index)
            inside[index] = not ran[index]
    return inside
