"""Finds the collector's node for each call that Kineto saw, and for the time between them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.trace.spans import Spans
from hotstep.formats.trace.times import Times
from hotstep.model.identity import renumbered
from hotstep.model.nodes import NONE, Indices
from hotstep.record.spool.records import DeviceWindow
from hotstep.record.writer.device.window import Window


@dataclass(frozen=True, eq=False)
class LongCalls:
    """Of the window's thread, as the collector timed them, on Kineto's clock."""

    node: NDArray[np.int64]
    start: Times
    end: Times

    @classmethod
    def of(cls, window: Window, saved: DeviceWindow) -> "LongCalls":
        node, start, duration = np.frombuffer(saved.long_calls, np.int64).reshape(-1, 3).T
        (first_tick, first_ns), (last_tick, last_ns) = saved.opened_at, saved.closed_at
        ns_a_tick = (last_ns - first_ns) / max(1, last_tick - first_tick)
        start, end = (
            first_ns - window.base_ns + ((ticks - first_tick) * ns_a_tick).astype(np.int64)
            for ticks in (start, start + duration)
        )
        return cls(node, start, end)

    def running_at(self, times: Times) -> Indices:
        """The times are in order. A call that outlasts the window is known only by its callees."""
        placed = by_time(times, self.node, self.start, self.end)
        if len(self.node):
            order = np.argsort(self.end, kind="stable")
            last = np.searchsorted(self.end[order], times, side="right") - 1
            placed = np.where(
                (placed == NONE) & (last >= 0), caller_of(self.node[order][last]), placed
            )
        return placed.astype(np.int32)

    def divide(self, time: Spans) -> tuple[Indices, Times]:
        """The pieces of `time` in which one call was innermost: their nodes and lengths."""
        cuts = np.unique(np.concatenate([time.start, time.end, self.start, self.end]))
        inside = time.holds(cuts[:-1])
        return self.running_at(cuts[:-1][inside]), np.diff(cuts)[inside]


NO_CALLS = LongCalls(*np.empty((3, 0), np.int64))


def caller_of(node: NDArray[np.int64]) -> NDArray[np.int64]:
    """Stands for the node's caller, which only the finished tree knows. It is its own inverse."""
    return -2 - node


def in_tree(window: Window, saved: DeviceWindow, long_calls: LongCalls) -> Indices:
    placed = by_handle(window, *np.frombuffer(saved.handles, np.int64).reshape(-1, 2).T)
    # A Triton kernel or a CUDA graph is launched outside any operator.
    loose = np.flatnonzero((placed < 0) & window.on_thread(saved.trace.thread))
    start, end = window.calls.start[loose], window.calls.end[loose]
    middle = start + (end - start) // 2
    order = np.argsort(middle)
    placed[loose[order]] = long_calls.running_at(middle[order])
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
