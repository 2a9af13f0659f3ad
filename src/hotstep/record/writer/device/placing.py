"""Finds the collector's node for each call that Kineto saw."""

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.trace.times import Times
from hotstep.model.identity import renumbered
from hotstep.model.nodes import NONE, Indices
from hotstep.record.spool.records import DeviceWindow
from hotstep.record.writer.device.window import Window


def in_tree(window: Window, saved: DeviceWindow) -> Indices:
    placed = by_handle(window, *np.frombuffer(saved.handles, np.int64).reshape(-1, 2).T)
    # A Triton kernel or a CUDA graph is launched outside any operator.
    loose = np.flatnonzero((placed < 0) & window.on_thread(saved.trace.thread))
    nodes, start, duration = np.frombuffer(saved.long_calls, np.int64).reshape(-1, 3).T
    (first_tick, first_ns), (last_tick, last_ns) = saved.opened_at, saved.closed_at
    ns_a_tick = (last_ns - first_ns) / max(1, last_tick - first_tick)
    start, end = (
        first_ns + ((ticks - first_tick) * ns_a_tick).astype(np.int64)
        for ticks in (start, start + duration)
    )
    middle = window.start[loose] + (window.end[loose] - window.start[loose]) // 2
    order = np.argsort(middle)
    placed[loose[order]] = by_time(middle[order], nodes, start, end)
    return placed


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
