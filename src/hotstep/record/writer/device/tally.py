"""Sums what windows saw of the device, and hangs the sums on a profile's tree."""

from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.trace.device import join_launches, timeline
from hotstep.formats.trace.events import Events
from hotstep.model.builder import derive_cumulative
from hotstep.model.frames import Frame, Kind, Phase
from hotstep.model.invariants import check
from hotstep.model.nodes import KEY_COLUMNS, MEASURE_COLUMNS, NONE, Indices, Mask, Nodes
from hotstep.model.profile import Profile
from hotstep.model.run import Device
from hotstep.record.writer.device.window import Window

UNPLACED = "(launched from unrecorded code)"

# The collector's node, then the frames below it: a call of the runtime, and what that launched.
_Path = tuple[int, tuple[Frame, ...]]


@dataclass(frozen=True)
class Tally:
    """Never changed, so a snapshot can read one while the next is made."""

    sums: dict[_Path, tuple[int, int]] = field(default_factory=dict)  # calls and nanoseconds
    device: Device | None = None

    def plus(self, window: Window, placed: Indices, parts: list[Mask]) -> "Tally":
        """`placed` has each call's node. A part is the calls of one unbroken stretch of time."""
        events, calls = window.events, window.calls
        launches = join_launches(events, calls)
        sums, device = dict(self.sums), self.device
        duration = calls.end - calls.start
        own = duration - np.bincount(calls.parent[1:], duration[1:], len(calls))
        for part in parts:
            runtime = np.flatnonzero(part & (calls.kind == Kind.RUNTIME))
            _add(sums, calls.frames, [placed[runtime], calls.frame[runtime]], own[runtime])
            # What has no launch was started before the window opened.
            counts = (launches.launch != NONE) & part[launches.launch]
            launch, activity = launches.launch[counts], launches.activity[counts]
            keys = [placed[launch], calls.frame[launch], events.frame[activity]]
            _add(sums, calls.frames, keys, events.end[activity] - events.start[activity])
            if more := timeline(_only(events, activity)):
                device = Device(
                    *map(sum, zip(astuple(device or Device(0, 0, 0)), astuple(more), strict=True))
                )
        return Tally(sums, device)

    def unplaced_share(self) -> float:
        on_device = [(node, ns) for (node, below), (_, ns) in self.sums.items() if len(below) > 1]
        unplaced = sum(ns for node, ns in on_device if node == NONE)
        return unplaced / max(1, sum(ns for _, ns in on_device))

    def add_to(self, profile: Profile, node_of: NDArray[Any], is_steady: bool) -> Profile:
        """A runtime call's time is taken from its caller's own, so the host's totals stay."""
        growth = _Growth(profile)
        for (node, below), (calls, ns) in self.sums.items():
            holder = int(node_of[node]) if 0 <= node < len(node_of) else NONE
            leaf = holder if holder != NONE else growth.child(0, Frame(Kind.GROUP, UNPLACED))
            for frame in below:
                leaf = growth.child(leaf, frame)
            growth.measure(leaf, calls=calls, steady_calls=calls * is_steady)
            if len(below) > 1:
                growth.measure(leaf, device_ns=ns)
            elif holder != NONE:
                growth.move("self_ns", ns, holder, leaf)
                growth.move("steady_self_ns", ns * is_steady, holder, leaf)
        return replace(growth.profile(), device=self.device)


def _add(
    sums: dict[_Path, tuple[int, int]], frames: list[Frame], keys: list[Any], ns: NDArray[Any]
) -> None:
    distinct, row = np.unique(np.array(keys, np.int64).T, axis=0, return_inverse=True)
    counts, times = np.bincount(row.ravel()), np.bincount(row.ravel(), np.maximum(ns, 0))
    for (node, *below), count, time in zip(distinct.tolist(), counts, times, strict=True):
        path = node, tuple(frames[frame] for frame in below)
        calls, earlier = sums.get(path, (0, 0))
        sums[path] = calls + int(count), earlier + int(time)


def _only(events: Events, chosen: Indices) -> Events:
    columns = vars(events).items()
    kept = {name: v[chosen] for name, v in columns if isinstance(v, np.ndarray) and name != "kind"}
    return replace(events, **kept)  # type: ignore[arg-type]


class _Growth:
    """Further leaves for a finished profile."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._frames = {frame: index for index, frame in enumerate(profile.frames)}
        self._columns = {name: column.tolist() for name, column in profile.nodes.columns()}
        self._columns["device_ns"] = [0.0] * len(profile.nodes)
        self._children: dict[tuple[int, Frame], int] = {}
        self._kinds: list[int] = profile.kind.tolist()
        self._blank: dict[str, float] = dict.fromkeys(KEY_COLUMNS, NONE) | {"folded": 0}
        for name in MEASURE_COLUMNS:
            self._blank[name] = np.nan if np.isnan(self._columns[name]).all() else 0.0

    def child(self, parent: int, frame: Frame) -> int:
        columns = self._columns
        if (parent, frame) not in self._children:
            self._children[parent, frame] = len(self._kinds)
            row = self._blank | {
                "parent": parent,
                "frame": self._frames.setdefault(frame, len(self._frames)),
                # Which of a function's own lines made the call is not known.
                "line": 0 if self._kinds[parent] == Kind.PYTHON else columns["line"][parent],
                "phase": columns["phase"][parent] if parent else Phase.OTHER,
            }
            self._kinds.append(frame.kind)
            for name, value in row.items():
                columns[name].append(value)
        return self._children[parent, frame]

    def measure(self, node: int, **amounts: int) -> None:
        for name, amount in amounts.items():
            self._columns[name][node] += amount

    def move(self, name: str, amount: int, source: int, target: int) -> None:
        moved = min(amount, self._columns[name][source])
        self.measure(source, **{name: -moved})
        self.measure(target, **{name: moved})

    def profile(self) -> Profile:
        old, size = self._profile, len(self._profile.nodes)
        columns: dict[str, Any] = {
            name: np.array(values, np.int32 if name in KEY_COLUMNS else np.float64)
            for name, values in self._columns.items()
        }
        derived = derive_cumulative(Nodes(**columns))
        columns["device_cumulative_ns"] = derived.pop("device_cumulative_ns")
        for name, values in derived.items():
            columns[name][size:] = values[size:]
        added = (0, len(self._kinds) - size)
        samples = old.step_samples
        grown = replace(
            old,
            frames=list(self._frames),
            nodes=Nodes(**columns),
            step_samples=np.pad(samples, ((0, 0), added)) if len(samples) else samples,
            timelines=[replace(t, self_ns=np.pad(t.self_ns, added)) for t in old.timelines],
        )
        check(grown)
        return grown


def finished_until(window: Window) -> int:
    """What was launched before this time has run. A stream works in the order of its launches."""
    if window.is_complete:
        return window.closed_at
    launch = join_launches(window.events, window.calls).launch
    return int(window.start[launch[launch != NONE]].max(initial=0))
