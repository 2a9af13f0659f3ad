"""The one rule for which part of a step a call belongs to. Both collectors and traces follow it."""

from hotstep.model import torch_names
from hotstep.model.frames import Kind, Phase

BEGUN_BY_KIND = {
    Kind.MODULE: Phase.FORWARD,
    Kind.BACKWARD: Phase.BACKWARD,
    Kind.COMPILE: Phase.OTHER,
}
# By file under torch/, and qualified name.
BEGUN_BY_FUNCTION = {
    **dict.fromkeys(torch_names.LOADER_FUNCTIONS, Phase.DATA),
    **dict.fromkeys(torch_names.BACKWARD_FUNCTIONS, Phase.BACKWARD),
    **dict.fromkeys(torch_names.OPTIMIZER_STEPS + torch_names.OPTIMIZER_HELPERS, Phase.OPTIMIZER),
}


def phase_under(outer: int, begun: int | None) -> int:
    """The innermost phase wins, so a closure's forward pass inside an optimizer is forward.

    But data and backward keep all that they call, such as a module that transforms a batch or is
    recomputed. Only compilation, which begins OTHER, is no part of them.
    """
    if begun is None or (outer in (Phase.DATA, Phase.BACKWARD) and begun != Phase.OTHER):
        return outer
    return begun


# By the caller's phase and the one that is begun. The last column is for a call that begins none.
PHASE_UNDER = [[phase_under(outer, begun) for begun in (*Phase, None)] for outer in Phase]
