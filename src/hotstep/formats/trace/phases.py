"""Which part of a step each call belongs to."""

import numpy as np

from hotstep.formats.trace.calls import Calls
from hotstep.model.frames import Frame, Kind, Phase
from hotstep.model.nodes import NONE, Indices, Mask

OPTIMIZER_STEP = "Optimizer.step#"
_LOADER_FILES = ("utils/data/dataloader.py", "utils\\data\\dataloader.py")


def find_phases(calls: Calls, records: Mask) -> Indices:
    """The innermost sign wins, except that only a call outside data and backward starts forward.

    Without modules, forward is the operators that autograd saw; or all, if it saw none.
    """
    own = np.array([_own_phase(frame) for frame in calls.frames], np.int8)[calls.frame]
    guessed = not (calls.kind == Kind.MODULE).any()
    if guessed:
        plain = calls.kind == Kind.OPERATOR
        own[(records if records.any() else plain) & (own == NONE)] = Phase.FORWARD
    keeps = np.zeros(len(Phase), bool)
    keeps[[Phase.DATA, Phase.BACKWARD]] = True
    keeps[Phase.OPTIMIZER] = guessed
    phase = np.zeros(len(calls), np.int32)
    for level in calls.levels[1:]:
        above, here = phase[calls.parent[level]], own[level]
        inherits = (here == NONE) | ((here == Phase.FORWARD) & keeps[above])
        phase[level] = np.where(inherits, above, here)
    return phase


def _own_phase(frame: Frame) -> int:
    kind, name = frame.kind, frame.name
    if kind == Kind.MODULE:
        return Phase.FORWARD
    if kind == Kind.BACKWARD or (kind == Kind.BUILTIN and "run_backward" in name):
        return Phase.BACKWARD
    if name.startswith((OPTIMIZER_STEP, "Optimizer.zero_grad#")):
        return Phase.OPTIMIZER
    if name.startswith("enumerate(DataLoader)#"):
        return Phase.DATA
    if name in ("__iter__", "__next__") and frame.file.endswith(_LOADER_FILES):
        return Phase.DATA
    return NONE
