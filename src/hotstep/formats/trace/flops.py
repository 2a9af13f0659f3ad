"""The FLOPs, bytes and signatures of the operators in a trace that has shapes."""

from dataclasses import replace

import numpy as np

from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.events import Events
from hotstep.model.frames import Frame, Kind
from hotstep.model.identity import number_in_order
from hotstep.model.inputs import Inputs, Signatures
from hotstep.model.nodes import NONE, Indices, Nodes
from hotstep.model.work import Seen, measure_work


def with_work(
    nodes: Nodes, frames: list[Frame], node: Indices, events: Events, calls: Calls
) -> tuple[Nodes, Signatures, list[str]]:
    """`node` is that of each call."""
    shapes = calls.of_events(events.shapes) if events.shape_texts else np.array(NONE)
    chosen = np.flatnonzero((calls.kind == Kind.OPERATOR) & (shapes != NONE))
    if not len(chosen):
        return nodes, Signatures(), []
    details = np.zeros(len(chosen), np.uint64)
    if events.details is not None:
        details += events.details[calls.event[chosen]].astype(np.uint64)
    # A node's calls agree in their name and shapes.
    entry, first = number_in_order(node[chosen].astype(np.uint64) << np.uint64(32) | details)
    owner = node[chosen[first]]
    keys = (nodes.frame[owner].tolist(), nodes.shapes[owner].tolist(), details[first].tolist())
    numbers: dict[tuple[int, int, int], int] = {}
    which = np.array([numbers.setdefault(key, len(numbers)) for key in zip(*keys, strict=True)])
    inputs = [
        Inputs(frames[frame].name, events.shape_texts[shape], *events.detail_texts[detail])
        for frame, shape, detail in numbers
    ]
    work = measure_work(nodes, frames, Seen(inputs, owner, which, np.bincount(entry)))
    return replace(nodes, flops=work.flops, bytes=work.bytes), work.signatures, work.notes
