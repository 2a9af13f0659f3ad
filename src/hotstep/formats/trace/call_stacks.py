"""Traces from 2021 have no Python events, only each operator's stack as text."""

import numpy as np

from hotstep.formats import limits
from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.events import Events
from hotstep.formats.trace.names import parse_place
from hotstep.model.frames import OPERATOR_KINDS, Frame, Kind
from hotstep.model.identity import renumbered
from hotstep.model.nodes import NONE
from hotstep.model.torch_names import LABEL_ENTRY


def with_call_stacks(events: Events, calls: Calls) -> Calls:
    """The calls with the frames of its stack above each outermost operator that has one."""
    if not events.call_stacks or calls.is_kind(Kind.PYTHON).any():
        return calls
    stacks = [_parse(text) for text in events.call_stacks] + [[]]
    sizes = np.array([len(stack) for stack in stacks])
    stack = calls.of_events(events.call_stack)
    has_stack = (sizes[stack] > 0) & calls.is_kind(*OPERATOR_KINDS)
    outermost = has_stack & (calls.nearest(has_stack)[calls.parent] == NONE)
    added = np.where(outermost, sizes[stack], 0)
    limits.require_at_most(int(added.sum()), limits.MAX_EVENTS, "frames in its stacks")

    numbers: dict[Frame, int] = {}
    places = [place for stack in stacks for place in stack]
    frames = [numbers.setdefault(place._replace(line=0), len(numbers)) for place in places]
    source = np.repeat(np.arange(len(calls)), added + 1)
    moved = np.cumsum(added + 1) - 1
    position = np.arange(len(source)) - (moved - added)[source]
    place = (np.cumsum(sizes) - sizes)[stack[source]] + position
    is_added, is_below = position < added[source], position > 0

    parent, event = renumbered(calls.parent, moved)[source], calls.event[source]
    frame, line = calls.frame[source], calls.line[source]
    parent[is_below] = np.flatnonzero(is_below) - 1
    line[is_below] = np.array([place.line for place in places])[place[is_below] - 1]
    frame[is_added] = len(calls.frames) + np.array(frames)[place[is_added]]
    event[is_added] = NONE
    start, end = calls.start[source], calls.end[source]
    thread = calls.thread[source]
    return Calls(parent, event, thread, frame, line, start, end, [*calls.frames, *numbers])


def _parse(text: str) -> list[Frame]:
    """Outermost first. A label's stack is only that of its start, so it gets none."""
    lines = text.split(";" if ";" in text else "\n")
    limits.require_at_most(len(lines), limits.MAX_DEPTH, "frames in one stack")
    places = [place for line in lines if (place := parse_place(line))]
    file, function = LABEL_ENTRY
    if places and places[0].name == function and places[0].file.endswith(file):
        return []
    return places[::-1]
