"""The timelines of the slowest and a typical step, in the JSON trace format that Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from hotstep.errors import HotstepError
from hotstep.formats.exports.metrics import encodable, name_of, whole
from hotstep.model.frames import DEVICE_KINDS, Kind
from hotstep.model.nodes import NONE
from hotstep.model.profile import Profile
from hotstep.model.steps import Timeline

Event = dict[str, Any]


def pieces(profile: Profile) -> Iterator[bytes]:
    if not profile.timelines:
        raise HotstepError(
            "the profile has no timeline, which only a trace or a recording with steps keeps; "
            "export it to speedscope"
        )
    before = '{"displayTimeUnit": "ns", "traceEvents": ['
    for process, timeline in enumerate(profile.timelines, 1):
        for event in _events(profile, timeline, process):
            yield (before + json.dumps(event)).encode()
            before = ", "
    yield b"]}"


def _events(profile: Profile, timeline: Timeline, process: int) -> Iterator[Event]:
    """Each timeline is a process that starts at 0, so that the two lie one above the other."""
    title = encodable(f"{timeline.title} step ({timeline.step})")
    if timeline.step == NONE:
        title = "the whole trace"
    tracks = _Tracks(process)
    yield {"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": {"name": title}}
    step = {"name": title, "cat": "step", "args": {"shortest_call_ns": timeline.shortest_ns}}
    yield step | tracks.place("step", 0, timeline.wall_ns)

    threads = profile.nodes.nearest(profile.is_kind(Kind.PROCESS, Kind.THREAD))
    starts, durations = whole(timeline.start_ns), whole(timeline.duration_ns)
    # Callers first: viewers nest slices that start together in the order given.
    for call in np.lexsort((timeline.node, -timeline.duration_ns, timeline.start_ns)).tolist():
        node = int(timeline.node[call])
        frame = profile.frame_of(node)
        place = {"file": encodable(frame.file), "line": frame.line} if frame.file else {}
        event = {"name": name_of(frame), "cat": Kind(frame.kind).name.lower(), "args": place}
        thread = (
            "device" if frame.kind in DEVICE_KINDS else name_of(profile.frame_of(threads[node]))
        )
        yield event | tracks.place(thread, starts[call], durations[call])
    yield from tracks.names()


class _Tracks:
    """Perfetto drops a slice that overlaps another without nesting, so that gets its own track."""

    def __init__(self, process: int) -> None:
        self._process = process
        self._ids: dict[tuple[str, int], int] = {}
        self._open_ends: dict[str, list[list[int]]] = {}

    def place(self, thread: str, start: int, duration: int) -> Event:
        """Slices must come in order of their starts."""
        lanes = self._open_ends.setdefault(thread, [])
        end = start + duration
        lane = next((i for i, ends in enumerate(lanes) if _fits(ends, start, end)), len(lanes))
        if lane == len(lanes):
            lanes.append([])
        lanes[lane].append(end)
        # Thread ids are unique across processes, as an operating system's are.
        track = self._ids.setdefault((thread, lane), 1000 * self._process + len(self._ids))
        times = {"ts": start / 1e3, "dur": duration / 1e3}
        return {"ph": "X", "pid": self._process, "tid": track, **times}

    def names(self) -> Iterator[Event]:
        for (thread, lane), track in self._ids.items():
            name = f"{thread} (overlapping)" if lane else thread
            where = {"pid": self._process, "tid": track}
            yield {"ph": "M", "name": "thread_name", **where, "args": {"name": name}}


def _fits(open_ends: list[int], start: int, end: int) -> bool:
    while open_ends and open_ends[-1] <= start:
        open_ends.pop()
    return not open_ends or end <= open_ends[-1]
