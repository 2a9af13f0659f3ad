"""Finds the collector's node for each call that Kineto saw."""

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.trace.times import Times
from hotstep.model.identity import renumbered
from hotstep.model.nodes import NONE, Indices
from hotstep.record.device.window import Window


def by_handle(window: Window, handles: NDArray[np.int64], nodes: NDArray[np.int64]) -> Indices:
    """An operator's node is that of its handle. Any other call takes its caller's, or NONE."""
    calls = window.calls
    if not len(handles):
        return np.full(len(calls), NONE, np.int32)
    wanted, order = calls.of_events(window.events.record_function_id), np.argsort(handles)
    found = order[np.searchsorted(handles[order], wanted, side="right") - 1]
    return renumbered(calls.nearest(handles[found] == wanted), nodes[found])


def by_time(times: Times, nodes: NDArray[np.int64], start: Times, end: Times) -> Indices:
    """The node of the innermost span around each time, or NONE. The times are in order."""
    placed = np.full(len(times), NONE, np.int32)
    first, beyond = np.searchsorted(times, start), np.searchsorted(times, end)
    holding = np.flatnonzero(first < beyond)
    for span in holding[np.argsort(end[holding], kind="stable")[::-1]].tolist():
        placed[first[span] : beyond[span]] = nodes[span]
    return placed
