"""The kept steps' calls, laid out in lanes: one for each host thread, and the device's."""

import numpy as np

from hotstep.model.frames import DEVICE_KINDS, Kind
from hotstep.model.nodes import NONE
from hotstep.model.page import Timelines
from hotstep.model.profile import Profile
from hotstep.model.ranks import is_transfer
from hotstep.model.steps import Timeline
from hotstep.model.table import Row
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import Attribution, holds
from hotstep.views.analysis.source import is_recording, sees_everything, source_name
from hotstep.views.page.frames import Frames
from hotstep.views.tree.flame import shown_nodes

MOST_CALLS = 3000  # of the host's, in one step
MOST_LEVELS = 24
_TITLES = {"typical": "A typical step", "slowest": "The slowest recorded step"}
_DEVICE, _COMMUNICATION = "device", "device: communication"


def lacks(profile: Profile) -> str | None:
    if profile.timelines:
        return None
    if is_recording(profile):
        return "no step after warm-up was recorded"
    if sees_everything(profile):
        return "this file does not hold the trace's times: give the trace itself"
    return f"this {source_name(profile)} does not say when each call ran"


def timelines(attribution: Attribution, frames: Frames) -> Timelines:
    profile = attribution.profile
    order = {"device": 0, "typical": 1}
    kept = sorted(profile.timelines, key=lambda timeline: order.get(timeline.title, 2))
    steps = [_step(attribution, timeline, frames) for timeline in kept]
    notes = []
    if is_recording(profile):
        notes.append("Calls are drawn as measured, with hotstep's overhead in them.")
    if any(lane["name"] == _DEVICE for step in steps for lane in step["lanes"]):
        text = "A step is drawn from its start on the host until the device has done its work"
        if is_recording(profile):
            notes.append(f"{text}. Before its first kernel, the device may be on an earlier step.")
        else:
            notes.append(f"{text}, so the steps before and after it may show.")
    if len(profile.ranks) > 1:
        notes.append("These are of the rank that had the slowest step.")
    return Timelines(steps, notes)


def _step(attribution: Attribution, timeline: Timeline, frames: Frames) -> Row:
    profile, node, entry = attribution.profile, timeline.node, np.arange(len(timeline.node))
    # A recording times a module's outermost frame, and not the module, which lasts just as long.
    above = attribution.nodes.parent[node]
    opens = holds(profile.is_kind(Kind.MODULE), above) & ~np.isin(above, node)
    node, entry = np.append(node, above[opens]), np.append(entry, entry[opens])
    start, ns = (
        np.rint(x[entry]).astype(np.int64) for x in (timeline.start_ns, timeline.duration_ns)
    )
    span_ns = int(max((start + ns).max(initial=1), timeline.wall_ns))
    on_device = profile.is_kind(*DEVICE_KINDS)[node]
    # A function that is open throughout, as the training loop is, would only take up a level.
    throughout = (ns >= span_ns) & profile.is_kind(Kind.PYTHON, Kind.LABEL)[node]
    shown = shown_nodes(attribution, brief=True) & ~attribution.in_background
    host = np.flatnonzero(shown[node] & ~on_device & ~throughout)
    shortest_ns = timeline.shortest_ns
    if len(host) > MOST_CALLS:
        host = host[np.argsort(-ns[host], kind="stable")[:MOST_CALLS]]
        shortest_ns = int(ns[host].min())
    calls = np.append(host, np.flatnonzero(on_device))
    calls = calls[np.lexsort((node[calls], -ns[calls], start[calls]))]

    thread, lanes = attribution.nearest(Kind.THREAD, Kind.PROCESS), dict[str, _Lane]()
    for call in calls.tolist():
        name = f"host: {profile.frame_of(thread[node[call]]).name}"
        if on_device[call]:
            name = _COMMUNICATION if is_transfer(profile.frame_of(node[call])) else _DEVICE
        lane = lanes.setdefault(name, _Lane(nests=not on_device[call]))
        lane.add(frames.of_node(int(node[call])), int(start[call]), int(ns[call]))
    notes = [f"Calls under {duration(shortest_ns)} may be left out."] if shortest_ns else []
    if any(lane.too_deep for lane in lanes.values()):
        notes.append(f"Calls deeper than {MOST_LEVELS} levels are left out.")
    if attribution.has_device and not on_device.any():
        notes.append("No activity of the device is kept for this step.")
    names = sorted(lanes, key=lambda name: (name.startswith(_DEVICE), name == _COMMUNICATION))
    return {
        "title": _title(profile, timeline),
        "span": span_ns,
        "lanes": [{"name": name, "levels": lanes[name].levels} for name in names],
        "notes": notes,
    }


def _title(profile: Profile, timeline: Timeline) -> str:
    """With the time that the step's bar and its row have."""
    if timeline.step == NONE:
        return f"The whole trace: {duration(timeline.wall_ns)}"
    name = _TITLES.get(timeline.title, "A step on the device")
    wall_ns = profile.steps.wall_of(timeline.step) or timeline.wall_ns
    return f"{name}, {timeline.step:,}: {duration(wall_ns)}"


class _Lane:
    """Each level has [frame, start, duration] for calls that do not overlap, in order."""

    def __init__(self, nests: bool) -> None:
        self._nests, self.too_deep = nests, False
        self._ends: list[int] = []
        self.levels: list[list[list[int]]] = []

    def add(self, frame: int, start: int, ns: int) -> None:
        """A call goes under all that are open. A kernel takes the first level that is free."""
        busy = [end > start for end in self._ends]
        if self._nests:
            level = max((at + 1 for at, is_open in enumerate(busy) if is_open), default=0)
        else:
            level = [*busy, False].index(False)
        if level == MOST_LEVELS:
            self.too_deep = True
            return
        if level == len(self.levels):
            self.levels.append([])
        self._ends[level : level + 1] = [start + ns]
        self.levels[level].append([frame, start, ns])
