"""The FLOPs of each call in a trace that has shapes."""

import numpy as np

from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.events import Events
from hotstep.model.flops import FORMULAS, Inputs, count_flops
from hotstep.model.nodes import NONE, Measures


def flops_of_calls(events: Events, calls: Calls) -> tuple[Measures | None, list[str]]:
    """None if no operator that has a formula has shapes."""
    if not events.shape_texts:
        return None, []
    chosen = np.flatnonzero(calls.where(lambda f: f.name in FORMULAS) & (calls.event != NONE))
    event = calls.event[chosen]
    if not (events.shapes[event] != NONE).any():
        return None, []
    arguments = np.full(len(event), NONE) if events.arguments is None else events.arguments[event]
    keys = np.stack([calls.frame[chosen], events.shapes[event], arguments], axis=1)
    distinct, number = np.unique(keys, axis=0, return_inverse=True)
    shape_texts, argument_texts = [*events.shape_texts, ""], [*events.argument_texts, ""]
    inputs = [
        Inputs(calls.frames[frame].name, shape_texts[shapes], argument_texts[given])
        for frame, shapes, given in distinct.tolist()
    ]
    which = np.full(len(calls), NONE, np.int32)
    which[chosen] = number.reshape(-1)
    return count_flops(calls.parent, calls.levels, np.ones(len(calls), np.int8), which, inputs)
