"""Keeps when the calls and kernels of a trace's typical and slowest steps ran."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.device import Launches
from hotstep.formats.trace.spans import Spans
from hotstep.formats.trace.steps import Windows
from hotstep.formats.trace.times import Times
from hotstep.model.nodes import NONE, Indices, Measures
from hotstep.model.steps import Timeline

MOST_CALLS = 8000  # for each of host and device


def longest(duration: Times, most: int = MOST_CALLS) -> tuple[NDArray[np.intp], int]:
    """Which to keep, and the duration from which on all are kept."""
    if len(duration) <= most:
        return np.arange(len(duration)), 0
    kept = np.argpartition(-duration, most)[:most]
    return kept, int(duration[kept].min())


def keep_timelines(
    calls: Calls,
    node: Indices,
    launches: Launches,
    activity_node: NDArray[Any],
    windows: Windows,
    self_ns: Callable[[Spans], Measures],
) -> list[Timeline]:
    """Each runs from the step's start on the host until the device has done its work."""
    is_call = calls.event != NONE

    def timeline(title: str, step: int, on_host: Spans, until: int, wall_ns: int) -> Timeline:
        since, columns, shortest_ns = int(on_host.start[0]), [], 0
        for nodes, start, end, real in (
            (node, calls.start, calls.end, is_call),
            (activity_node, launches.start, launches.end, True),
        ):
            inside = np.flatnonzero((start < until) & (end > since) & real)
            start, end = np.maximum(start[inside], since), np.minimum(end[inside], until)
            kept, least_ns = longest(end - start)
            columns.append((nodes[inside[kept]], start[kept] - since, (end - start)[kept]))
            shortest_ns = max(shortest_ns, least_ns)
        of, starts, durations = map(np.concatenate, zip(*columns, strict=True))
        times = starts.astype(np.float64), durations.astype(np.float64), self_ns(on_host)
        return Timeline(title, step, wall_ns, shortest_ns, of.astype(np.int32), *times)

    if not len(windows):
        starts = np.append(calls.start[is_call], launches.start)
        ends = np.append(calls.end[is_call], launches.end)
        whole = Spans(starts.min(keepdims=True), ends.max(keepdims=True))
        return [timeline("whole", NONE, whole, int(whole.end[0]), whole.total_ns)]
    done = windows.on_device(launches)
    wall_ns = done.end - done.start
    steady = np.flatnonzero(~windows.warmup | windows.warmup.all())
    steady = steady[np.argsort(wall_ns[steady], kind="stable")].tolist()
    titles = {steady[-1]: "slowest", steady[(len(steady) - 1) // 2]: "typical"}
    found = []
    for step, title in titles.items():
        on_host = Spans(windows.start[step : step + 1], windows.end[step : step + 1])
        found.append(timeline(title, step, on_host, int(done.end[step]), int(wall_ns[step])))
    return found
