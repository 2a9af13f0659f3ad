"""Which part of a step each call of a trace belongs to, by the rule of model/phases.py."""

import numpy as np

from hotstep.formats.trace.calls import Calls
from hotstep.model import torch_names
from hotstep.model.frames import Frame, Kind, Phase
from hotstep.model.nodes import Indices, Mask
from hotstep.model.phases import BEGUN_BY_FUNCTION, BEGUN_BY_KIND, PHASE_UNDER

_BEGINS_NONE = len(Phase)
# A trace has a function's plain name, and no frames at all unless it was made with stacks.
_BY_PLAIN_NAME = {
    (file, name.rpartition(".")[2]): phase for (file, name), phase in BEGUN_BY_FUNCTION.items()
}
_BY_LABEL = {
    torch_names.OPTIMIZER_STEP: Phase.OPTIMIZER,
    torch_names.OPTIMIZER_ZERO_GRAD: Phase.OPTIMIZER,
    torch_names.LOADER_NEXT: Phase.DATA,
}


def find_phases(calls: Calls, records: Mask) -> Indices:
    """Without modules, forward is the operators outside any other phase that autograd saw; or all
    of those, if it saw none."""
    begun = np.array([_begun_by(frame) for frame in calls.frames], np.int8)[calls.frame]
    may_be_forward = np.zeros(len(calls), bool)
    if not (calls.kind == Kind.MODULE).any():
        may_be_forward = records if records.any() else calls.kind == Kind.OPERATOR
    phase, under = np.zeros(len(calls), np.int32), np.array(PHASE_UNDER)
    for level in calls.levels[1:]:
        found = under[phase[calls.parent[level]], begun[level]]
        phase[level] = np.where(
            may_be_forward[level] & (found == Phase.OTHER), Phase.FORWARD, found
        )
    return phase


def _begun_by(frame: Frame) -> int:
    if frame.kind == Kind.PYTHON:
        in_torch = frame.file.replace("\\", "/").rpartition("torch/")[2]
        return _BY_PLAIN_NAME.get((in_torch, frame.name), _BEGINS_NONE)
    if frame.kind == Kind.BUILTIN and torch_names.RUN_BACKWARD in frame.name:
        return Phase.BACKWARD
    labelled = (phase for label, phase in _BY_LABEL.items() if frame.name.startswith(label))
    return BEGUN_BY_KIND.get(frame.kind, next(labelled, _BEGINS_NONE))
